package check

import (
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// copiesOf counts the deliveries at the end, by subject and recipient.
func (e *index) copiesOf() map[[2]string]int {
	copies := map[[2]string]int{}
	for _, d := range e.deliveries {
		copies[[2]string{d.Subject, d.Recipient}]++
	}
	return copies
}

func sends(r *Result, e *index) {
	copies := e.copiesOf()
	for _, s := range e.intents {
		req, ok := s.request().(*api.SendRequest)
		if !ok {
			continue
		}
		// A send whose outcome is unknown must have reached all its recipients, or none.
		want := min(copies[[2]string{s.marker, req.To[0]}], 1)
		if s.won != nil {
			want = 1
		}
		for _, to := range req.To {
			got := copies[[2]string{s.marker, to}]
			r.require(got == want, "%s has %d copies of %s, not %d (%s)", to, got, s.marker, want, s.attempts[0])
			delete(copies, [2]string{s.marker, to})
		}
		for _, op := range s.attempts {
			if res, ok := op.Response.(*api.SendResponse); ok {
				first := s.won.Response.(*api.SendResponse).MessageId
				r.require(res.MessageId == first, "%s was message %d, and %d for %s", s.marker, first, res.MessageId, op)
			}
		}
	}
	for stray := range copies {
		r.require(false, "%s has %s, which nobody sent it", stray[1], stray[0])
	}
}

// moves maps a cursor or a delivery's state to the values that its recipient asked to set, and when.
type moves map[string][]observation

func cursorOf(agent string) string { return "the cursor of " + agent }

func stateOf(agent string, delivery uint64) string {
	return fmt.Sprint("the state of ", agent, "'s delivery ", delivery)
}

func movesIn(e *index) moves {
	all := moves{}
	add := func(what string, op *history.Op, value uint64) {
		if op.Err == nil || op.Unknown() {
			all[what] = append(all[what], observation{op, value})
		}
	}
	history.Calls(e.History, func(op *history.Op, req *api.AdvanceCursorRequest, _ *api.AdvanceCursorResponse) {
		add(cursorOf(op.Agent), op, req.Sequence)
	})
	history.Calls(e.History, func(op *history.Op, req *api.MarkRequest, _ *api.MarkResponse) {
		for _, id := range req.DeliveryIds {
			add(stateOf(op.Agent, id), op, uint64(req.State))
		}
	})
	return all
}

// explain reports whether the recipient had asked for a value by the time that an op saw it.
func (all moves) explain(what string, seen observation) bool {
	return slices.ContainsFunc(all[what], func(move observation) bool { return move.value == seen.value && move.op.Start < seen.op.End })
}

func inboxes(r *Result, e *index) {
	asked, seen := movesIn(e), map[string][]observation{}
	see := func(what string, s observation, unasked uint64) {
		seen[what] = append(seen[what], s)
		r.require(s.value <= unasked || asked.explain(what, s),
			"%s is %d for %s, and its recipient had not asked for that", what, s.value, s.op)
	}
	for _, op := range e.Ops {
		if res, ok := op.Response.(interface{ GetCursor() uint64 }); ok {
			see(cursorOf(op.Agent), observation{op, res.GetCursor()}, 0)
		}
		res, ok := op.Response.(interface{ GetDeliveries() []*api.Delivery })
		// A replay gives the deliveries as they were.
		if !ok || op.Header().GetReplayed() {
			continue
		}
		for _, d := range res.GetDeliveries() {
			if d.Work {
				continue
			}
			see(stateOf(d.Recipient, d.Id), observation{op, uint64(d.State)}, uint64(api.DeliveryState_DELIVERY_STATE_DELIVERED))
			r.require(op.Name() != "Mark" || op.Agent == d.Recipient, "%s marked a delivery of %s", op, d.Recipient)
		}
	}
	for what, observations := range seen {
		r.requireIncreasing(what, observations, true)
	}
}
