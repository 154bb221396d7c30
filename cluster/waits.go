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

// parking is a call's place among those that wait.
type parking struct {
	// ticket orders waiters by when they first waited, so one that is woken in vain keeps its place.
	ticket uint64
	// topics is nil unless the call is parked.
	topics []fsm.Topic
	timer  *time.Timer
	unhook func() bool
}

// waits holds the calls that found nothing, until what they wait for changes.
// It belongs to the proposer's goroutine and is no part of the replicated state.
type waits struct {
	byTopic map[fsm.Topic]*btree.Map[uint64, *call]
	// rationed lists topics that woke only some of their waiters. Those may fail
	// or leave without taking anything, so the supply is checked again after each batch.
	rationed   []fsm.Topic
	room       *fair.Budget
	lastTicket uint64
}

func newWaits() waits {
	return waits{byTopic: map[fsm.Topic]*btree.Map[uint64, *call]{}, room: fair.NewBudget(maxParkedBytes)}
}

// park reports false if the call's swarm has no room. nudge is called, from another
// goroutine, when the call's wait or context ends.
func (w *waits) park(c *call, topics []fsm.Topic, nudge func(*call)) bool {
	if !w.room.TryAdd(c.swarm, c.bytes()) {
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
	c.timer = time.AfterFunc(time.Until(c.until), func() { nudge(c) })
	c.unhook = context.AfterFunc(c.ctx, func() { nudge(c) })
	return true
}

// unpark reports whether the call was parked.
func (w *waits) unpark(c *call) bool {
	if c.topics == nil {
		return false
	}
	for _, topic := range c.topics {
		if w.byTopic[topic].Delete(c.ticket); w.byTopic[topic].Len() == 0 {
			delete(w.byTopic, topic)
		}
	}
	c.timer.Stop()
	c.unhook()
	c.topics = nil
	w.room.Remove(c.swarm, c.bytes())
	return true
}

// wake unparks the calls that the changed topics can serve, longest waiting first.
func (w *waits) wake(changed []fsm.Topic, supply func(fsm.Topic) (int, bool)) (woken []*call) {
	changed, w.rationed = append(changed, w.rationed...), nil
	served := map[fsm.Topic]bool{}
	for _, topic := range changed {
		if w.byTopic[topic] == nil || served[topic] {
			continue
		}
		served[topic] = true
		count, rationed := supply(topic)
		if !rationed {
			count = math.MaxInt
		}
		for i := 0; i < count && w.byTopic[topic] != nil; i++ {
			_, c, _ := w.byTopic[topic].Min()
			w.unpark(c)
			woken = append(woken, c)
		}
		if count > 0 && w.byTopic[topic] != nil {
			w.rationed = append(w.rationed, topic)
		}
	}
	slices.SortFunc(woken, func(a, b *call) int { return cmp.Compare(a.ticket, b.ticket) })
	return woken
}

func (w *waits) wakeAll() []*call {
	return w.wake(slices.Collect(maps.Keys(w.byTopic)), func(fsm.Topic) (int, bool) { return 0, false })
}
