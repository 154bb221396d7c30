package cluster

import (
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// callBytes is charged for each call, so that a bound on bytes is one on calls too.
	callBytes = 256
	// maxBatchBytes is where an entry is cut. Its last command may take it past that.
	maxBatchBytes = 1 << 20
	// The bounds on each lane: some 30,000 small calls, or a few dozen of the largest.
	maxLaneBytes = 32 << 20
	maxLaneCalls = 1 << 15
	// maxRenewalBytes is many times what a renewal needs.
	maxRenewalBytes = 4 << 10
)

func (c *call) bytes() int {
	return callBytes + c.Bytes
}

// lane is a bounded list of calls, first in, first out.
type lane struct {
	calls []*call
	bytes int
}

// moveTo fills a batch that already holds the given bytes.
func (l *lane) moveTo(batch []*call, bytes int) ([]*call, int) {
	count := 0
	for ; count < len(l.calls) && bytes < maxBatchBytes; count++ {
		bytes += l.calls[count].bytes()
		l.bytes -= l.calls[count].bytes()
	}
	batch = append(batch, l.calls[:count]...)
	clear(l.calls[:count])
	l.calls = l.calls[count:]
	return batch, bytes
}

func (l *lane) isFull() bool {
	return l.bytes >= maxLaneBytes || len(l.calls) >= maxLaneCalls
}

func (l *lane) add(c *call) {
	l.calls = append(l.calls, c)
	l.bytes += c.bytes()
}

// queue holds the calls that wait for the next batch. Renewals have a lane of
// their own and go first, so that overload costs nobody a lease.
type queue struct {
	// filled holds a signal whenever there may be something to take.
	filled chan struct{}

	mu               sync.Mutex
	renewals, others lane
	// nudged lists parked calls whose wait or context has ended.
	nudged []*call
	closed bool
	// reached, if set, is closed once wanted calls wait.
	wanted  int
	reached chan struct{}
}

func noCoordinator() *api.Error {
	return refuse.With(api.ReasonNoCoordinator, "this node stopped coordinating before it got to the request; try again")
}

func overloaded() *api.Error {
	return refuse.With(api.ReasonOverloaded, "the coordinator has too many calls waiting; try again after a pause")
}

func (q *queue) add(c *call) *api.Error {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := &q.others
	if c.reserved {
		lane = &q.renewals
	}
	switch {
	case q.closed:
		return noCoordinator()
	case lane.isFull():
		return overloaded()
	}
	if lane.add(c); len(lane.calls) == 1 {
		q.signal()
	}
	q.checkReached()
	return nil
}

func (q *queue) isFull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.others.isFull()
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.renewals.calls) + len(q.others.calls)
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
	if q.reached != nil && (len(q.renewals.calls)+len(q.others.calls) >= q.wanted || q.others.bytes >= maxBatchBytes/2) {
		close(q.reached)
		q.reached = nil
	}
}

func (q *queue) nudge(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.nudged = append(q.nudged, c)
	q.signal()
}

func (q *queue) takeNudged() []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	nudged := q.nudged
	q.nudged = nil
	return nudged
}

// take returns the next batch. Waits that became ready go before newcomers.
func (q *queue) take(woken *lane) []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, _ := q.renewals.moveTo(nil, 0)
	// Renewals do not count against the rest, which a flood of them would starve.
	batch, bytes := woken.moveTo(batch, 0)
	batch, _ = q.others.moveTo(batch, min(bytes, maxBatchBytes/2))
	if len(q.renewals.calls)+len(woken.calls)+len(q.others.calls) > 0 {
		q.signal()
	}
	return batch
}

// close returns the calls that will now never be proposed.
func (q *queue) close() []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	return append(q.renewals.calls, q.others.calls...)
}

func (q *queue) signal() {
	signal(q.filled)
}

// signal leaves a signal in a channel with room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
