package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// counter counts the deliveries of one queue, job or swarm by state, and a queue's workers.
type counter struct {
	// states counts ready deliveries as pending, and successes as completed.
	states           [stateExpired + 1]int
	delayed, workers int
	// suspended counts all suspended deliveries, and wakingAlone those of them that can resume whatever their job does.
	suspended, wakingAlone int
	// records is 1 for a job that has a record, and for a queue that has settings.
	records int
}

// counters holds a counter for each owner, for as long as it is not zero.
type counters struct {
	of    map[name]*counter
	names *table.StringSet
}

// open returns an owner's counter. The caller changes it, and then calls close.
func (cs *counters) open(owner name) *counter {
	counted := cs.of[owner]
	if counted == nil {
		counted = &counter{}
		cs.of[owner] = counted
		cs.names.Insert(join(owner.swarm, owner.local))
	}
	return counted
}

func (cs *counters) close(owner name, counted *counter) {
	if *counted == (counter{}) {
		delete(cs.of, owner)
		cs.names.Delete(join(owner.swarm, owner.local))
	}
}

func (cs *counters) move(owner name, old, next *store.Delivery) {
	counted := cs.open(owner)
	counted.count(old, -1)
	counted.count(next, 1)
	cs.close(owner, counted)
}

func (cs *counters) addWorkers(owner name, count int) {
	counted := cs.open(owner)
	counted.workers += count
	cs.close(owner, counted)
}

// countRecord counts a job's record, and the purged deliveries that it remembers.
func (cs *counters) countRecord(job *store.Job, by int) {
	if job == nil {
		return
	}
	counted := cs.open(nameOfJob(job))
	counted.records += by
	for state, count := range job.Purged {
		counted.states[state] += by * int(count)
	}
	cs.close(nameOfJob(job), counted)
}

// ascend visits, in order from a name on, a swarm's owners that begin with prefix.
func (cs *counters) ascend(swarm, prefix, from string, visit func(string, *counter) bool) {
	cs.names.Ascend(join(swarm, max(prefix, from)), func(joined string) bool {
		local, ok := strings.CutPrefix(joined, swarm+separator)
		return ok && strings.HasPrefix(local, prefix) && visit(local, cs.of[name{swarm, local}])
	})
}

func (c *counter) count(d *store.Delivery, by int) {
	switch {
	case d == nil:
	case d.Suspended:
		c.suspended += by
		if d.WakesAlone {
			c.wakingAlone += by
		}
	case d.State == statePending && isBlockedOrDelayed(d):
		c.delayed += by
	default:
		c.states[countedState(d)] += by
	}
}

// countedState returns the state under which a delivery is counted.
func countedState(d *store.Delivery) api.DeliveryState {
	switch {
	case hasSucceeded(d):
		return stateCompleted
	case d.Suspended:
		return stateSuspended
	case statePending <= d.State && d.State < stateAccepted:
		return statePending
	}
	return d.State
}

func (m *machine) initCounters() {
	for _, cs := range []*counters{&m.queues, &m.jobs, &m.totals} {
		*cs = counters{map[name]*counter{}, table.NewStringSet(&m.meter)}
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
	m.queueSettings.OnChange(func(old, next *store.QueueSettings) {
		settings := cmp.Or(next, old)
		queue := name{settings.Swarm, settings.Name}
		counted := m.queues.open(queue)
		counted.records = countTrue(next != nil)
		m.queues.close(queue, counted)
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

func (c *counter) show() *api.Counts {
	in := func(state api.DeliveryState) uint64 { return uint64(c.states[state]) }
	shown := &api.Counts{
		Blocked: in(stateBlocked), Delayed: uint64(c.delayed), Ready: in(statePending), Accepted: in(stateAccepted),
		Completed: in(stateCompleted), Failed: in(stateFailed), Dead: in(stateDead),
		Cancelled: in(stateCancelled), Declined: in(stateDeclined), Expired: in(stateExpired),
		Suspended: uint64(c.suspended), Total: uint64(c.delayed + c.suspended),
	}
	for _, count := range c.states {
		shown.Total += uint64(count)
	}
	return shown
}
