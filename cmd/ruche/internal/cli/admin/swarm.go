package admin

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func adminSwarmCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("swarm", "Create, list and remove swarms, which see nothing of each other",
		cmdline.ClusterWide(swarmCreateCmd(s)), cmdline.ClusterWide(swarmListCmd(s)), cmdline.ClusterWide(swarmRemoveCmd(s)))
}

func swarmCreateCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create a swarm",
		Example: "  ruche admin swarm create research\n  ruche agent add alice --swarm research",
	}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.CreateSwarm(ctx, &api.CreateSwarmRequest{Meta: meta, Name: args[0]})
		return s.Reply(res, err, func() { s.Out.Line("Created swarm %s. Address it with --swarm %[1]s.", res.Swarm.GetName()) })
	})
	return cmd
}

func swarmListCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the swarms and their use of the quotas",
		Example: "  ruche admin swarm list",
		RunE: s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListSwarms, &api.ListSwarmsRequest{})
			return s.Reply(res, err, func() { showSwarms(ctx, s, c, res.Swarms) })
		}),
	}
}

// showSwarms also warns of each swarm whose history is near its quota.
func showSwarms(ctx context.Context, s *session.Session, c *client.Client, swarms []*api.Swarm) {
	table := output.Table{{"SWARM", "STATE BYTES", "RECEIPT BYTES", "HISTORY BYTES", "OWN LIMITS"}}
	for _, swarm := range swarms {
		table.Add(swarm.Name, swarm.StateBytes, swarm.ReceiptBytes, swarm.HistoryBytes, ownLimits(swarm.Limits))
	}
	s.Out.Table(table)
	described, err := c.Describe(ctx, &api.DescribeRequest{})
	if err != nil {
		s.Notes.Line("warning: cannot compare these with the cluster's limits: %v", err)
		return
	}
	for _, swarm := range swarms {
		limit := cmp.Or(swarm.Limits.GetHistoryBytes(), described.Limits.GetHistoryBytes())
		if limit > 0 && swarm.HistoryBytes*100/limit >= cluster.AlarmPercent {
			s.Notes.Line("warning: swarm %s has used %d%% of history-bytes, and takes no new data at 100%%; see: %s",
				swarm.Name, swarm.HistoryBytes*100/limit, s.Suggest("admin", "status"))
		}
	}
}

func swarmRemoveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a swarm and all that it holds, for good",
		Long: `Remove a swarm with its agents, messages, jobs and keys, for good. Its tokens stop working
at once, and are dropped from the saved context. The default swarm is left empty.

At a terminal it asks you to type the name again. Elsewhere, give --confirm.`,
		Example: "  ruche admin swarm remove research\n  ruche admin swarm remove research --confirm research",
	}
	req := &api.RemoveSwarmRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().StringVar(&req.Confirm, "confirm", "", "the swarm's `name` again, in place of the question")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = wire.Fold(args[0])
		if err := confirmRemoval(ctx, s, c, req); err != nil {
			return err
		}
		res, err := c.RemoveSwarm(ctx, req)
		if err != nil {
			return err
		}
		// After a replay, the saved tokens may be those of a new swarm with the same name.
		if !res.Header.GetReplayed() || req.Meta.IdempotencyKey == "" {
			forgetSwarm(s, res.Header.GetClusterId(), req.Name)
		}
		return s.Print(res, func() {
			if req.Name == wire.DefaultSwarm {
				s.Out.Line("Emptied swarm %s%s.", req.Name, view.Replayed(res.Header))
			} else {
				s.Out.Line("Removed swarm %s%s.", req.Name, view.Replayed(res.Header))
			}
		})
	})
	return cmd
}

// confirmRemoval asks for the name again unless --confirm gave it, and checks it.
func confirmRemoval(ctx context.Context, s *session.Session, c *client.Client, req *api.RemoveSwarmRequest) error {
	if !s.WasTyped("confirm") {
		if !output.IsTerminal(s.Stdin) {
			return exit.WithHint(refuse.Invalid("this destroys swarm %s for good, and there is no terminal to ask at", refuse.Quote(req.Name)),
				"to go ahead: %s", s.Suggest("admin", "swarm", "remove", req.Name, "--confirm", req.Name))
		}
		// This also finds a misspelt name before the question.
		summary, err := c.GetSummary(ctx, &api.GetSummaryRequest{Meta: &api.Meta{Swarm: req.Name}})
		if err != nil {
			return err
		}
		s.Notes.Line("Swarm %s of cluster %s has %s and %s. They and its keys will be destroyed for good.",
			req.Name, summary.Header.GetClusterId(), output.Plural(int(summary.Agents), "agent", "agents"),
			output.Plural(int(summary.Counts.GetTotal()), "delivery", "deliveries"))
		s.Notes.Raw("To go ahead, type its name: ")
		// The end of the input is a wrong answer.
		req.Confirm, _ = s.ReadLine(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if wire.Fold(req.Confirm) != req.Name {
		return refuse.Invalid("the confirmation is %s, not %s, so nothing was removed", refuse.Quote(req.Confirm), refuse.Quote(req.Name))
	}
	return nil
}

// forgetSwarm drops a removed swarm's tokens, or a new agent of the same name would be given its old one.
func forgetSwarm(s *session.Session, clusterID, swarm string) {
	known, err := s.LoadContext()
	if err != nil || known.Clusters[clusterID] == nil {
		return
	}
	err = s.UpdateContext(func(known *contexts.Context) { known.Ensure(clusterID).ForgetSwarm(swarm) })
	if err != nil {
		s.Notes.Line("warning: %v", err)
	}
}

func adminReleaseCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release FENCE --reason TEXT",
		Short: "Free another's claim, and tell the holder why",
		Long: `Free a claim at once. The holder hears why in its next reply, and until then may act as
if it still had the claim; only what is guarded by the fence is safe from that.`,
		Example: `  ruche admin release 12 --reason "Its machine is gone"`,
	}
	req := &api.ForceReleaseRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the holder")
	cmdline.Require(cmd, "reason")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.Fence = cmdline.Number(args[0])
		res, err := c.ForceRelease(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Released %s, which %s held.", view.ResourceList(res.Claim.GetResources()), res.Claim.GetAgent())
		})
	})
	return cmd
}
