package job

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/hold"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

func throttleCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("throttle", "Limit how many tasks run at once, and how fast they start",
		throttleSetCmd(s), throttleListCmd(s), throttleCoolDownCmd(s), throttleReopenCmd(s), throttleRemoveCmd(s))
}

func throttleSetCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Create a throttle, or replace all its limits",
		Long: `Create a throttle, or replace all its limits. It applies to the queues that "ruche queue set"
gives it to, across all their workers. Each attempt takes its task's --cost from the rate.
A throttle with no limits serves only for cool-downs.`,
		Example: `  ruche throttle set model --concurrency 10 --rate 90000 --per 1m
  ruche throttle set tenants --rate 5 --per 1s --per-key`,
	}
	req := &api.SetThrottleRequest{Meta: cmdline.KeyFlag(cmd)}
	cmdline.CountFlag(cmd, &req.Concurrency, "concurrency", "the largest `number` of tasks that run at once")
	cmdline.CountFlag(cmd, &req.Rate, "rate", "the largest `number` of units that start in any window of --per")
	cmdline.DurationFlag(cmd, &req.Per, "per", "the `duration` of that window")
	cmd.Flags().BoolVar(&req.PerKey, "per-key", false, "apply the limits to each fairness key separately")
	cmd.MarkFlagsRequiredTogether("rate", "per")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Name = args[0]
		res, err := c.SetThrottle(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Throttle %s: %s.", res.Throttle.Name, view.Limits(res.Throttle))
			if len(res.Throttle.Queues) == 0 {
				s.Out.Line("No queue uses it yet. To limit one: %s", s.Suggest("queue", "set", "QUEUE", "--throttle", res.Throttle.Name))
			}
		})
	})
	return cmd
}

func throttleListCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the throttles, with what they have let in",
		Example: "  ruche throttle list",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListThrottles, &api.ListThrottlesRequest{})
			return s.Reply(res, err, func() { s.Out.List(throttleTable(res.Throttles), "No throttles.") })
		}),
	}
}

func throttleTable(throttles []*api.Throttle) output.Table {
	table := output.Table{{"THROTTLE", "LIMITS", "QUEUES", "RUNNING", "USED", "STATE"}}
	for _, t := range throttles {
		used, state := "", "open"
		if t.Rate > 0 && !t.PerKey {
			used = fmt.Sprint(t.Used)
		}
		switch {
		case hold.IsClosed(t):
			state = "closed for " + duration.Rough(t.ClosedFor.AsDuration())
		case t.Reopening:
			state = "reopening"
		case hold.OfThrottle(t) != "":
			state = "full"
		}
		table.Add(t.Name, view.Limits(t), output.Brief(output.Commas(t.Queues)), t.Running, used, state)
	}
	return table
}

func throttleCoolDownCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cool-down [NAME] --for DURATION",
		Short: "Close a throttle for the whole fleet, as after a 429",
		Long: `Close a throttle, or all those of a queue. Running tasks go on, and none starts until the
time is up. Then tasks are let in gradually. It never shortens a cool-down that is under way.
Any worker of one of the throttle's queues may do this. A program under "ruche work" then
exits with 75, which hands its task back at no cost in attempts.`,
		Example: `  ruche throttle cool-down model --for 30s
  ruche throttle cool-down --queue "$RUCHE_QUEUE" --for 30s`,
	}
	req := &api.CoolDownRequest{}
	cmdline.DurationFlag(cmd, &req.Duration, "for", "the `duration` of the cool-down, at most 24h")
	cmdline.Require(cmd, "for")
	return coolDownVerb(s, cmd, req)
}

func throttleReopenCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "reopen [NAME]", Short: "End a cool-down now", Example: "  ruche throttle reopen model"}
	return coolDownVerb(s, cmd, &api.CoolDownRequest{Reopen: true})
}

func coolDownVerb(s *session.Session, cmd *cobra.Command, req *api.CoolDownRequest) *cobra.Command {
	req.Meta = cmdline.KeyFlag(cmd)
	cmd.Flags().StringVar(&req.Queue, "queue", "", "every throttle of the queue with this `name`, in place of NAME")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Throttle = cmdline.FirstOr(args, "")
		if (req.Throttle == "") == (req.Queue == "") {
			return refuse.Invalid("give either a throttle's NAME or --queue")
		}
		res, err := c.CoolDown(ctx, req)
		out := s.Out
		if running.Own() != (running.Task{}) {
			// Under "ruche work", standard output is the task's result.
			out = s.Notes
		}
		return s.Reply(res, withThrottleHint(s, err), func() { out.Table(throttleTable(res.Throttles)) })
	})
	return cmd
}

func throttleRemoveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "Remove a throttle that no queue uses", Example: "  ruche throttle remove model"}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.RemoveThrottle(ctx, &api.RemoveThrottleRequest{Meta: meta, Name: args[0]})
		return s.Reply(res, withThrottleHint(s, err), func() { s.Out.Line("Removed throttle %s.", args[0]) })
	})
	return cmd
}

// withThrottleHint gives the commands for a throttle that does not exist, since the cluster's advice names operations.
func withThrottleHint(s *session.Session, err error) error {
	if api.ReasonOf(err) != api.ReasonNotFound {
		return err
	}
	return exit.WithHint(err, "%s lists them, ruche throttle set creates one, and ruche queue set gives it to a queue",
		s.Suggest("throttle", "list"))
}
