package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ruchehq/ruche/fsm"
)

// maxParkedBytes bounds the calls that wait: some 200,000 of the usual size.
const maxParkedBytes = 64 << 20

// parking is a call's place among those that wait.
type parking struct {
	// ticket orders waiters by when they first waited.
	ticket uint64
	// topics is nil unless the call is parked.
	topics []fsm.Topic
	timer  *time.Timer
	unhook func() bool
}

// waits holds the calls that found nothing, until what they wait for changes.
// It belongs to the proposer's goroutine and is no part of the replicated state.
type waits struct {
	byTopic    map[fsm.Topic]map[*call]struct{}
	bytes      int
	lastTicket uint64
}

// park reports false if there is no room. nudge is called, from another
// goroutine, when the call's wait or context ends.
func (w *waits) park(c *call, topics []fsm.Topic, nudge func(*call)) bool {
	if w.bytes >= maxParkedBytes {
		return false
	}
	if c.ticket == 0 {
		w.lastTicket++
		c.ticket = w.lastTicket
	}
	c.topics, w.bytes = topics, w.bytes+c.bytes()
	for _, topic := range topics {
		if w.byTopic[topic] == nil {
			w.byTopic[topic] = map[*call]struct{}{}
		}
		w.byTopic[topic][c] = struct{}{}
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
		if delete(w.byTopic[topic], c); len(w.byTopic[topic]) == 0 {
			delete(w.byTopic, topic)
		}
	}
	c.timer.Stop()
	c.unhook()
	c.topics, w.bytes = nil, w.bytes-c.bytes()
	return true
}

// wake unparks the calls that wait for any of the topics, longest waiting first.
func (w *waits) wake(topics []fsm.Topic) (woken []*call) {
	if len(w.byTopic) == 0 {
		return nil
	}
	for _, topic := range topics {
		for c := range w.byTopic[topic] {
			w.unpark(c)
			woken = append(woken, c)
		}
	}
	slices.SortFunc(woken, func(a, b *call) int { return cmp.Compare(a.ticket, b.ticket) })
	return woken
}

func (w *waits) wakeAll() []*call {
	return w.wake(slices.Collect(maps.Keys(w.byTopic)))
}
