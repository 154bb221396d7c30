package cluster

import (
	"slices"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// maxBatchBytes is where an entry is cut. Its last command may take it past that.
	maxBatchBytes = 1 << 20
	// maxRenewalBytes is many times what a renewal needs.
	maxRenewalBytes = 4 << 10
)

// queue holds the calls that wait for the next batch. Renewals have a lane of their own and go first, so that
// overload costs nobody a lease. Reads have another, so that a swarm's large reads do not hold up its writes.
type queue struct {
	// notify holds a signal whenever there may be something to take.
	notify chan struct{}

	mu                        sync.Mutex
	renewals, commands, reads lane
	// endedWaits lists parked calls whose wait or context has ended.
	endedWaits []*call
	closed     bool
	// reached, if set, is closed once wanted calls wait.
	wanted  int
	reached chan struct{}
}

func newQueue(replies *fair.Budget) *queue {
	return &queue{notify: make(chan struct{}, 1), renewals: newLane(nil), commands: newLane(replies), reads: newLane(replies)}
}

func noCoordinator() *api.Error {
	return refuse.With(api.ReasonNoCoordinator, "this node stopped coordinating before it got to the request; try again")
}

func overloaded() *api.Error {
	return refuse.With(api.ReasonOverloaded, "this swarm has too many calls waiting; try again after a pause")
}

func (q *queue) laneOf(c *call) *lane {
	switch {
	case c.priority:
		return &q.renewals
	case c.Command == nil:
		return &q.reads
	}
	return &q.commands
}

// add queues a new call, unless its swarm has used up its share of the lane.
func (q *queue) add(c *call) *api.Error {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := q.laneOf(c)
	if q.closed {
		return noCoordinator()
	}
	added := lane.budget.TryAdd(c.swarm, c.queuedBytes())
	if !added {
		return overloaded()
	}
	b := lane.enter(c)
	b.fresh = append(b.fresh, c)
	if len(b.fresh) == 1 {
		q.signal()
	}
	q.checkReached()
	return nil
}

// addWoken queues a call ahead of its swarm's new ones. It is never refused, because it was counted while it was parked.
func (q *queue) addWoken(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.laneOf(c).enter(c)
	b.woken = append(b.woken, c)
	q.signal()
}

// putBack returns calls that were taken and did not run to the head of their swarms' backlogs, in order.
func (q *queue) putBack(calls []*call) {
	if len(calls) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	returned := map[*backlog][]*call{}
	for _, c := range calls {
		b := q.laneOf(c).enter(c)
		returned[b] = append(returned[b], c)
	}
	for b, first := range returned {
		b.deferred = append(first, b.deferred...)
	}
	q.signal()
}

func (q *queue) isFull(swarm string) bool {
	return !q.commands.budget.HasRoom(swarm)
}

func (q *queue) hasRenewals() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.renewals.calls > 0
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count()
}

func (q *queue) count() int {
	return q.renewals.calls + q.commands.calls + q.reads.calls
}

// reaches returns a channel that is closed once so many calls wait, or enough to fill an entry.
func (q *queue) reaches(count int) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	reached := make(chan struct{})
	q.wanted, q.reached = count, reached
	q.checkReached()
	return reached
}

func (q *queue) checkReached() {
	if q.reached != nil && (q.count() >= q.wanted || q.commands.bytes >= maxBatchBytes/2) {
		close(q.reached)
		q.reached = nil
	}
}

// endWait tells the proposer that a parked call's wait or context has ended.
func (q *queue) endWait(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.endedWaits = append(q.endedWaits, c)
	q.signal()
}

func (q *queue) takeEndedWaits() []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	endedWaits := q.endedWaits
	q.endedWaits = nil
	return endedWaits
}

// take returns the next batch: as many calls as an entry is likely to have the budget for.
func (q *queue) take(onlyRenewals bool) []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Renewals get half of the budget at most, or a flood of them would starve the rest.
	const half = fsm.EntryBudget / 2
	left := allowance{maxBatchBytes, half}
	batch := q.renewals.take(nil, &left, q.signal)
	if onlyRenewals {
		q.signal()
		return batch
	}
	left = allowance{maxBatchBytes, half + max(left.cost, 0)}
	batch = q.commands.take(batch, &left, q.signal)
	return q.reads.take(batch, &allowance{maxBatchBytes, readBudget}, q.signal)
}

// close returns the calls that will now never be proposed.
func (q *queue) close() []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	return slices.Concat(q.renewals.all(), q.commands.all(), q.reads.all())
}

func (q *queue) signal() {
	sleep.Wake(q.notify)
}
