package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/cmd/ruche/internal/readiness"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	statusPollInterval = 100 * time.Millisecond
	// historyTimeout keeps an election from holding up a status that has already come.
	historyTimeout = time.Second
)

func adminStatusCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the coordinator, each node's health, and how many more may fail",
		Long: `Show the coordinator, each node's health, and how many more nodes may fail. Any
node answers: if it can reach no coordinator, it says so and gives its own view.
That is no failure of this command; with --wait, it is.

LAG counts the log entries that a node lacks. CONTACT is how long ago it was heard from.
An ALARM says what needs an operator, such as a swarm at 90% of its quota for history.`,
		Example: "  ruche admin status\n  ruche admin status --wait --timeout 5m\n  ruche admin status --json",
	}
	wait := cmd.Flags().Bool("wait", false, "wait until every node is a healthy voter, and fail after --timeout")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := awaitStatus(ctx, s.Settings, c, func(res *api.GetStatusResponse) bool { return !*wait || len(notHealthyVoters(res)) == 0 })
		if err != nil {
			return err
		}
		if err := s.Print(res, func() { showStatus(s, res, historyIn(ctx, c, res)) }); err != nil || !*wait || len(notHealthyVoters(res)) == 0 {
			return err
		}
		return refuse.With(api.ReasonNoCoordinator, "after %v, these are not healthy voters: %s; check their logs",
			s.Timeout, output.Commas(notHealthyVoters(res)))
	})
	return cmd
}

// awaitStatus returns the first status that is good, or else the last within --timeout.
func awaitStatus(ctx context.Context, cfg *settings.Settings, c *client.Client, good func(*api.GetStatusResponse) bool,
) (*api.GetStatusResponse, error) {
	for start := time.Now(); ; sleep.For(ctx, statusPollInterval) {
		res, err := c.GetStatus(ctx, &api.GetStatusRequest{})
		if err != nil || good(res) || time.Since(start) > cfg.Timeout {
			return res, err
		}
	}
}

// historyIn describes the swarms' history. It returns "" if there is none, or if no coordinator answers at once.
func historyIn(ctx context.Context, c *client.Client, status *api.GetStatusResponse) string {
	if status.Coordinator == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	res, err := pages.All(ctx, c.ListSwarms, &api.ListSwarmsRequest{Limit: 1000})
	var history, receipts uint64
	for _, swarm := range res.GetSwarms() {
		history, receipts = history+swarm.HistoryBytes, receipts+swarm.ReceiptBytes
	}
	if err != nil || history+receipts == 0 {
		return ""
	}
	return fmt.Sprintf("%s of history and %s of receipts", roundedSize(history), roundedSize(receipts))
}

func showStatus(s *session.Session, res *api.GetStatusResponse, history string) {
	if id := res.Header.GetClusterId(); res.Coordinator == "" {
		s.Out.Line("Cluster %s: %s can reach no coordinator, so this is its own view. Its last epoch was %d.", id, res.AnsweredBy, res.Epoch)
	} else {
		s.Out.Line("Cluster %s: %s coordinates epoch %d. Failures that it can take: %d.", id, res.Coordinator, res.Epoch, res.FailureTolerance)
	}
	s.Out.BlankLine()
	table := output.Table{{"NODE", "VOTER", "HEALTHY", "ROLE", "EPOCH", "LAG", "CONTACT", "VERSION", "CLIENTS", "PEERS"}}
	for _, n := range res.Nodes {
		var epoch, lag, contact string
		if n.LastContact != nil {
			epoch, lag, contact = fmt.Sprint(n.Epoch), fmt.Sprint(n.GetLag()), n.LastContact.AsDuration().Round(100*time.Millisecond).String()
		}
		table.Add(n.Name, output.YesNo(n.Voter), output.YesNo(n.Healthy),
			output.Enum(n.Role), epoch, lag, contact, n.Version, n.Url, n.PeerAddr)
	}
	s.Out.Table(table)
	if history != "" {
		s.Out.BlankLine()
		s.Out.Line("Each node keeps %s. For each swarm's share: %s", history, s.Suggest("admin", "swarm", "list"))
	}
	if advice := readiness.UpgradeAdvice(res, s.Suggest("admin", "upgrade")); advice != "" {
		s.Out.BlankLine()
		s.Out.Line("The %s", advice)
	}
	if res.TokensHeld {
		view.ShowTokensHeld(s)
	}
	showRotation(s, res)
	if len(res.Alarms) > 0 {
		s.Out.BlankLine()
	}
	for _, alarm := range res.Alarms {
		s.Out.Line("ALARM: %s", alarm)
	}
}

func adminRemoveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NODE",
		Short: "Take a node out of the cluster for good",
		Long: `Take a node out of the cluster for good, by its name or id. If it is running, it stops,
and its folder never serves again. Its name and addresses are free for a new node.

It is refused if too few of the remaining voters answer to make a quorum.`,
		Example: "  ruche admin remove n3",
	}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.RemoveNode(ctx, &api.RemoveNodeRequest{Meta: meta, Node: args[0]})
		return s.Reply(res, err, func() {
			if res.AlreadyRemoved {
				s.Out.Line("%s was removed before.", res.Node.GetName())
			} else {
				s.Out.Line("Removed %s. Delete its data folder, which holds the cluster's data and keys.", res.Node.GetName())
				s.Note("If anyone else may have a copy, run: %s", s.Suggest("admin", "rotate-ca"))
			}
		})
	})
	return cmd
}

func adminTransferCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "transfer [NODE]",
		Short: "Make another node the coordinator",
		Long: `Make a node the coordinator or, with no name, any other healthy voter. Calls pause
for a moment, and leases go on. A node that gets SIGTERM does this by itself.`,
		Example: "  ruche admin transfer n2",
		RunE: s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) (err error) {
			req := &api.TransferCoordinatorRequest{}
			if len(args) > 0 {
				req.Node = args[0]
			} else {
				req.Node, err = chooseSuccessor(ctx, s.Settings, c)
			}
			if err != nil {
				return err
			}
			res, err := c.TransferCoordinator(ctx, req)
			return s.Reply(res, err, func() { s.Out.Line("%s coordinates epoch %d.", res.Node.GetName(), res.Header.GetEpoch()) })
		}),
	}
}

func adminUpgradeCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "upgrade",
		Short: "Turn on the features of a release that every node runs",
		Long: `Raise the cluster's feature level to the one that every node has. Until then a node
can go back to the older build; afterwards it cannot. Take a backup first.`,
		Example: "  ruche admin upgrade",
		RunE: s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := c.RaiseLevel(ctx, &api.RaiseLevelRequest{})
			return s.Reply(res, err, func() {
				if res.Level == res.PreviousLevel {
					s.Out.Line("The cluster is at feature level %d, the highest that its nodes have.", res.Level)
				} else {
					s.Out.Line("Raised the feature level from %d to %d.", res.PreviousLevel, res.Level)
				}
			})
		}),
	}
}

func isHealthyVoter(n *api.Node) bool {
	return n.Voter && n.Healthy
}

func notHealthyVoters(res *api.GetStatusResponse) (names []string) {
	for _, n := range res.Nodes {
		if !isHealthyVoter(n) || n.Epoch != res.Epoch {
			names = append(names, n.Name)
		}
	}
	return names
}

// chooseSuccessor picks the next coordinator before the call, so that a retry does not transfer a second time.
func chooseSuccessor(ctx context.Context, cfg *settings.Settings, c *client.Client) (string, error) {
	res, err := awaitStatus(ctx, cfg, c, func(res *api.GetStatusResponse) bool { return res.Coordinator != "" })
	if err != nil {
		return "", err
	}
	for _, n := range res.Nodes {
		if isHealthyVoter(n) && n.Name != res.Coordinator {
			return n.Id, nil
		}
	}
	return "", refuse.With(api.ReasonUnsafeChange, "there is no other healthy voter; see: %s", cfg.Suggest("admin", "status"))
}
