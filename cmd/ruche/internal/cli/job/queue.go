package job

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func queueCmd(s *session.Session) *cobra.Command {
	pause := &cobra.Command{
		Use:     "pause QUEUE",
		Short:   "Let no more of a queue's tasks start",
		Long:    "Let no more of a queue's tasks start. Running tasks go on, and sends still work.",
		Example: "  ruche queue pause builds",
	}
	resume := &cobra.Command{Use: "resume QUEUE", Short: "Let a paused queue's tasks start again", Example: "  ruche queue resume builds"}
	return cmdline.Family("queue", "Pause a queue, or give it throttles", queueSetCmd(s),
		setQueueVerb(s, pause, &api.SetQueueRequest{Paused: new(true)}), setQueueVerb(s, resume, &api.SetQueueRequest{Paused: new(false)}))
}

func queueSetCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set QUEUE",
		Short:   "Replace a queue's throttles",
		Long:    "Replace a queue's throttles. A task starts only if all of them have room. Several queues can share one.",
		Example: "  ruche queue set research --throttle model --throttle tenants\n  ruche queue set research --no-throttles",
	}
	req := &api.SetQueueRequest{}
	cmd.Flags().StringSliceVar(&req.Throttles, "throttle", nil, "the `name` of a throttle (repeatable)")
	cmd.Flags().BoolVar(&req.ClearThrottles, "no-throttles", false, "take all its throttles away")
	cmd.MarkFlagsOneRequired("throttle", "no-throttles")
	cmd.MarkFlagsMutuallyExclusive("throttle", "no-throttles")
	return setQueueVerb(s, cmd, req)
}

func setQueueVerb(s *session.Session, cmd *cobra.Command, req *api.SetQueueRequest) *cobra.Command {
	req.Meta = cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Queue = args[0]
		res, err := c.SetQueue(ctx, req)
		return s.Reply(res, withThrottleHint(s, err), func() {
			q, state := res.Queue, "not paused"
			if q.Paused {
				state = "paused"
			}
			// The counts show a misspelt name, since any name is a queue.
			s.Out.Line("Queue %s is %s. Throttles: %s. Tasks: %s.",
				q.Name, state, cmp.Or(output.Commas(q.Throttles), "none"), cmp.Or(countList(q.Counts), "none"))
		})
	})
	return cmd
}
