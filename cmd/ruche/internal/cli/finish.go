package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func (a *app) finish() *cobra.Command {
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
	req := &api.FinishRequest{Meta: leaseFlags(cmd), Outcome: api.Outcome_OUTCOME_COMPLETED}
	flags := cmd.Flags()
	flags.Var((*idValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Result, "result", "", "the result's `text`")
	file := flags.String("file", "", "read the result from a `file`, or from standard input with -")
	fail := flags.Bool("fail", false, "fail it, with no retry")
	handBack := flags.Bool("hand-back", false, "offer it again, at no cost in attempts")
	retry := flags.Bool("retry", false, "offer it again after its backoff, at the cost of an attempt")
	durationFlag(cmd, &req.RetryAfter, "retry-after", "offer it again after this `duration`; without --hand-back, at the cost of an attempt")
	require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("fail", "hand-back", "retry")
	cmd.MarkFlagsMutuallyExclusive("fail", "retry-after")
	cmd.MarkFlagsMutuallyExclusive("result", "file")
	finish := a.queueable(cmd, agentOnly, req, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := c.Finish(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("%s%s.", finished(res), replayed(res.Header)) })
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req.DeliveryId = number(args[0])
		switch {
		case *fail:
			req.Outcome = api.Outcome_OUTCOME_FAILED
		case *handBack:
			req.Outcome = api.Outcome_OUTCOME_HANDED_BACK
		case *retry || req.RetryAfter != nil:
			req.Outcome = api.Outcome_OUTCOME_RETRY
		}
		if req.Result, err = a.text(cmd.Context(), "the result", req.Result, *file); err != nil {
			return err
		}
		return finish(cmd, args)
	}
	return cmd
}

func finished(res *api.FinishResponse) string {
	return fmt.Sprintf("Delivery %d is %s", res.Delivery.GetId(), stateOf(res.Delivery))
}

func (a *app) progress() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "progress DELIVERY --fence FENCE",
		Short: "Report that work is moving, and save a checkpoint",
		Long: `Report that your attempt is moving, which "ruche status" shows. A checkpoint replaces
the last one, and the next attempt receives it. This renews no lease.`,
		Example: `  ruche progress 4 --fence 9 --note "Page 2 of 3" --checkpoint 2 --as bob
  ruche progress 4 --fence 9 --checkpoint-file state.json --as bob`,
	}
	req := &api.ProgressRequest{Meta: leaseFlags(cmd)}
	flags := cmd.Flags()
	flags.Var((*idValue)(&req.Fence), "fence", "the fence of your attempt")
	flags.StringVar(&req.Note, "note", "", "a short `text` for people")
	checkpoint := flags.String("checkpoint", "", "the checkpoint's `text`")
	file := flags.String("checkpoint-file", "", "read the checkpoint from a `file`, or from standard input with -")
	require(cmd, "fence")
	cmd.MarkFlagsMutuallyExclusive("checkpoint", "checkpoint-file")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = number(args[0])
		if flags.Changed("checkpoint") || *file != "" {
			text, err := a.text(ctx, "the checkpoint", *checkpoint, *file)
			if err != nil {
				return err
			}
			req.Checkpoint = &text
		}
		res, err := c.Progress(ctx, req)
		if err != nil {
			return err
		}
		// Under "ruche work", standard output is the task's result.
		return a.print(res, func() {})
	})
	return cmd
}

func (a *app) decline() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "decline DELIVERY",
		Short:   "Refuse work that was sent to you",
		Long:    "Refuse work that was sent to you by name. Whatever waits for it is cancelled.",
		Example: `  ruche decline 4 --reason "I do not read Greek" --as bob`,
	}
	req := &api.DeclineRequest{Meta: guardFlags(cmd)}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the sender")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = number(args[0])
		res, err := c.Decline(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("Delivery %d is declined.", req.DeliveryId) })
	})
	return cmd
}
