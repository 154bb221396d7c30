package job

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/wire"
)

// requeueable names the states that a requeue can undo.
var requeueable = []string{"dead", "failed", "cancelled", "declined", "expired"}

func requeueCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "requeue [DELIVERY]",
		Short: "Offer dead, failed or cancelled work again",
		Long: `Offer again what ended without completing, with all its attempts and its history. The
dependants that it cancelled are restored. Dead work keeps its checkpoint.

For a job or a queue it takes dead and failed work, unless --state says otherwise. For a
delivery or a message it also takes what was cancelled or declined, or has expired.`,
		Example: `  ruche requeue 4 --as alice
  ruche requeue --job nightly --as alice
  ruche requeue --queue builds --state cancelled,expired`,
	}
	chosen, req := selectionFlags(cmd), &api.RequeueRequest{}
	cmd.Flags().Func("state", "take only these `states`, with commas between: "+output.Commas(requeueable), func(text string) error {
		for word := range strings.SplitSeq(strings.ToLower(text), ",") {
			word = strings.TrimSpace(word)
			if !slices.Contains(requeueable, word) {
				return fmt.Errorf("the states that can be requeued are %s", output.Commas(requeueable))
			}
			req.States = append(req.States, view.StateNamed(word))
		}
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(requeueable, cobra.ShellCompDirectiveNoFileComp)))
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		if err := chosen.resolve(ctx, c, args); err != nil {
			return err
		}
		req.DeliveryId, req.MessageId, req.Job, req.Sender, req.Queue = chosen.delivery, chosen.message, chosen.job, chosen.sender, chosen.queue
		res, err := requeueAll(ctx, c, req)
		return s.Reply(res, err, func() {
			sayCount(s.Out, "Requeued", uint64(res.Requeued), "Nothing was requeued.")
			if res.Skipped > 0 {
				s.Out.Line("%s cannot run again: the recipient was revoked, or a prerequisite did not complete and must be requeued too.",
					output.Plural(int(res.Skipped), "delivery", "deliveries"))
			}
			if res.Requeued == 0 {
				explainNoRequeue(ctx, s.Out, c, chosen, req.States)
			}
		})
	})
	return cmd
}

func requeueAll(ctx context.Context, c *client.Client, req *api.RequeueRequest) (*api.RequeueResponse, error) {
	all := &api.RequeueResponse{More: true}
	for all.More {
		req.PageToken = all.NextPageToken
		res, err := c.Requeue(ctx, req)
		if err != nil {
			return nil, withProgress(err, "requeued", uint64(all.Requeued))
		}
		res.Requeued += all.Requeued
		res.Skipped += all.Skipped
		all = res
	}
	return all, nil
}

// explainNoRequeue says what there is, and what would take it. It is only advice, so a failure leaves some out.
func explainNoRequeue(ctx context.Context, out *output.Printer, c *client.Client, chosen *selection, asked []api.DeliveryState) {
	found := chosen.countByState(ctx, c)
	if len(found) > 0 {
		out.Line("It has %s.", stateCounts(found))
	}
	anyState, _ := c.Supports(ctx, api.FeatureRequeueStates)
	if len(asked) == 0 && (chosen.job != "" || chosen.queue != "") {
		asked = []api.DeliveryState{api.DeliveryState_DELIVERY_STATE_DEAD, api.DeliveryState_DELIVERY_STATE_FAILED}
	}
	var untaken []string
	for _, row := range found {
		word := fmt.Sprint(row[0])
		if slices.Contains(requeueable, word) && !slices.Contains(asked, view.StateNamed(word)) {
			untaken = append(untaken, word)
		}
	}
	switch {
	case !anyState:
		out.Line("Only dead work can be requeued until an operator runs: ruche admin upgrade")
	case len(untaken) > 0 && len(asked) > 0:
		out.Line("To take those too, add: --state %s", strings.Join(untaken, ","))
	case len(asked) > 0 && len(found) == 0:
		out.Line("It has nothing in the states asked for. --state takes any of: %s.", output.Commas(requeueable))
	default:
		out.Line("Work that is unfinished, has completed or was purged cannot be requeued.")
	}
}

// countByState returns a row for each state that the selection has, as far as the caller may see.
func (s *selection) countByState(ctx context.Context, c *client.Client) output.Table {
	switch {
	case s.job != "":
		res, _ := c.GetJob(ctx, &api.GetJobRequest{Job: s.job, Sender: s.sender})
		return countRows(res.GetJob().GetCounts())
	case s.queue != "":
		name := wire.Fold(s.queue)
		res, _ := c.ListQueues(ctx, &api.ListQueuesRequest{Prefix: name, Limit: 1})
		if queues := res.GetQueues(); len(queues) > 0 && queues[0].Name == name {
			return countRows(queues[0].Counts)
		}
	case s.message != 0:
		res, _ := pages.All(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: s.message, Limit: 1000})
		return deliveryRows(res.GetDeliveries())
	}
	return nil
}

func deliveryRows(deliveries []*api.Delivery) (rows output.Table) {
	counts := make([]uint64, len(api.DeliveryState_name))
	for _, d := range deliveries {
		if int(d.State) < len(counts) {
			counts[d.State]++
		}
	}
	for state, count := range counts {
		rows.Add(output.Enum(api.DeliveryState(state)), count)
	}
	return rows.NonZero()
}

func preemptCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preempt DELIVERY",
		Short: "Take a running task from its holder, and offer it again",
		Long: `Take a running task from a holder that has stalled, and offer it again at no cost in
attempts. The holder's fence ends at once, and its worker stops the task within seconds.
It is for the operator, or a reviewer of the task's queue or of its holder.

The same worker may take the task again, unless you stop it.`,
		Example: `  ruche preempt 4 --reason "No progress for an hour"
  ruche preempt 4 --fence 9 --as carol`,
	}
	req := &api.PreemptRequest{Meta: cmdline.KeyFlag(cmd)}
	cmd.Flags().Var((*cmdline.IDValue)(&req.Fence), "fence", "end only the attempt that has this fence")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the holder and the task's history")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryId = cmdline.Number(args[0])
		res, err := c.Preempt(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Took delivery %d from %s%s. It is %s.",
				req.DeliveryId, res.Holder, view.Replayed(res.Header), view.StateOf(res.Delivery))
		})
	})
	return cmd
}
