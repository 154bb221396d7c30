package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

func (a *app) message() *cobra.Command {
	return &cobra.Command{
		Use:   "message ID",
		Short: "Show a message, and how far each recipient has got",
		Long: `Show a message and, for each recipient, its states, earlier attempts and result.
This changes nothing. Only the sender, the recipients and their reviewers see it.`,
		Example: "  ruche message 3 --as alice",
		RunE: a.connected(anyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := pages.All(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: number(args[0])})
			if err != nil {
				return err
			}
			return a.print(res, func() {
				m := res.Message
				facts := output.Table{
					{"Message", m.GetId()}, {"Kind", kind(m.GetWork())}, {"From", from(m.GetSender(), m.GetSenderInstance())},
					{"To", commas(m.GetTo())}, {"Sent", output.Time(m.GetCreateTime())}, {"Subject", m.GetSubject()},
				}
				a.out.Table(append(facts, output.Table{
					{"Correlation", m.GetCorrelationId()}, {"Job", m.GetJob()}, {"Step", m.GetStep()}, {"Priority", m.GetPriority()},
					{"After", idList(m.GetAfter())}, {"Blocked by", idList(m.GetBlockedBy())},
				}.Filled()...))
				a.showBody(m.GetBody())
				for _, d := range res.Deliveries {
					a.showProgress(d)
				}
			})
		}),
	}
}

func (a *app) showProgress(d *api.Delivery) {
	a.out.Gap()
	a.out.Line("%s: %s (delivery %d, attempt %d)", d.Recipient, stateOf(d), d.Id, d.Attempt)
	for _, attempt := range d.History {
		a.out.Line("  %s  attempt %d by %s ended: %s",
			output.Time(attempt.EndTime), attempt.Number, from(attempt.Agent, attempt.Instance), attempt.Cause)
	}
	for _, stamp := range d.Stamps {
		state := output.Word(stamp.State)
		if stamp.Implied {
			state += " (implied)"
		}
		a.out.Line("  %s  %s", output.Time(stamp.Time), state)
	}
	if d.ProgressTime != nil {
		a.out.Line("  %s  progress %s", output.Time(d.ProgressTime), d.Note)
	}
	a.showLabelled("Checkpoint", d.Checkpoint)
	a.showLabelled("Result", d.Result)
}

func (a *app) showLabelled(label, text string) {
	if text != "" {
		a.out.Line("  %s:", label)
		a.out.Text(text)
	}
}

// stateOf adds what a state leaves open: who has a queue's work, and when pending work can be had.
func stateOf(d *api.Delivery) string {
	switch state := output.Word(d.State); {
	case d.AvailableIn.AsDuration() > 0:
		return state + " for " + duration.Rough(d.AvailableIn.AsDuration())
	case d.Holder != "" && d.Holder != d.Recipient && d.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED:
		return state + " by " + d.Holder
	default:
		return state
	}
}

func idList(ids []uint64) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = fmt.Sprint(id)
	}
	return commas(words)
}

func (a *app) showBody(body string) {
	if body != "" {
		a.out.Gap()
		a.out.Text(body)
	}
}

func kind(work bool) string {
	if work {
		return "work"
	}
	return "message"
}

func from(agent, instance string) string {
	if instance == "" {
		return agent
	}
	return agent + " (" + instance + ")"
}
