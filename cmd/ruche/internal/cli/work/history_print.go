package work

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

// recordPrinter is given a search's records, newest first, and is flushed after the last.
type recordPrinter interface {
	add(context.Context, record) error
	flush(context.Context) error
}

// recordLines prints each record as a line of JSON.
type recordLines struct {
	out *output.Printer
	c   *client.Client
}

func (l recordLines) add(ctx context.Context, r record) error {
	if r.write != nil {
		l.out.JSONLine(map[string]any{"write": output.Item(r.write)})
		return l.out.Err()
	}
	// A search leaves out deliveries that are many or large, and an export must have them.
	if m := r.message; len(m.Deliveries) < int(m.DeliveryCount) {
		whole, err := pages.All(ctx, l.c.GetMessage, &api.GetMessageRequest{MessageId: m.Id, Limit: pageRecords})
		if err == nil {
			m.Deliveries = whole.Deliveries
		} else if api.ReasonOf(err) != api.ReasonNotFound {
			return err
		}
	}
	l.out.JSONLine(map[string]any{"message": output.Item(r.message)})
	return l.out.Err()
}

func (recordLines) flush(context.Context) error { return nil }

// recordTable prints a row for each record. It aligns a page of them at a time, so that it never holds more.
type recordTable struct {
	out  *output.Printer
	rows output.Table
}

func (t *recordTable) add(ctx context.Context, r record) error {
	if len(t.rows) == 0 {
		t.rows.Add("TIME", "ID", "KIND", "FROM", "TO", "STATE", "TEXT")
	}
	switch m, w := r.message, r.write; {
	case m != nil:
		t.rows.Add(output.Time(m.CreateTime), m.Id, view.Kind(m.Work), m.Sender, output.Brief(output.Commas(m.To)), statesOf(m),
			view.Brief(cmp.Or(m.Subject, m.Body, m.Step), m.Attachments))
	case w.Deleted:
		t.rows.Add(output.Time(w.Time), w.Revision, "delete", w.Author, w.Key, "", "")
	default:
		t.rows.Add(output.Time(w.Time), w.Revision, "put", w.Author, w.Key, "", output.Brief(w.Value))
	}
	if len(t.rows) > pageRecords {
		return t.flush(ctx)
	}
	return nil
}

func (t *recordTable) flush(context.Context) error {
	t.out.Table(t.rows)
	t.rows = nil
	return t.out.Err()
}

// statesOf says how far a message's recipients have got.
func statesOf(m *api.Message) string {
	switch {
	case len(m.Deliveries) < int(m.DeliveryCount):
		return fmt.Sprint(m.DeliveryCount, " recipients")
	case len(m.Deliveries) == 1:
		return outcomeOf(m.Deliveries[0])
	}
	var states []api.DeliveryState
	counts := map[api.DeliveryState]int{}
	for _, d := range m.Deliveries {
		if counts[d.State] == 0 {
			states = append(states, d.State)
		}
		counts[d.State]++
	}
	return view.List(states, func(state api.DeliveryState) string { return fmt.Sprint(counts[state], " ", output.Enum(state)) })
}

// outcomeOf returns a delivery's state, with the worker that finished it if it is a queue's.
func outcomeOf(d *api.Delivery) string {
	finished := d.State == api.DeliveryState_DELIVERY_STATE_COMPLETED || d.State == api.DeliveryState_DELIVERY_STATE_FAILED
	if finished && d.Holder != "" && d.Holder != d.Recipient {
		return output.Enum(d.State) + " by " + d.Holder
	}
	return view.StateOf(d)
}
