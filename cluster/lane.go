package cluster

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
)

const (
	// callBytes is charged for each call, so that a bound on bytes is one on calls too.
	callBytes = 256
	// One swarm can fill two thirds of a lane: some 30,000 small calls, or 32 MiB of large ones.
	maxLaneBytes   = 48 << 20
	minQueuedBytes = 1 << 10
	// An idle swarm's estimate is forgotten if it is at most cheapCost.
	cheapCost = fsm.EntryBudget / 256
)

func (c *call) bytes() int {
	return callBytes + c.Bytes
}

func (c *call) queuedBytes() int {
	return max(c.bytes(), minQueuedBytes)
}

// lane holds calls by swarm, and fills each batch from the swarms in turn. Its queue's lock guards it.
type lane struct {
	// budget bounds the bytes of each swarm's new calls.
	budget *fair.Budget
	// replies, if set, pauses a swarm whose callers have too many unread replies.
	replies *fair.Budget
	swarms  map[string]*backlog
	// active lists the backlogs that have calls, or had some at the last take.
	active       []*backlog
	calls, bytes int
}

// backlog is one swarm's calls in a lane, and what its calls have been costing.
type backlog struct {
	swarm string
	// Calls go in this order: those that a batch had no budget for, parked calls that were woken, and new calls.
	deferred, woken, fresh []*call
	isActive               bool
	awaitsBudget           atomic.Bool

	// The rest belongs to the goroutine that takes from the queue.
	// ran counts the calls that have run since the last take, and spent is their cost.
	ran, spent int
	// estimate is the cost of the next call. It rises at once and falls by halves. Otherwise, in a mix of cheap and costly
	// commands, each costly one would cut a full entry short, and the rest would be logged again.
	estimate int
	// recent is the cost of the last few batches. The swarm with the least goes first.
	recent int
}

// allowance is what a batch may still take. Its last call may pass it.
type allowance struct {
	bytes, cost int
}

func (a allowance) isLeft() bool {
	return a.bytes > 0 && a.cost > 0
}

func newLane(replies *fair.Budget) lane {
	return lane{budget: fair.NewBudget(maxLaneBytes), replies: replies, swarms: map[string]*backlog{}}
}

func (b *backlog) length() int {
	return len(b.deferred) + len(b.woken) + len(b.fresh)
}

// enter counts a call, and returns the backlog that the caller must add it to.
func (l *lane) enter(c *call) *backlog {
	b := l.swarms[c.swarm]
	if b == nil {
		b = &backlog{swarm: c.swarm}
		l.swarms[c.swarm] = b
	}
	if !b.isActive {
		b.isActive = true
		l.active = append(l.active, b)
	}
	c.backlog = b
	l.calls++
	l.bytes += c.bytes()
	return b
}

// take adds calls to a batch. Each swarm may use an equal part of what those before it have left.
// It calls wake, now or later, if it leaves calls that another take can get.
func (l *lane) take(batch []*call, left *allowance, wake func()) []*call {
	l.updateCosts()
	ready := make([]*backlog, 0, len(l.active))
	for _, b := range l.active {
		if l.replies == nil || l.replies.HasRoom(b.swarm) {
			ready = append(ready, b)
			continue
		}
		alreadyWaiting := b.awaitsBudget.Swap(true)
		if !alreadyWaiting {
			l.replies.WhenRoom(b.swarm, func() {
				b.awaitsBudget.Store(false)
				wake()
			})
		}
	}
	slices.SortStableFunc(ready, func(a, b *backlog) int { return cmp.Compare(a.recent, b.recent) })
	for i, b := range ready {
		if left.isLeft() {
			sharers := len(ready) - i
			share := allowance{max(left.bytes/sharers, 1), max(left.cost/sharers, 1)}
			batch = l.takeFrom(b, batch, share, left)
		}
		if b.length() > 0 {
			wake()
		}
	}
	return batch
}

func (l *lane) takeFrom(b *backlog, batch []*call, share allowance, left *allowance) []*call {
	freed := 0
	for _, calls := range []*[]*call{&b.deferred, &b.woken, &b.fresh} {
		count := 0
		for ; count < len(*calls) && share.isLeft(); count++ {
			c := (*calls)[count]
			share = allowance{share.bytes - c.bytes(), share.cost - b.estimate}
			*left = allowance{left.bytes - c.bytes(), left.cost - b.estimate}
			l.bytes -= c.bytes()
			if calls == &b.fresh {
				freed += c.queuedBytes()
			}
		}
		batch = append(batch, (*calls)[:count]...)
		clear((*calls)[:count])
		*calls = (*calls)[count:]
		l.calls -= count
	}
	l.budget.Remove(b.swarm, freed)
	return batch
}

// updateCosts takes in what the last batch cost, and drops the idle swarms from the active ones.
func (l *lane) updateCosts() {
	l.active = slices.DeleteFunc(l.active, func(b *backlog) bool {
		if b.ran > 0 {
			b.estimate = max(b.spent/b.ran, b.estimate/2)
		}
		b.recent = b.recent*7/8 + b.spent
		b.ran, b.spent = 0, 0
		b.isActive = b.length() > 0
		if !b.isActive && b.estimate <= cheapCost {
			delete(l.swarms, b.swarm)
		}
		return !b.isActive
	})
}

func (l *lane) all() (calls []*call) {
	for _, b := range l.active {
		calls = append(calls, slices.Concat(b.deferred, b.woken, b.fresh)...)
	}
	return calls
}

// charge adds the cost of a call that has run to its swarm, and returns it. The reply counts too, because it has to be
// encoded and sent: 8 MiB of replies are worth an entry's budget.
func (c *call) charge(result fsm.Result) int {
	cost := result.Cost + result.Reply.Size()/2
	c.backlog.ran++
	c.backlog.spent += cost
	return cost
}
