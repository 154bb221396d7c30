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
)

// maxParkedBytes bounds the calls that wait: some 200,000 of the usual size.
const maxParkedBytes = 64 << 20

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
	bytes      int
	lastTicket uint64
}

// park reports false if there is no room. nudge is called, from another
// goroutine, when the call's wait or context ends.
func (w *waits) park(c *call, topics []fsm.Topic, nudge func(*call)) bool {
	if w.bytes >= maxParkedBytes {
		return false
	}
	if w.byTopic == nil {
		w.byTopic = map[fsm.Topic]*btree.Map[uint64, *call]{}
	}
	if c.ticket == 0 {
		w.lastTicket++
		c.ticket = w.lastTicket
	}
	c.topics, w.bytes = topics, w.bytes+c.bytes()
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
	c.topics, w.bytes = nil, w.bytes-c.bytes()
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
