package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Within one priority, a queue or an inbox serves fairness keys in turn.
//
// The ready tasks of one recipient, priority and key form a lane. Only the head of a lane competes to be taken, and
// the rest wait behind it. When the head leaves, the next task gets the present revision as its turn, which puts it
// behind the heads of all other lanes. So a take costs the same however many keys there are.
//
// Tasks with no key are all in the index ready, in the order offered. They take turns with the lanes in the same way:
// when one is taken, the next gets a turn.

type laneName struct {
	recipient name
	priority  int32
	key       string
}

func laneOf(d *store.Delivery) laneName {
	return laneName{recipientOf(d), d.Priority, d.FairnessKey}
}

// isInLine reports whether a delivery is ready, and takes its turn in the usual way.
func isInLine(d *store.Delivery) bool {
	return d != nil && isReady(d) && !d.Parked && !isSuspect(d)
}

func isLaneHead(d *store.Delivery) bool {
	return d.GetFairnessKey() != "" && isInLine(d) && d.Turn != 0
}

func isBehindHead(d *store.Delivery) bool {
	return d.GetFairnessKey() != "" && isInLine(d) && d.Turn == 0
}

// turnOrder ranks the tasks that compete to be taken: higher priority first, then by turn.
func turnOrder(d *store.Delivery) uint64 {
	return uint64(wire.MaxPriority-d.Priority)<<revisionBits | max(d.Since, d.Turn)
}

// putDelivery stores a changed copy of a delivery, and keeps its lane, its booking and any reservation for it in order.
func (t *tx) putDelivery(d *store.Delivery) {
	if !isReady(d) {
		d.Parked, d.ThrottledBy = false, ""
	}
	if !isReady(d) || d.Parked {
		d.Booking = nil
	}
	if !isInLine(d) {
		d.Turn = 0
	}
	lane := laneOf(d)
	if isBehindHead(d) && t.headOf[lane] == 0 {
		d.Turn = d.Since
	}
	booked := t.booked[d.Id]
	asideNs := t.carryThrottledTime(d)
	t.deliveries.Put(d)
	if d.FairnessKey != "" && t.headOf[lane] == 0 && t.behindHead.Count(lane) > 0 {
		head := t.withTurn(t.behindHead.First(lane).ID)
		head.AsideFor = stopwatch(asideNs, false, 0)
		t.deliveries.Put(head)
		t.wakeTakers(lane.recipient)
	}
	if isSuspect(d) {
		t.updateReservations(d)
	}
	t.releaseBooked(booked, d)
}

// withTurn returns a copy of a task that is behind all those which have a turn.
func (t *tx) withTurn(id uint64) *store.Delivery {
	d := copyDelivery(t.deliveries.Get(id))
	d.Turn = t.root.Revision
	return d
}

// passTurn sends the tasks with no key to the back, after one of them has been taken.
func (t *tx) passTurn(taken *store.Delivery) {
	source := recipientOf(taken)
	if taken.FairnessKey == "" && t.laneHeads.Count(source) > 0 && t.ready.Count(source) > 0 {
		t.deliveries.Put(t.withTurn(t.ready.First(source).ID))
	}
}

// firstInLine returns the task whose turn it is, leaving suspects aside, or the zero item.
func (m *machine) firstInLine(source name) table.Item {
	keyless, keyed := m.ready.First(source), m.laneHeads.First(source)
	if keyless.ID == 0 || keyed.ID == 0 && m.settingsOf[source] == nil {
		return cmp.Or(keyless, keyed)
	}
	d := m.deliveries.Get(keyless.ID)
	keyless.Rank = turnOrder(d)
	// These tasks have no head to set aside, so their key is checked here.
	if m.isKeyThrottled(d) || keyed.ID != 0 && keyed.Rank <= keyless.Rank {
		return keyed
	}
	return keyless
}

// isKeyThrottled reports whether a task waits for room for its key, and is not of a paused job.
func (m *machine) isKeyThrottled(d *store.Delivery) bool {
	return m.throttleOfKey(d) != nil && !m.isJobPaused(d)
}

// throttledKeyless returns the first of a queue's tasks that have no key, if firstInLine passes over it, or else nil.
func (m *machine) throttledKeyless(source name) *store.Delivery {
	if m.settingsOf[source] == nil || m.ready.Count(source) == 0 {
		return nil
	}
	if d := m.deliveries.Get(m.ready.First(source).ID); m.isKeyThrottled(d) {
		return d
	}
	return nil
}

// indexLanes puts the indexes of flow control behind one cheap check, since most deliveries are in none of them.
func (m *machine) indexLanes() {
	m.laneHeads, m.behindHead = table.NewIndex[name](&m.meter), table.NewIndex[laneName](&m.meter)
	m.throttled, m.parked = table.NewIndex[name](&m.meter), table.NewIndex[name](&m.meter)
	m.headOf, m.behindCount = map[laneName]uint64{}, map[name]int{}
	hooks := []table.Hook[store.Delivery]{
		table.IndexHook(m.laneHeads, func(d *store.Delivery) table.Position[name] {
			return table.At(recipientOf(d), turnOrder(d), d.Id).When(isLaneHead(d) && d.ThrottledBy == "")
		}),
		table.IndexHook(m.behindHead, func(d *store.Delivery) table.Position[laneName] {
			return table.At(laneOf(d), d.Since, d.Id).When(isBehindHead(d))
		}),
		countHook(m.behindCount, func(d *store.Delivery) (name, bool) { return recipientOf(d), isBehindHead(d) }),
		table.IndexHook(m.throttled, func(d *store.Delivery) table.Position[name] {
			return byID(name{d.Swarm, d.ThrottledBy}, d.Id).When(d.ThrottledBy != "")
		}),
		table.IndexHook(m.throttled, func(d *store.Delivery) table.Position[name] {
			if d.ThrottledBy == "" {
				return table.Position[name]{}
			}
			return byID(name{d.Swarm, join(d.ThrottledBy, d.FairnessKey)}, d.Id)
		}),
		table.IndexHook(m.parked, func(d *store.Delivery) table.Position[name] {
			return table.At(jobOf(d), d.Since, d.Id).When(d.Parked)
		}),
	}
	concerned := func(d *store.Delivery) bool {
		return d != nil && (d.FairnessKey != "" || d.ThrottledBy != "" || d.Parked)
	}
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if !concerned(old) && !concerned(next) {
			return
		}
		for _, hook := range hooks {
			hook(old, next)
		}
		if isLaneHead(old) {
			delete(m.headOf, laneOf(old))
		}
		if isLaneHead(next) {
			m.headOf[laneOf(next)] = next.Id
		}
	})
}

// countHook returns a hook that counts the records which belong to each owner.
func countHook[O comparable, R any](counts map[O]int, ownerOf func(*R) (owner O, belongs bool)) table.Hook[R] {
	count := func(record *R, by int) {
		if record == nil {
			return
		}
		owner, belongs := ownerOf(record)
		if !belongs {
			return
		}
		counts[owner] += by
		if counts[owner] == 0 {
			delete(counts, owner)
		}
	}
	return func(old, next *R) {
		count(next, 1)
		count(old, -1)
	}
}
