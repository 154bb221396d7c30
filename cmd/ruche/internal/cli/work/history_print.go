package work

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// recordPrinter is given a search's records, newest first, and is flushed after the last.
type recordPrinter interface {
	add(record)
	flush()
}

// recordLines prints each record as a line of JSON.
type recordLines struct{ out *output.Printer }

func (l recordLines) add(r record) {
	if r.message != nil {
		l.out.JSONLine(map[string]any{"message": output.Item(r.message)})
	} else {
		l.out.JSONLine(map[string]any{"write": output.Item(r.write)})
	}
}

func (recordLines) flush() {}

// recordTable prints a row for each record. It aligns a page of them at a time, so that it never holds more.
type recordTable struct {
	out  *output.Printer
	rows output.Table
}

func (t *recordTable) add(r record) {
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
		t.flush()
	}
}

func (t *recordTable) flush() {
	t.out.Table(t.rows)
	t.rows = nil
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

// recordTranscript prints messages in full, in the order in which they were sent.
type recordTranscript struct {
	s        *session.Session
	messages []*api.Message
}

func (t *recordTranscript) add(r record) {
	t.messages = append(t.messages, r.message)
}

func (t *recordTranscript) flush() {
	out := t.s.Out
	for i, m := range slices.Backward(t.messages) {
		heading := fmt.Sprintf("%s  %s to %s (message %d)", output.Time(m.CreateTime), m.Sender, output.Commas(m.To), m.Id)
		if m.Subject != "" {
			heading += ": " + m.Subject
		}
		out.Line("%s", heading)
		out.Text(m.Body)
		view.ShowAttachments(out, m.Attachments)
		for _, d := range m.Deliveries {
			if m.Work {
				out.Line("  %s: %s (delivery %d)", d.Recipient, outcomeOf(d), d.Id)
				out.Text(d.Result)
				view.ShowAttachments(out, d.ResultAttachments)
			}
		}
		if m.Work && len(m.Deliveries) < int(m.DeliveryCount) {
			out.Line("  For all %d recipients: %s", m.DeliveryCount, t.s.Suggest("message", m.Id))
		}
		if i > 0 {
			out.BlankLine()
		}
	}
}
