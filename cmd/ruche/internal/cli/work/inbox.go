package work

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func inboxCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inbox",
		Short: "Fetch the deliveries after your cursor",
		Long: `Fetch the deliveries after your cursor, oldest first, and mark them delivered. They
stay in the inbox until "ruche ack" moves the cursor past them. With --json, each
comes with its body. The inputs of a task are shown in full.`,
		Example: `  ruche inbox --as bob
  ruche inbox --wait 5m --json --as bob
  ruche inbox --after-sequence 0 --as bob`,
	}
	req := &api.FetchRequest{}
	cmdline.DurationFlag(cmd, &req.Wait, "wait", "`duration` to wait if there is nothing")
	cmdline.OptionalFlag(cmd, &req.AfterSequence, "after-sequence", "start after this `sequence`, in place of the cursor")
	cmdline.CountFlag(cmd, &req.Limit, "limit", "fetch at most this `number`")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := fetchAll(ctx, c, req)
		if err == nil {
			err = completeInputs(ctx, c, res.Deliveries)
		}
		table := output.Table{{"DELIVERY", "SEQUENCE", "MESSAGE", "FROM", "KIND", "STATE", "SUBJECT"}}
		for _, d := range res.GetDeliveries() {
			table.Add(d.Id, d.Sequence, d.MessageId, d.Sender, view.Kind(d.Work), output.Enum(d.State),
				view.Brief(cmp.Or(d.Subject, d.Body), d.Attachments))
		}
		return s.Reply(res, err, func() {
			s.Out.List(table, fmt.Sprintf("Nothing new. The cursor is at %d.", res.Cursor))
			for _, d := range res.Deliveries {
				if len(d.Inputs) > 0 {
					s.Out.BlankLine()
					s.Out.Line("Delivery %d comes with:", d.Id)
					showInputs(s.Out, d.Inputs)
				}
			}
		})
	})
	return cmd
}

// fetchAll fetches until the inbox ends or the limit, if there is one, is reached. Only the first page waits.
func fetchAll(ctx context.Context, c *client.Client, req *api.FetchRequest) (*api.FetchResponse, error) {
	limit := int(req.Limit)
	all, err := session.Await(req.Wait, func(wait *durationpb.Duration) (*api.FetchResponse, error) {
		req.Wait = wait
		return c.Fetch(ctx, req)
	})
	for page := all; len(page.GetDeliveries()) > 0 && len(all.Deliveries) != limit; {
		last := all.Deliveries[len(all.Deliveries)-1]
		page, err = c.Fetch(ctx, &api.FetchRequest{AfterSequence: &last.Sequence, Limit: uint32(max(limit-len(all.Deliveries), 0))})
		all.Deliveries = append(all.Deliveries, page.GetDeliveries()...)
	}
	return all, err
}

func readCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "read DELIVERY...",
		Short:   "Show deliveries, and mark them read",
		Example: "  ruche read 4 --as bob",
	}
	meta := cmdline.GuardFlags(cmd)
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.Mark(ctx, &api.MarkRequest{Meta: meta, DeliveryIds: numbers(args), State: api.DeliveryState_DELIVERY_STATE_READ})
		if err != nil {
			return err
		}
		for _, d := range res.Deliveries {
			found, err := c.GetMessage(ctx, &api.GetMessageRequest{MessageId: d.MessageId, Limit: 1})
			if err != nil {
				return err
			}
			m := found.Message
			d.Subject, d.Body, d.ContentType, d.SenderInstance = m.GetSubject(), m.GetBody(), m.GetContentType(), m.GetSenderInstance()
			d.Headers, d.Attachments = m.GetHeaders(), m.GetAttachments()
			if err := fetchInputs(ctx, c, m, []*api.Delivery{d}); err != nil {
				return err
			}
		}
		return s.Print(res, func() {
			for i, d := range res.Deliveries {
				if i > 0 {
					s.Out.BlankLine()
				}
				showDelivery(s.Out, d, output.Table{{"Kind", view.Kind(d.Work)}, {"State", output.Enum(d.State)}})
			}
		})
	})
	return cmd
}

func showDelivery(out *output.Printer, d *api.Delivery, facts output.Table) {
	if len(d.Headers) > 0 {
		facts.Add("Headers", headerList(d.Headers))
	}
	out.Table(append(output.Table{
		{"Delivery", d.Id}, {"Message", d.MessageId}, {"From", view.AgentInstance(d.Sender, d.SenderInstance)}, {"Subject", d.Subject},
	}, facts...))
	showBody(out, d.Body)
	view.ShowAttachments(out, d.Attachments)
	showInputs(out, d.Inputs)
}

func ackCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ack [DELIVERY...]",
		Short: "Acknowledge deliveries, and move your cursor past them",
		Long: `Acknowledge deliveries. The cursor then moves as far as it can without passing one that
is not acknowledged. Work that has been taken counts as acknowledged, so with no
arguments this clears it from the inbox.`,
		Example: "  ruche ack 4 7 --as bob\n  ruche ack --as bob",
	}
	req := &api.MarkRequest{Meta: cmdline.GuardFlags(cmd), State: api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED, AdvanceCursor: true}
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		req.DeliveryIds = numbers(args)
		res, err := c.Mark(ctx, req)
		return s.Reply(res, err, func() {
			for _, d := range res.Deliveries {
				s.Out.Line("Delivery %d is %s.", d.Id, output.Enum(d.State))
			}
			s.Out.Line("The cursor is at %d.", res.Cursor)
		})
	})
	return cmd
}

func cursorCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cursor SEQUENCE",
		Short: "Move your cursor forward, acknowledging nothing",
		Long: `Move your cursor forward to a sequence that "ruche inbox" has shown, acknowledging
nothing. "ruche deliveries" still lists what is unfinished.`,
		Example: "  ruche cursor 2 --as bob",
	}
	meta := cmdline.GuardFlags(cmd)
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.AdvanceCursor(ctx, &api.AdvanceCursorRequest{Meta: meta, Sequence: cmdline.Number(args[0])})
		return s.Reply(res, err, func() { s.Out.Line("The cursor is at %d.", res.Cursor) })
	})
	return cmd
}

func numbers(args []string) []uint64 {
	ids := make([]uint64, len(args))
	for i, arg := range args {
		ids[i] = cmdline.Number(arg)
	}
	return ids
}
