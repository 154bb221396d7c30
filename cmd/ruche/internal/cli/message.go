package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (a *app) send() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send TO... --body TEXT",
		Short: "Send a message or a task",
		Long: `Send a message to agents, or to the members of group:NAME. Each recipient gets a
delivery of its own; if any recipient is unknown, nothing is sent.

The body is UTF-8 text, from --body or --file. With neither, it is whatever is piped in.`,
		Example: `  ruche send bob --subject Hello --body "Are you there?" --as alice
  ruche send bob group:writers --work --file task.md --key task-42 --as alice
  git diff | ruche send bob --subject "Review this" --as alice`,
		ValidArgsFunction: a.completeAgents,
	}
	req := &api.SendRequest{Meta: guardFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&req.Subject, "subject", "", "a short `text` that lists show")
	flags.StringVar(&req.Body, "body", "", "the message's `text`")
	file := flags.String("file", "", "read the body from a `file`, or from standard input with -")
	flags.StringVar(&req.ContentType, "content-type", "", "the body's media `type`")
	flags.BoolVar(&req.Work, "work", false, "make it a task, which each recipient takes and finishes")
	flags.Uint32Var(&req.MaxAttempts, "max-attempts", 0, "with --work, the `number` of lost leases after which it is dead (default 5)")
	cmd.MarkFlagsMutuallyExclusive("body", "file")
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		implicit := !flags.Changed("body") && *file == ""
		if implicit && !show.IsTerminal(a.stdin) {
			*file = stdinPath
		}
		if req.Body, err = a.text(ctx, "the body", req.Body, *file); err != nil {
			return err
		}
		if implicit && req.Body == "" && req.Subject == "" {
			return refuse.Invalid("there is nothing to send; give --body, --file or --subject")
		}
		req.To = strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " "))
		res, err := c.Send(ctx, req)
		if err != nil {
			return err
		}
		return a.print(res, func() { a.out.Line("%s%s.", sent(res), replayed(res.Header)) })
	})
	return cmd
}

func sent(res *api.SendResponse) string {
	const most = 10
	if len(res.Deliveries) > most {
		return fmt.Sprintf("Sent message %d to %d recipients", res.MessageId, len(res.Deliveries))
	}
	recipients := make([]string, len(res.Deliveries))
	for i, d := range res.Deliveries {
		recipients[i] = fmt.Sprintf("%s (delivery %d)", d.Recipient, d.Id)
	}
	return fmt.Sprintf("Sent message %d to %s", res.MessageId, commas(recipients))
}

func (a *app) message() *cobra.Command {
	return &cobra.Command{
		Use:   "message ID",
		Short: "Show a message, and how far each recipient has got",
		Long: `Show a message and, for each recipient, its states, earlier attempts and result.
This changes nothing. Only the sender, the recipients and their reviewers see it.`,
		Example: "  ruche message 3 --as alice",
		RunE: a.connected(anyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := allPages(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: number(args[0])})
			if err != nil {
				return err
			}
			return a.print(res, func() {
				m := res.Message
				a.out.Table(show.Table{
					{"Message", m.GetId()}, {"Kind", kind(m.GetWork())}, {"From", from(m.GetSender(), m.GetSenderInstance())},
					{"To", commas(m.GetTo())}, {"Sent", show.Time(m.GetCreateTime())}, {"Subject", m.GetSubject()},
				})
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
	a.out.Line("%s: %s (delivery %d, attempt %d)", d.Recipient, show.Word(d.State), d.Id, d.Attempt)
	for _, attempt := range d.History {
		a.out.Line("  %s  attempt %d by %s ended: %s",
			show.Time(attempt.EndTime), attempt.Number, from(attempt.Agent, attempt.Instance), attempt.Cause)
	}
	for _, stamp := range d.Stamps {
		state := show.Word(stamp.State)
		if stamp.Implied {
			state += " (implied)"
		}
		a.out.Line("  %s  %s", show.Time(stamp.Time), state)
	}
	if d.Result != "" {
		a.out.Line("  Result:")
		a.out.Text(d.Result)
	}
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
