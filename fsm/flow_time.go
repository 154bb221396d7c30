package fsm

import (
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// A Take says for how long flow control held each task up. A throttle can hold up a million tasks, so it cannot write to
// each. Instead, a ready task follows two stopwatches:
//
//   - Its queue's runs while the queue is paused, or one of its throttles is full or cooling down.
//   - Its own runs while it is set aside for its key or its job. The tasks behind the head of a lane follow the head's.
//     It stands still while the queue's runs, so that no time is counted twice.
//
// A ready task stores its time less the two readings, so adding the present readings gives its time.

// reading returns what a stopwatch shows when the clock that drives it is at now. The stopwatch may be nil.
func reading(watch *store.Stopwatch, now int64) int64 {
	if watch.GetRunning() {
		return watch.Ns + now
	}
	return watch.GetNs()
}

// stopwatch returns one that shows ns when its clock is at now, or nil if it would stand at 0.
func stopwatch(ns int64, running bool, now int64) *store.Stopwatch {
	switch {
	case running:
		return &store.Stopwatch{Ns: ns - now, Running: true}
	case ns != 0:
		return &store.Stopwatch{Ns: ns}
	}
	return nil
}

// queueReading reads the stopwatch of its queue that a task follows.
func (m *machine) queueReading(d *store.Delivery) int64 {
	settings := m.settingsOf[recipientOf(d)]
	if d.FairnessKey == "" {
		return reading(settings.GetKeylessHeldFor(), m.now())
	}
	return reading(settings.GetHeldFor(), m.now())
}

// followedReadings returns the sum of the two stopwatches that a ready task follows.
func (m *machine) followedReadings(d *store.Delivery) int64 {
	aside := d.AsideFor
	if isBehindHead(d) {
		aside = m.deliveries.Peek(m.headOf[laneOf(d)]).GetAsideFor()
	}
	queueNs := m.queueReading(d)
	return queueNs + reading(aside, m.now()-queueNs)
}

// carryThrottledTime sets the time of a changed copy of a delivery, before it is stored. It returns the reading of the
// delivery's own stopwatch, which the next head of its lane must go on from.
func (t *tx) carryThrottledTime(d *store.Delivery) (asideNs int64) {
	untimed := d.ThrottledNs == 0 && d.AsideFor == nil && !d.Parked && d.FairnessKey == ""
	if untimed && t.settingsOf[recipientOf(d)] == nil {
		return 0
	}
	old := t.deliveries.Peek(d.Id)
	switch {
	case !isReady(d) && d.State != stateAccepted:
		d.ThrottledNs = 0
	case old != nil && isReady(old):
		d.ThrottledNs = old.ThrottledNs + t.followedReadings(old)
	case isReady(d):
		d.ThrottledNs = 0
	}
	clock := t.now() - t.queueReading(d)
	asideNs, d.AsideFor = reading(old.GetAsideFor(), clock), nil
	if isReady(d) {
		d.AsideFor = stopwatch(asideNs, d.Parked || d.ThrottledBy != "", clock)
		d.ThrottledNs -= t.followedReadings(d)
	}
	return asideNs
}

// putSettings stores a queue's settings, with its stopwatches started or stopped to suit them and its throttles.
func (t *tx) putSettings(settings *store.QueueSettings) {
	all, keyless := settings.Paused, settings.Paused
	for _, local := range settings.Throttles {
		t.meter.Charge(table.StepCost)
		throttle := t.throttleByName[name{settings.Swarm, local}]
		all, keyless = all || throttle.HoldsAll, keyless || throttle.HoldsKeyless
	}
	present, now := t.settingsOf[nameOfQueue(settings)], t.now()
	t.queueSettings.Put(&store.QueueSettings{
		Swarm: settings.Swarm, Name: settings.Name, Paused: settings.Paused, Throttles: settings.Throttles, Stated: settings.Stated,
		HeldFor:        stopwatch(reading(present.GetHeldFor(), now), all, now),
		KeylessHeldFor: stopwatch(reading(present.GetKeylessHeldFor(), now), keyless, now),
	})
}

// noteRoomChange must be called when a throttle may have filled up or gained room.
func (t *tx) noteRoomChange(throttle *store.Throttle) {
	if n := len(t.roomChanged); n == 0 || t.roomChanged[n-1] != throttle.Name {
		t.roomChanged = append(t.roomChanged, throttle.Name)
	}
}

// timeThrottles starts or stops the stopwatches of the queues whose throttles have filled up or gained room. No time passes
// in a transaction, so once at its end is enough, however many tasks it started or finished.
func (t *tx) timeThrottles() {
	slices.Sort(t.roomChanged)
	for _, local := range slices.Compact(t.roomChanged) {
		throttle := t.throttleByName[name{t.swarm, local}]
		if throttle == nil {
			continue
		}
		all, keyless := t.whomItHolds(throttle)
		if all == throttle.HoldsAll && keyless == throttle.HoldsKeyless {
			continue
		}
		throttle = copyThrottle(throttle)
		throttle.HoldsAll, throttle.HoldsKeyless = all, keyless
		t.throttles.Put(throttle)
		for _, queue := range t.queuesOf[nameOfThrottle(throttle)] {
			t.putSettings(t.settingsOf[queue])
		}
	}
	t.roomChanged = t.roomChanged[:0]
}

// whomItHolds reports whether a throttle now holds up all tasks, and whether it holds up those with no key.
func (m *machine) whomItHolds(throttle *store.Throttle) (all, keyless bool) {
	if throttle.CoolDown != nil && throttle.CoolDown.Starts == 0 {
		return true, true
	}
	full := m.isFull(throttle)
	return full && !throttle.PerKey, full
}

// isFull reports whether a throttle has no room for its next task with no key. That is the one with the oldest booking,
// or else one that costs a single unit.
func (m *machine) isFull(throttle *store.Throttle) bool {
	if throttle.Concurrency != 0 && m.runningUnder(throttle, "", !throttle.PerKey) >= int(throttle.Concurrency) {
		return true
	}
	if throttle.Rate == 0 {
		return false
	}
	limit, cost := limitName{throttle.Swarm, throttle.Name, ""}, uint64(1)
	if d := m.booked[m.bookings.First(limit).ID]; d != nil && m.bookedThrottle(d, limit) != nil {
		cost = d.Booking.Units
	}
	return m.unitsUsed(throttle, limit)+cost > throttle.Rate
}

// addWaitTimes says how long a running attempt was queued and throttled. The stored delivery may be nil.
func addWaitTimes(shown *api.Delivery, d *store.Delivery) {
	if d.GetState() != stateAccepted || d.Fence != shown.Fence {
		return
	}
	queued := (d.StampsMs[stampIndex(stateAccepted)] - d.StampsMs[stampIndex(statePending)]) * int64(time.Millisecond)
	// The stamps are wall time, which can be set back.
	queued = max(queued, d.ThrottledNs)
	if queued > 0 {
		shown.QueuedFor = showDuration(queued)
	}
	if d.ThrottledNs > 0 {
		shown.ThrottledFor = showDuration(d.ThrottledNs)
	}
}
