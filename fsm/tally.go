package fsm

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// tally counts the deliveries of one queue or job, and a queue's workers.
type tally struct {
	// states counts ready deliveries as pending, and successes as completed.
	states           [stateExpired + 1]int
	delayed, workers int
}

// tallies holds an owner for as long as it has something to count.
type tallies struct {
	of    map[name]tally
	names btree.Set[string]
}

func (ts *tallies) change(owner name, change func(*tally)) {
	counted, existed := ts.of[owner]
	if change(&counted); counted == (tally{}) {
		delete(ts.of, owner)
		ts.names.Delete(join(owner.swarm, owner.local))
		return
	}
	if ts.of[owner] = counted; !existed {
		ts.names.Insert(join(owner.swarm, owner.local))
	}
}

// ascend visits, in order from a name on, a swarm's owners that begin with prefix.
func (ts *tallies) ascend(swarm, prefix, from string, visit func(string, tally) bool) {
	ts.names.Ascend(join(swarm, max(prefix, from)), func(joined string) bool {
		local, ok := strings.CutPrefix(joined, swarm+separator)
		return ok && strings.HasPrefix(local, prefix) && visit(local, ts.of[name{swarm, local}])
	})
}

func (c *tally) count(d *store.Delivery, by int) {
	switch {
	case d == nil:
	case hasSucceeded(d):
		c.states[stateCompleted] += by
	case d.State == statePending && isWithheld(d):
		c.delayed += by
	case statePending <= d.State && d.State < stateAccepted:
		c.states[statePending] += by
	default:
		c.states[d.State] += by
	}
}

func (m *Machine) wireTallies() {
	m.queues.of, m.jobs.of = map[name]tally{}, map[name]tally{}
	m.deliveries.follow(func(old, next *store.Delivery) {
		d := next
		if d == nil {
			d = old
		}
		move := func(c *tally) {
			c.count(old, -1)
			c.count(next, 1)
		}
		if queue := queueOf(d.GetRecipient()); queue != "" {
			m.queues.change(name{d.Swarm, queue}, move)
		}
		if d.GetJob() != "" {
			m.jobs.change(jobOf(d), move)
		}
	})
	m.leases.follow(func(old, next *store.Lease) {
		if slices.Equal(old.GetQueues(), next.GetQueues()) {
			return
		}
		for _, queue := range next.GetQueues() {
			m.queues.change(name{next.Swarm, queue}, func(c *tally) { c.workers++ })
		}
		for _, queue := range old.GetQueues() {
			m.queues.change(name{old.Swarm, queue}, func(c *tally) { c.workers-- })
		}
	})
}

func (c *tally) show() *api.Counts {
	in := func(state api.DeliveryState) uint64 { return uint64(c.states[state]) }
	shown := &api.Counts{
		Blocked: in(stateBlocked), Delayed: uint64(c.delayed), Ready: in(statePending), Accepted: in(stateAccepted),
		Completed: in(stateCompleted), Failed: in(stateFailed), Dead: in(stateDead),
		Cancelled: in(stateCancelled), Declined: in(stateDeclined), Expired: in(stateExpired), Total: uint64(c.delayed),
	}
	for _, count := range c.states {
		shown.Total += uint64(count)
	}
	return shown
}

func (t *tx) seesQueue(queue string) bool {
	return t.may(actionRead, typeQueue, queue) || t.may(actionReview, typeQueue, queue)
}

func (t *tx) listQueues(req *api.ListQueuesRequest) (*api.ListQueuesResponse, *api.Error) {
	response, page := &api.ListQueuesResponse{}, t.page(req.Limit)
	t.queues.ascend(t.swarm, strings.TrimPrefix(wire.Fold(req.Prefix), typeQueue), req.PageToken, func(queue string, c tally) bool {
		var shown *api.Queue
		if t.seesQueue(queue) {
			shown = &api.Queue{Name: queue, Counts: c.show(), Workers: uint32(c.workers)}
		}
		return addTo(page, &response.Queues, queue, shown)
	})
	// The page token would name a hidden queue.
	if page.scanned > maxScan {
		return nil, refuse.With(api.ReasonTooLarge, "too many queues under %s are not yours to read; give a longer prefix",
			refuse.Quote(req.Prefix))
	}
	response.NextPageToken = page.next
	return response, nil
}
