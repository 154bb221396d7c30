package work

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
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
its body, its inputs and its fence. If there is nothing to take, the exit code is 9.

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
			nothing = "another lease holds delivery " + args[0] + ", or it is blocked, delayed, suspended, paused or throttled; --wait waits for it"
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
		if err := completeInputs(ctx, c, res.Deliveries); err != nil {
			// The task is held, so its fence must be shown.
			s.Notes.Line("warning: only the first inputs are shown: %v", err)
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

const usageHelp = "add `NAME=AMOUNT`, such as tokens=1200, to what the task and its job have used (repeatable)"

func finishCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish DELIVERY --fence FENCE",
		Short: "Complete, fail, retry, hand back or suspend work",
		Long: `End your attempt at some work, with the fence that "ruche take" gave you. If that fence
has ended, the result is refused and kept as a conflict. Its --usage is counted either way.

--wait-for and --wait-timeout suspend the task, at no cost in attempts. It is offered again, with
those messages' results as its inputs, once they have all ended in any way or the time is up.`,
		Example: `  ruche finish 4 --fence 9 --result "Three pages, no surprises" --as bob
  ruche finish 4 --fence 9 --result "See the report" --attach report.pdf --as bob
  ruche finish 4 --fence 9 --fail --file errors.txt --as bob
  ruche finish 4 --fence 9 --retry-after 10m --result "The site is down" --as bob
  ruche finish 4 --fence 9 --hand-back --retry-after 30s --result "Rate limited" --as bob
  ruche finish 4 --fence 9 --wait-for 12 --wait-for 14 --usage tokens=1200 --as bob`,
	}
	req := &api.FinishRequest{Meta: cmdline.LeaseFlags(cmd), Outcome: api.Outcome_OUTCOME_COMPLETED}
	flags := cmd.Flags()
	flags.Var((*cmdline.IDValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Result, "result", "", "the result's `text`")
	file := flags.String("file", "", "read the result from a `file`, or from standard input with -")
	files := attach.Flag(cmd)
	fail := flags.Bool("fail", false, "fail it, with no retry")
	handBack := flags.Bool("hand-back", false, "offer it again, at no cost in attempts")
	retry := flags.Bool("retry", false, "offer it again after its backoff, at the cost of an attempt")
	cmdline.DurationFlag(cmd, &req.RetryAfter, "retry-after",
		"offer it again after this `duration`; without --hand-back, at the cost of an attempt")
	cmdline.IDsFlag(cmd, &req.WaitFor, "wait-for", "suspend it until the message with this `id` has ended (repeatable)")
	cmdline.DurationFlag(cmd, &req.WaitTimeout, "wait-timeout", "suspend it for at most this `duration`")
	cmdline.AmountsFlag(cmd, &req.Usage, cmdline.Sum, "usage", usageHelp)
	cmdline.Require(cmd, "fence")
	for _, wait := range []string{"wait-for", "wait-timeout"} {
		cmd.MarkFlagsMutuallyExclusive(wait, "fail", "hand-back", "retry")
		cmd.MarkFlagsMutuallyExclusive(wait, "retry-after")
	}
	cmd.MarkFlagsMutuallyExclusive("fail", "retry-after")
	cmd.MarkFlagsMutuallyExclusive("result", "file")
	finish := offline.Queueable(s, cmd, session.AgentOnly, req, func(ctx context.Context, c *client.Client, _ []string) error {
		return files.With(ctx, c, s.Bar(), func(attachments []*api.Attachment) error {
			req.Attachments = attachments
			res, err := sendFinish(ctx, c, req)
			return s.Reply(res, err, func() { s.Out.Line("%s%s.", view.Finished(res), view.Replayed(res.Header)) })
		})
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req.DeliveryId = cmdline.Number(args[0])
		switch {
		case len(req.WaitFor) > 0 || req.WaitTimeout != nil:
			req.Outcome = api.Outcome_OUTCOME_SUSPENDED
		case *fail:
			req.Outcome = api.Outcome_OUTCOME_FAILED
		case *handBack:
			req.Outcome = api.Outcome_OUTCOME_HANDED_BACK
		case *retry || req.RetryAfter != nil:
			req.Outcome = api.Outcome_OUTCOME_RETRY
		}
		if len(files.Paths) > 0 && req.Outcome != api.Outcome_OUTCOME_COMPLETED && !*fail {
			return refuse.Invalid("--attach goes only with a result that completes or fails the task")
		}
		req.Result, err = s.ReadText(cmd.Context(), "the result", req.Result, *file)
		if err != nil {
			return err
		}
		return finish(cmd, args)
	}
	return cmd
}

// sendFinish lets "ruche work" know if a program suspends its own task.
func sendFinish(ctx context.Context, c *client.Client, req *api.FinishRequest) (res *api.FinishResponse, err error) {
	task := running.Task{Delivery: req.DeliveryId, Fence: req.Fence}
	task.FlushOutput(ctx)
	if req.Outcome != api.Outcome_OUTCOME_SUSPENDED {
		return c.Finish(ctx, req)
	}
	err = task.Suspend(func() (err error) {
		res, err = c.Finish(ctx, req)
		return err
	})
	if res == nil && err == nil {
		// The program had already suspended it, and the cluster answers a repeat.
		return c.Finish(ctx, req)
	}
	return res, err
}

func progressCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "progress DELIVERY --fence FENCE",
		Short: "Report that work is moving, with a checkpoint, a memo or usage",
		Long: `Report that your attempt is moving, which "ruche status" shows. A checkpoint replaces
the last one, and the next attempt receives it. This renews no lease.

A memo is saved once, and later attempts get all of them with their take. The --usage that goes
with a memo is counted once, however often you repeat the command.`,
		Example: `  ruche progress 4 --fence 9 --note "Page 2 of 3" --checkpoint 2 --as bob
  ruche progress 4 --fence 9 --checkpoint-file state.json --as bob
  ruche progress 4 --fence 9 --memo outline --memo-file outline.md --usage tokens=1200 --as bob`,
	}
	req := &api.ProgressRequest{Meta: cmdline.LeaseFlags(cmd)}
	flags := cmd.Flags()
	flags.Var((*cmdline.IDValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Note, "note", "", "a short `text` for people")
	checkpoint := flags.String("checkpoint", "", "the checkpoint's `text`")
	file := flags.String("checkpoint-file", "", "read the checkpoint from a `file`, or from standard input with -")
	cmdline.Require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("checkpoint", "checkpoint-file")
	memo := &api.Memo{}
	flags.StringVar(&memo.Name, "memo", "", "save a memo with this `name`")
	flags.StringVar(&memo.Value, "memo-value", "", "the memo's `text`")
	memoFile := flags.String("memo-file", "", "read the memo from a `file`, or from standard input with -")
	cmd.MarkFlagsMutuallyExclusive("memo-value", "memo-file")
	cmdline.AmountsFlag(cmd, &req.Usage, cmdline.Sum, "usage", usageHelp)
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = cmdline.Number(args[0])
		if flags.Changed("checkpoint") || *file != "" {
			text, err := s.ReadText(ctx, "the checkpoint", *checkpoint, *file)
			if err != nil {
				return err
			}
			req.Checkpoint = &text
		}
		err := s.RefuseTyped("without --memo", "memo-value", "memo-file")
		if flags.Changed("memo") {
			req.Memo = memo
			memo.Value, err = s.ReadText(ctx, "the memo", memo.Value, *memoFile)
		}
		if err != nil {
			return err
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
		running.Own().FlushOutput(ctx)
		res, err := c.Decline(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("Delivery %d is declined.", req.DeliveryId) })
	})
	return cmd
}
