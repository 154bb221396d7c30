package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// tally counts the deliveries of one queue, job or swarm, and a queue's workers.
type tally struct {
	// states counts ready deliveries as pending, and successes as completed.
	states           [stateExpired + 1]int
	delayed, workers int
	// records is 1 for a job that has a record.
	records int
}

// tallies holds an owner for as long as it has something to count.
type tallies struct {
	of    map[name]*tally
	names *table.StringSet
}

// open returns an owner's tally, to change and then close.
func (ts *tallies) open(owner name) *tally {
	counted := ts.of[owner]
	if counted == nil {
		counted = &tally{}
		ts.of[owner] = counted
		ts.names.Insert(join(owner.swarm, owner.local))
	}
	return counted
}

func (ts *tallies) close(owner name, counted *tally) {
	if *counted == (tally{}) {
		delete(ts.of, owner)
		ts.names.Delete(join(owner.swarm, owner.local))
	}
}

func (ts *tallies) move(owner name, old, next *store.Delivery) {
	counted := ts.open(owner)
	counted.count(old, -1)
	counted.count(next, 1)
	ts.close(owner, counted)
}

func (ts *tallies) addWorkers(owner name, count int) {
	counted := ts.open(owner)
	counted.workers += count
	ts.close(owner, counted)
}

// countRecord keeps what has been purged in a job's counts.
func (ts *tallies) countRecord(job *store.Job, by int) {
	if job == nil {
		return
	}
	counted := ts.open(nameOfJob(job))
	counted.records += by
	for state, count := range job.Purged {
		counted.states[state] += by * int(count)
	}
	ts.close(nameOfJob(job), counted)
}

// ascend visits, in order from a name on, a swarm's owners that begin with prefix.
func (ts *tallies) ascend(swarm, prefix, from string, visit func(string, *tally) bool) {
	ts.names.Ascend(join(swarm, max(prefix, from)), func(joined string) bool {
		local, ok := strings.CutPrefix(joined, swarm+separator)
		return ok && strings.HasPrefix(local, prefix) && visit(local, ts.of[name{swarm, local}])
	})
}

func (c *tally) count(d *store.Delivery, by int) {
	switch {
	case d == nil:
	case d.State == statePending && isWithheld(d):
		c.delayed += by
	default:
		c.states[countedState(d)] += by
	}
}

// countedState returns the state under which a tally counts a delivery.
func countedState(d *store.Delivery) api.DeliveryState {
	switch {
	case hasSucceeded(d):
		return stateCompleted
	case statePending <= d.State && d.State < stateAccepted:
		return statePending
	}
	return d.State
}

func (m *machine) wireTallies() {
	for _, ts := range []*tallies{&m.queues, &m.jobs, &m.totals} {
		*ts = tallies{map[name]*tally{}, table.NewStringSet(&m.meter)}
	}
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		d := cmp.Or(next, old)
		m.totals.move(name{swarm: d.GetSwarm()}, old, next)
		if queue := queueOf(d.GetRecipient()); queue != "" {
			m.queues.move(name{d.Swarm, queue}, old, next)
		}
		if d.GetJob() != "" {
			m.jobs.move(jobOf(d), old, next)
		}
	})
	m.jobRecords.OnChange(func(old, next *store.Job) {
		m.jobs.countRecord(next, 1)
		m.jobs.countRecord(old, -1)
	})
	m.leases.OnChange(func(old, next *store.Lease) {
		if slices.Equal(old.GetQueues(), next.GetQueues()) {
			return
		}
		for _, queue := range next.GetQueues() {
			m.queues.addWorkers(name{next.Swarm, queue}, 1)
		}
		for _, queue := range old.GetQueues() {
			m.queues.addWorkers(name{old.Swarm, queue}, -1)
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
	// A page cannot end among hidden queues, so only the request's budget bounds the cost of passing over them.
	t.meter.SoftLimit = table.NoLimit
	t.queues.ascend(t.swarm, strings.TrimPrefix(wire.Fold(req.Prefix), typeQueue), req.PageToken, func(queue string, c *tally) bool {
		var shown *api.Queue
		if t.seesQueue(queue) {
			shown = &api.Queue{Name: queue, Counts: c.show(), Workers: uint32(c.workers)}
		}
		return addTo(page, &response.Queues, queue, shown)
	})
	// The page token would name a hidden queue.
	if page.endedHidden {
		return nil, refuse.With(api.ReasonTooLarge, "too many queues under %s are not yours to read; give a longer prefix",
			refuse.Quote(req.Prefix))
	}
	response.NextPageToken = page.next
	return response, nil
}
