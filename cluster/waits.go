package cluster

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
)

// maxParkedBytes bounds the calls that wait. One swarm can have two thirds: some 200,000 of the usual size.
const maxParkedBytes = 96 << 20

// callBytes covers the topics of a usual call. A Take of many queues is charged topicBytes for each further one.
const (
	usualTopics = 7
	topicBytes  = 256
)

func parkedBytes(c *call, topics []fsm.Topic) int {
	return c.bytes() + topicBytes*max(len(topics)-usualTopics, 0)
}

// parking is a call's place among those that wait.
type parking struct {
	// ticket orders waiters by when they first waited, so one that is woken and finds nothing keeps its place.
	ticket uint64
	// topics is nil unless the call is parked.
	topics       []fsm.Topic
	timer        *time.Timer
	stopWatching func() bool
}

// waits holds the calls that found nothing, until what they wait for changes.
// It belongs to the proposer's goroutine and is no part of the replicated state.
type waits struct {
	byTopic map[fsm.Topic]*btree.Map[uint64, *call]
	// partlyWoken lists topics that woke only some of their waiters. Those may fail
	// or leave without taking anything, so the supply is checked again after each batch.
	partlyWoken []fsm.Topic
	budget      *fair.Budget
	lastTicket  uint64
}

func newWaits() waits {
	return waits{byTopic: map[fsm.Topic]*btree.Map[uint64, *call]{}, budget: fair.NewBudget(maxParkedBytes)}
}

// park reports false if the call's swarm has used up its share. endWait is called, from another
// goroutine, when the call's wait or context ends.
func (w *waits) park(c *call, topics []fsm.Topic, endWait func(*call)) bool {
	if !w.budget.TryAdd(c.swarm, parkedBytes(c, topics)) {
		return false
	}
	if c.ticket == 0 {
		w.lastTicket++
		c.ticket = w.lastTicket
	}
	c.topics = topics
	for _, topic := range topics {
		if w.byTopic[topic] == nil {
			w.byTopic[topic] = &btree.Map[uint64, *call]{}
		}
		w.byTopic[topic].Set(c.ticket, c)
	}
	c.timer = time.AfterFunc(time.Until(c.until), func() { endWait(c) })
	c.stopWatching = context.AfterFunc(c.ctx, func() { endWait(c) })
	return true
}

// unpark reports whether the call was parked.
func (w *waits) unpark(c *call) bool {
	if c.topics == nil {
		return false
	}
	for _, topic := range c.topics {
		waiting := w.byTopic[topic]
		if waiting == nil {
			// The call listed this topic twice.
			continue
		}
		waiting.Delete(c.ticket)
		if waiting.Len() == 0 {
			delete(w.byTopic, topic)
		}
	}
	c.timer.Stop()
	c.stopWatching()
	w.budget.Remove(c.swarm, parkedBytes(c, c.topics))
	c.topics = nil
	return true
}

// wake unparks the calls that the changed topics can serve, longest waiting first.
func (w *waits) wake(changed []fsm.Topic, supply func(fsm.Topic) (int, bool)) (woken []*call) {
	changed = append(changed, w.partlyWoken...)
	w.partlyWoken = nil
	served := map[fsm.Topic]bool{}
	for _, topic := range changed {
		if w.byTopic[topic] == nil || served[topic] {
			continue
		}
		served[topic] = true
		count, limited := supply(topic)
		if !limited {
			count = math.MaxInt
		}
		for i := 0; i < count && w.byTopic[topic] != nil; i++ {
			_, c, _ := w.byTopic[topic].Min()
			w.unpark(c)
			woken = append(woken, c)
		}
		if count > 0 && w.byTopic[topic] != nil {
			w.partlyWoken = append(w.partlyWoken, topic)
		}
	}
	slices.SortFunc(woken, func(a, b *call) int { return cmp.Compare(a.ticket, b.ticket) })
	return woken
}

func (w *waits) wakeAll() []*call {
	return w.wake(slices.Collect(maps.Keys(w.byTopic)), func(fsm.Topic) (int, bool) { return 0, false })
}
