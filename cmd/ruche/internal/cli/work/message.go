package work

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

func messageCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "message ID",
		Short: "Show a message, and how far each recipient has got",
		Long: `Show a message and, for each recipient, its states, earlier attempts, inputs and result.
This changes nothing. Only the sender, the recipients and their reviewers see it.`,
		Example: "  ruche message 3 --as alice",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := pages.All(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: cmdline.Number(args[0])})
			if err == nil {
				err = fetchInputs(ctx, c, res.Message, res.Deliveries)
			}
			return s.Reply(res, err, func() {
				m := res.Message
				facts := output.Table{
					{"Message", m.GetId()}, {"Kind", view.Kind(m.GetWork())},
					{"From", view.AgentInstance(m.GetSender(), m.GetSenderInstance())},
					{"To", output.Commas(m.GetTo())}, {"Sent", output.Time(m.GetCreateTime())}, {"Subject", m.GetSubject()},
				}
				s.Out.Table(append(facts, output.Table{
					{"Correlation", m.GetCorrelationId()}, {"Job", m.GetJob()}, {"Step", m.GetStep()}, {"Priority", m.GetPriority()},
					{"After", idList(m.GetAfter())}, {"Blocked by", idList(m.GetBlockedBy())},
					{"Parent delivery", m.GetParentId()}, {"Fairness key", m.GetFairnessKey()}, {"Cost", m.GetCost()},
					{"Headers", headerList(m.GetHeaders())},
				}.NonZero()...))
				showBody(s.Out, m.GetBody())
				view.ShowAttachments(s.Out, m.GetAttachments())
				for _, d := range res.Deliveries {
					showProgress(s.Out, d)
				}
			})
		}),
	}
}

func showProgress(out *output.Printer, d *api.Delivery) {
	out.BlankLine()
	out.Line("%s: %s (delivery %d, attempt %d)", d.Recipient, view.StateOf(d), d.Id, d.Attempt)
	for _, attempt := range d.History {
		out.Line("  %s  attempt %d by %s ended: %s",
			output.Time(attempt.EndTime), attempt.Number, view.AgentInstance(attempt.Agent, attempt.Instance), attempt.Cause)
	}
	for _, stamp := range d.Stamps {
		state := output.Enum(stamp.State)
		if stamp.Implied {
			state += " (implied)"
		}
		out.Line("  %s  %s", output.Time(stamp.Time), state)
	}
	if d.ProgressTime != nil {
		out.Line("  %s  progress %s", output.Time(d.ProgressTime), d.Note)
	}
	if len(d.Usage) > 0 {
		out.Line("  Usage: %s", view.Amounts(d.Usage))
	}
	if d.OutputBytes > 0 {
		out.Line("  Output: %s, which ruche logs %d prints", output.Size(d.OutputBytes), d.Id)
	}
	showInputs(out, d.Inputs)
	view.ShowLabelled(out, "Checkpoint", d.Checkpoint)
	view.ShowLabelled(out, "Result", d.Result)
	view.ShowAttachments(out, d.ResultAttachments)
}

func idList(ids []uint64) string {
	return view.List(ids, func(id uint64) string { return fmt.Sprint(id) })
}

func showBody(out *output.Printer, body string) {
	if body != "" {
		out.BlankLine()
		out.Text(body)
	}
}

func deliveriesCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deliveries",
		Short: "List the unfinished deliveries of an agent, a queue or a job",
		Long:  "List unfinished deliveries, wherever the cursor is. Unlike \"ruche inbox\", this marks nothing.",
		Example: `  ruche deliveries --as bob
  ruche deliveries --sent --all --as alice
  ruche deliveries --agent bob
  ruche deliveries --job nightly --state dead --as alice`,
	}
	req := &api.ListDeliveriesRequest{}
	cmd.Flags().BoolVar(&req.Sent, "sent", false, "those that were sent, in place of those received")
	cmd.Flags().BoolVar(&req.All, "all", false, "finished ones too")
	cmd.Flags().StringVar(&req.Agent, "agent", "", "those of another `agent`, for its reviewer or the operator")
	cmd.Flags().StringVar(&req.Queue, "queue", "", "those of the queue with this `name`")
	cmd.Flags().StringVar(&req.Job, "job", "", "those of the job with this `name`, which is yours or --agent's")
	stateFlag(cmd, &req.State)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("agent", s.CompleteAgents))
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := pages.All(ctx, c.ListDeliveries, req)
		if api.ReasonOf(err) == api.ReasonInvalid {
			return exit.WithHint(err, "give one of --agent NAME, --as NAME, --sent, --queue NAME and --job NAME")
		}
		table := output.Table{{"DELIVERY", "MESSAGE", "FROM", "TO", "KIND", "STATE", "ATTEMPT", "SUBJECT"}}
		for _, d := range res.GetDeliveries() {
			table.Add(d.Id, d.MessageId, d.Sender, d.Recipient, view.Kind(d.Work),
				view.StateOf(d), d.Attempt, output.Brief(cmp.Or(d.Subject, d.Step)))
		}
		return s.Reply(res, err, func() { s.Out.List(table, "No deliveries.") })
	})
	return cmd
}

func stateFlag(cmd *cobra.Command, state *api.DeliveryState) {
	var words []string
	for n := int32(1); api.DeliveryState_name[n] != ""; n++ {
		words = append(words, output.Enum(api.DeliveryState(n)))
	}
	cmd.Flags().Func("state", "only those in this `state`, such as dead", func(text string) error {
		*state = view.StateNamed(text)
		if *state == api.DeliveryState_DELIVERY_STATE_UNSPECIFIED {
			return fmt.Errorf("the states are %s", output.Commas(words))
		}
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
