package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archive"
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

// counters has a counter for each owner, for as long as that is not zero. Its part for live records is in memory, and the rest
// is in the archive.
type counters struct {
	live      map[name]*counter
	liveNames *table.StringSet
	// archived has a sum for each state from completed on, and then recordsSum.
	archived *table.Tally[name]
}

const recordsSum = int(stateExpired-stateCompleted) + 1

// get returns an owner's whole counter, which is zero if the owner does not exist.
func (cs *counters) get(owner name) (whole counter) {
	if live := cs.live[owner]; live != nil {
		whole = *live
	}
	sums := cs.archived.Get(owner)
	for i, sum := range sums[:recordsSum] {
		whole.states[int(stateCompleted)+i] += int(sum)
	}
	whole.records += int(sums[recordsSum])
	return whole
}

func (cs *counters) has(owner name) bool {
	return cs.live[owner] != nil || cs.archived.Get(owner) != table.Sums{}
}

// open returns the live part of an owner's counter. The caller changes it, and then calls close.
func (cs *counters) open(owner name) *counter {
	counted := cs.live[owner]
	if counted == nil {
		counted = &counter{}
		cs.live[owner] = counted
		cs.liveNames.Insert(owner.joined())
	}
	return counted
}

func (cs *counters) close(owner name, counted *counter) {
	if *counted == (counter{}) {
		delete(cs.live, owner)
		cs.liveNames.Delete(owner.joined())
	}
}

func (cs *counters) move(owner name, old, next *store.Delivery) {
	cs.count(owner, next, 1)
	cs.count(owner, old, -1)
}

func (cs *counters) count(owner name, d *store.Delivery, by int) {
	switch {
	case d == nil:
	case isFinished(d):
		cs.archived.Add(owner, int(countedState(d)-stateCompleted), int64(by))
	default:
		counted := cs.open(owner)
		counted.count(d, by)
		cs.close(owner, counted)
	}
}

func (cs *counters) addWorkers(owner name, count int) {
	counted := cs.open(owner)
	counted.workers += count
	cs.close(owner, counted)
}

func (cs *counters) countRecord(job *store.Job, by int) {
	switch {
	case job == nil:
	case job.Finished:
		cs.archived.Add(nameOfJob(job), recordsSum, int64(by))
	default:
		counted := cs.open(nameOfJob(job))
		counted.records += by
		cs.close(nameOfJob(job), counted)
	}
}

// nameAtOrAfter returns the first owner from one on that begins with prefix, or "". All three are joined names.
func (cs *counters) nameAtOrAfter(prefix, from string) string {
	live, archived := cs.liveNames.AtOrAfter(from), cs.archived.NameAtOrAfter(prefix, from)
	if live == "" || !strings.HasPrefix(live, prefix) {
		return archived
	}
	return min(live, cmp.Or(archived, live))
}

// ascend visits, in order from a name on, a swarm's owners that begin with prefix.
func (cs *counters) ascend(swarm, prefix, from string, visit func(local string) bool) {
	within, next := join(swarm, prefix), join(swarm, max(prefix, from))
	for strings.HasPrefix(next, within) {
		found := cs.nameAtOrAfter(within, next)
		if found == "" || !visit(found[len(swarm)+len(separator):]) {
			return
		}
		next = found + separator
	}
}

func (c *counter) count(d *store.Delivery, by int) {
	switch {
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
	in := func(space archive.Space) counters {
		return counters{map[name]*counter{}, table.NewStringSet(&m.meter), table.NewTally(m.archive, space, name.joined)}
	}
	m.queues, m.jobs, m.totals = in(spaceQueueCounts), in(spaceJobCounts), in(spaceSwarmCounts)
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

func (c counter) show() *api.Counts {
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
