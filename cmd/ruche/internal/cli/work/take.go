package work

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func takeCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "take [DELIVERY]",
		Short: "Accept work, and get the fence to finish it with",
		Long: `Accept the next work in your inbox or a queue, or the delivery that you name, and print
its body and its fence. If there is nothing to take, the exit code is 9.

Without --lease, a detached lease holds the work for --ttl. Finish or renew within
that time, or the work is offered again and your fence ends.`,
		Example: `  ruche take --as bob
  ruche take --queue builds --wait 10m --ttl 1h --json --as bob
  ruche take 4 --lease 17 --as bob`,
	}
	req := &api.TakeRequest{Meta: cmdline.GuardFlags(cmd)}
	cmd.Flags().StringVar(&req.Queue, "queue", "", "`name` of the queue, in place of your inbox")
	cmdline.DurationFlag(cmd, &req.Wait, "wait", "`duration` to wait if there is nothing")
	cmdline.DurationFlag(cmd, &req.Ttl, "ttl", "`duration` of the detached lease (default 5m)")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		nothing := "no work is ready; --wait waits for some"
		if req.Queue == "" && s.WasTyped("queue") {
			return cmdline.ErrEmptyQueue
		}
		if len(args) > 0 {
			req.DeliveryId = cmdline.Number(args[0])
			if req.DeliveryId == 0 {
				return refuse.Invalid("there is no delivery 0; leave it out to take the oldest work")
			}
			nothing = "another lease holds delivery " + args[0] + ", or it is blocked or delayed; --wait waits for it"
		}
		res, err := session.Await(req.Wait, func(wait *durationpb.Duration) (*api.TakeResponse, error) {
			req.Wait = wait
			return c.Take(ctx, req)
		})
		if err != nil {
			return err
		}
		if res.LimitedBy != 0 {
			nothing = fmt.Sprintf("delivery %d was lost together with other tasks, so it must run with fewer beside it; "+
				"finish what this lease holds first", res.LimitedBy)
		}
		if len(res.Deliveries) == 0 {
			return &api.Error{Reason: exit.ReasonNothingToTake, Message: nothing, Applied: api.Applied_APPLIED_NO, Header: res.Header}
		}
		return s.Print(res, func() { showTaken(s, res.Deliveries[0]) })
	})
	return cmd
}

func showTaken(s *session.Session, d *api.Delivery) {
	showDelivery(s.Out, d, output.Table{
		{"Job", d.Job}, {"Step", d.Step}, {"Attempt", d.Attempt}, {"Lease", d.LeaseId}, {"Fence", d.Fence},
	}.NonZero())
	view.ShowLabelled(s.Out, "Checkpoint", d.Checkpoint)
	s.Out.BlankLine()
	s.Out.Line("When it is done, run this, with --result TEXT if there is one:")
	s.Out.Line("  %s", s.Suggest("finish", d.Id, "--fence", d.Fence))
}

func finishCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish DELIVERY --fence FENCE",
		Short: "Complete, fail, retry or hand back work",
		Long: `End your attempt at some work, with the fence that "ruche take" gave you. If that fence
has ended, the result is refused and kept as a conflict.`,
		Example: `  ruche finish 4 --fence 9 --result "Three pages, no surprises" --as bob
  ruche finish 4 --fence 9 --fail --file errors.txt --as bob
  ruche finish 4 --fence 9 --retry-after 10m --result "The site is down" --as bob
  ruche finish 4 --fence 9 --hand-back --retry-after 30s --result "Rate limited" --as bob`,
	}
	req := &api.FinishRequest{Meta: cmdline.LeaseFlags(cmd), Outcome: api.Outcome_OUTCOME_COMPLETED}
	flags := cmd.Flags()
	flags.Var((*cmdline.IDValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Result, "result", "", "the result's `text`")
	file := flags.String("file", "", "read the result from a `file`, or from standard input with -")
	fail := flags.Bool("fail", false, "fail it, with no retry")
	handBack := flags.Bool("hand-back", false, "offer it again, at no cost in attempts")
	retry := flags.Bool("retry", false, "offer it again after its backoff, at the cost of an attempt")
	cmdline.DurationFlag(cmd, &req.RetryAfter, "retry-after",
		"offer it again after this `duration`; without --hand-back, at the cost of an attempt")
	cmdline.Require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("fail", "hand-back", "retry")
	cmd.MarkFlagsMutuallyExclusive("fail", "retry-after")
	cmd.MarkFlagsMutuallyExclusive("result", "file")
	finish := offline.Queueable(s, cmd, session.AgentOnly, req, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := c.Finish(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("%s%s.", view.Finished(res), view.Replayed(res.Header)) })
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req.DeliveryId = cmdline.Number(args[0])
		switch {
		case *fail:
			req.Outcome = api.Outcome_OUTCOME_FAILED
		case *handBack:
			req.Outcome = api.Outcome_OUTCOME_HANDED_BACK
		case *retry || req.RetryAfter != nil:
			req.Outcome = api.Outcome_OUTCOME_RETRY
		}
		req.Result, err = s.ReadText(cmd.Context(), "the result", req.Result, *file)
		if err != nil {
			return err
		}
		return finish(cmd, args)
	}
	return cmd
}

func progressCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "progress DELIVERY --fence FENCE",
		Short: "Report that work is moving, and save a checkpoint",
		Long: `Report that your attempt is moving, which "ruche status" shows. A checkpoint replaces
the last one, and the next attempt receives it. This renews no lease.`,
		Example: `  ruche progress 4 --fence 9 --note "Page 2 of 3" --checkpoint 2 --as bob
  ruche progress 4 --fence 9 --checkpoint-file state.json --as bob`,
	}
	req := &api.ProgressRequest{Meta: cmdline.LeaseFlags(cmd)}
	flags := cmd.Flags()
	flags.Var((*cmdline.IDValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Note, "note", "", "a short `text` for people")
	checkpoint := flags.String("checkpoint", "", "the checkpoint's `text`")
	file := flags.String("checkpoint-file", "", "read the checkpoint from a `file`, or from standard input with -")
	cmdline.Require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("checkpoint", "checkpoint-file")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = cmdline.Number(args[0])
		if flags.Changed("checkpoint") || *file != "" {
			text, err := s.ReadText(ctx, "the checkpoint", *checkpoint, *file)
			if err != nil {
				return err
			}
			req.Checkpoint = &text
		}
		res, err := c.Progress(ctx, req)
		// Under "ruche work", standard output is the task's result.
		return s.Reply(res, err, func() {})
	})
	return cmd
}

func declineCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "decline DELIVERY",
		Short:   "Refuse work that was sent to you",
		Long:    "Refuse work that was sent to you by name. Whatever waits for it is cancelled.",
		Example: `  ruche decline 4 --reason "I do not read Greek" --as bob`,
	}
	req := &api.DeclineRequest{Meta: cmdline.GuardFlags(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the sender")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = cmdline.Number(args[0])
		res, err := c.Decline(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("Delivery %d is declined.", req.DeliveryId) })
	})
	return cmd
}
