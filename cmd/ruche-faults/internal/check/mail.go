package check

import (
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// copiesOf counts the deliveries at the end, by subject and recipient.
func (e *evidence) copiesOf() map[[2]string]int {
	copies := map[[2]string]int{}
	for _, d := range e.deliveries {
		copies[[2]string{d.Subject, d.Recipient}]++
	}
	return copies
}

func sends(r *Result, e *evidence) {
	copies := e.copiesOf()
	for _, s := range e.intents {
		req, ok := s.request().(*api.SendRequest)
		if !ok {
			continue
		}
		// One whose outcome is unknown reached all its recipients, or none.
		want := min(copies[[2]string{s.mark, req.To[0]}], 1)
		if s.won != nil {
			want = 1
		}
		for _, to := range req.To {
			got := copies[[2]string{s.mark, to}]
			r.demand(got == want, "%s has %d copies of %s, not %d (%s)", to, got, s.mark, want, s.attempts[0])
			delete(copies, [2]string{s.mark, to})
		}
		for _, op := range s.attempts {
			if res, ok := op.Response.(*api.SendResponse); ok {
				first := s.won.Response.(*api.SendResponse).MessageId
				r.demand(res.MessageId == first, "%s was message %d, and %d for %s", s.mark, first, res.MessageId, op)
			}
		}
	}
	for stray := range copies {
		r.demand(false, "%s has %s, which nobody sent it", stray[1], stray[0])
	}
}

// tried is the furthest that each recipient asked to move its cursor, and each of its deliveries.
type tried struct {
	cursors map[string]uint64
	states  map[string]map[uint64]api.DeliveryState
}

func triedBy(e *evidence) tried {
	t := tried{map[string]uint64{}, map[string]map[uint64]api.DeliveryState{}}
	history.Calls(e.History, func(op *history.Op, req *api.AdvanceCursorRequest, _ *api.AdvanceCursorResponse) {
		if op.Err == nil || op.Unknown() {
			t.cursors[op.Agent] = max(t.cursors[op.Agent], req.Sequence)
		}
	})
	history.Calls(e.History, func(op *history.Op, req *api.MarkRequest, _ *api.MarkResponse) {
		if t.states[op.Agent] == nil {
			t.states[op.Agent] = map[uint64]api.DeliveryState{}
		}
		for _, id := range req.DeliveryIds {
			if op.Err == nil || op.Unknown() {
				t.states[op.Agent][id] = max(t.states[op.Agent][id], req.State)
			}
		}
	})
	return t
}

func inboxes(r *Result, e *evidence) {
	t, seen := triedBy(e), map[string][]sighting{}
	for _, op := range e.Ops {
		if res, ok := op.Response.(interface{ GetCursor() uint64 }); ok {
			what := "the cursor of " + op.Agent
			seen[what] = append(seen[what], sighting{op, res.GetCursor()})
			r.demand(res.GetCursor() <= t.cursors[op.Agent], "%s is at %d for %s, further than it asked", what, res.GetCursor(), op)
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
			what := fmt.Sprint("the state of delivery ", d.Id)
			seen[what] = append(seen[what], sighting{op, uint64(d.State)})
			r.demand(d.State <= max(t.states[d.Recipient][d.Id], api.DeliveryState_DELIVERY_STATE_DELIVERED),
				"%s is %v for %s, and %s never asked for that", what, d.State, op, d.Recipient)
			r.demand(op.Name() != "Mark" || op.Agent == d.Recipient, "%s marked a delivery of %s", op, d.Recipient)
		}
	}
	for what, sightings := range seen {
		r.rising(what, sightings, true)
	}
}
