package fsm

import (
	"slices"
	"time"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// If a throttle's room went to whoever asked first, a costly task could wait for ever while cheap ones kept the window
// full, and a busy queue could keep every slot. So a Take that finds no room for a task books it. Any other task starts
// only if it leaves room for the bookings that are older than its own.
//
// The oldest booking waits for no other, so bookings cannot deadlock. A booking whose worker has gone must not hold the
// room for ever, so it lapses a short while after it could have been used.

const (
	bookingGrace = 2 * time.Second
	// maxBookings bounds the bookings of one limit, which each start must look at.
	maxBookings = 2 * maxSharingQueues
)

// limitName is a throttle, and the key under which it counts a task.
type limitName struct {
	swarm, throttle, key string
}

func limitOf(throttle *store.Throttle, d *store.Delivery) limitName {
	if throttle.PerKey {
		return limitName{throttle.Swarm, throttle.Name, d.FairnessKey}
	}
	return limitName{throttle.Swarm, throttle.Name, ""}
}

// bookedLimits returns the limits under which a task has booked room. The task may be nil.
func bookedLimits(d *store.Delivery) (limits []limitName) {
	for _, booked := range d.GetBooking().GetLimits() {
		limits = append(limits, limitName{d.Swarm, booked.Throttle, booked.Key})
	}
	return limits
}

func (m *machine) indexBookings() {
	m.bookings, m.booked = table.NewIndex[limitName](&m.meter), map[uint64]*store.Delivery{}
	m.bookedIn, m.bookingEnds = table.NewIndex[name](&m.meter), table.NewIndex[noOwner](&m.meter)
	change := func(d *store.Delivery, do func(*table.Index[limitName], table.Position[limitName])) {
		for _, limit := range bookedLimits(d) {
			do(m.bookings, table.At(limit, d.Booking.Ticket, d.Id))
		}
	}
	byJob := table.IndexHook(m.bookedIn, func(d *store.Delivery) table.Position[name] {
		return byID(jobOf(d), d.Id).When(d.Booking != nil && d.Job != "")
	})
	byEnd := table.IndexHook(m.bookingEnds, func(d *store.Delivery) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(d.Booking.GetEndsNs()), d.Id).When(d.Booking.GetEndsNs() != 0)
	})
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if old.GetBooking() == nil && next.GetBooking() == nil {
			return
		}
		change(old, (*table.Index[limitName]).Remove)
		change(next, (*table.Index[limitName]).Add)
		byJob(old, next)
		byEnd(old, next)
		delete(m.booked, old.GetId())
		if next.GetBooking() != nil {
			m.booked[next.Id] = next
		}
	})
}

// bookedThrottle returns the throttle of a limit that a task has booked, or nil if settings have since made that void.
func (m *machine) bookedThrottle(d *store.Delivery, limit limitName) *store.Throttle {
	m.meter.Charge(table.StepCost)
	settings, throttle := m.settingsOf[recipientOf(d)], m.throttleByName[name{d.Swarm, limit.throttle}]
	if settings.GetPaused() || !slices.Contains(settings.GetThrottles(), limit.throttle) ||
		limitOf(throttle, d) != limit || exceedsRate(throttle, d.Booking.Units) {
		return nil
	}
	return throttle
}

// overtakes reports whether a task may take the room that another has booked. Within one queue, the queue's order decides.
func overtakes(d, other *store.Delivery) bool {
	return d.Recipient == other.Recipient && d.Priority >= other.Priority
}

// eachBookedAhead visits the bookings that a task must leave room for, until visit returns false.
func (m *machine) eachBookedAhead(d *store.Delivery, limit limitName, visit func(*store.Booking) bool) {
	m.bookings.Ascend(limit, 0, func(item table.Item) bool {
		if d.Booking != nil && item.Rank >= d.Booking.Ticket {
			return false
		}
		other := m.booked[item.ID]
		return overtakes(d, other) || m.bookedThrottle(other, limit) == nil || visit(other.Booking)
	})
}

func (m *machine) isShared(throttle *store.Throttle) bool {
	return len(m.queuesOf[nameOfThrottle(throttle)]) > 1
}

// bookingRank orders the throttles from those in which idle room holds up the most other work. While a task waits for
// one throttle, it keeps no room under any of a lower rank.
func (m *machine) bookingRank(throttle *store.Throttle) int {
	switch {
	case throttle.PerKey:
		return 3
	case !m.isShared(throttle):
		return 2
	case throttle.Rate != 0:
		return 1
	}
	return 0
}

// limitsToBook returns what a ready task should have booked, now that a Take has met it, and the limit that holds it up.
func (m *machine) limitsToBook(d *store.Delivery) (limits []limitName, full limitName) {
	var blocker *store.Throttle
	cost := m.costOfTask(d)
	for _, throttle := range m.throttlesOf(recipientOf(d)) {
		outranks := blocker == nil || m.bookingRank(throttle) > m.bookingRank(blocker)
		if outranks && !exceedsRate(throttle, cost) && m.roomUnder(throttle, d, cost) == 0 {
			blocker = throttle
		}
	}
	if blocker == nil {
		return bookedLimits(d), limitName{}
	}
	limits = slices.DeleteFunc(bookedLimits(d), func(limit limitName) bool {
		throttle := m.bookedThrottle(d, limit)
		return throttle == nil || m.bookingRank(throttle) < m.bookingRank(blocker)
	})
	full = limitOf(blocker, d)
	// Nothing can pass over a task that needs the least room there is, under a throttle that only its queue uses.
	contended := m.isShared(blocker) || blocker.Rate != 0 && cost > 1
	if contended && !slices.Contains(limits, full) && m.bookings.Count(full) < maxBookings {
		limits = append(limits, full)
	}
	return limits, full
}

// needsBooking reports whether a Take that met this task would change its booking. The task may be nil.
func (m *machine) needsBooking(d *store.Delivery) bool {
	if d == nil {
		return false
	}
	limits, _ := m.limitsToBook(d)
	return !slices.Equal(limits, bookedLimits(d))
}

// book books room for a ready task that a Take could not start. The task may be nil.
func (t *tx) book(d *store.Delivery) {
	if d == nil {
		return
	}
	limits, full := t.limitsToBook(d)
	if !slices.Equal(limits, bookedLimits(d)) {
		t.setBooking(d, limits)
		for _, throttle := range t.throttlesOf(recipientOf(d)) {
			t.noteRoomChange(throttle)
		}
	}
	t.startGrace(full)
}

// setBooking gives a task a booking of these limits, or none. A task keeps its ticket for as long as it has a booking.
func (t *tx) setBooking(d *store.Delivery, limits []limitName) {
	next := copyDelivery(d)
	next.Booking = nil
	if len(limits) > 0 {
		next.Booking = &store.Booking{Ticket: d.Booking.GetTicket(), Units: t.costOfTask(d)}
		if d.Booking == nil {
			next.Booking.Ticket = t.nextSerial()
		}
	}
	for _, limit := range limits {
		next.Booking.Limits = append(next.Booking.Limits, &store.BookedLimit{Throttle: limit.throttle, Key: limit.key})
	}
	t.putDelivery(next)
}

// releaseBooked opens the limits that a task had booked before a change, and has no longer.
func (t *tx) releaseBooked(old, next *store.Delivery) {
	for _, limit := range bookedLimits(old) {
		throttle := t.throttleByName[name{t.swarm, limit.throttle}]
		if throttle != nil && !slices.Contains(bookedLimits(next), limit) {
			t.openThrottle(throttle, limit.key)
		}
	}
}

// dropOvertaken ends the bookings that a task has passed over by starting. Their queue has had its turn.
func (t *tx) dropOvertaken(d *store.Delivery) {
	for _, throttle := range t.throttlesOf(recipientOf(d)) {
		for _, id := range t.bookings.IDs(limitOf(throttle, d)) {
			if other := t.booked[id]; overtakes(d, other) {
				t.setBooking(other, nil)
			}
		}
	}
}

// startGrace sets the time at which a limit's oldest booking lapses, once it has all the room that it has booked.
func (t *tx) startGrace(limit limitName) {
	d := t.booked[t.bookings.First(limit).ID]
	if d == nil || d.Booking.EndsNs != 0 {
		return
	}
	for _, booked := range bookedLimits(d) {
		if throttle := t.bookedThrottle(d, booked); throttle != nil && t.roomUnder(throttle, d, d.Booking.Units) == 0 {
			return
		}
	}
	next := copyDelivery(d)
	next.Booking = &store.Booking{
		Ticket: d.Booking.Ticket, Units: d.Booking.Units, Limits: d.Booking.Limits, EndsNs: t.root.ClockNs + int64(bookingGrace),
	}
	t.deliveries.Put(next)
}

func (m *machine) bookingDue() (*store.Delivery, int64) {
	first := m.bookingEnds.First(noOwner{})
	return m.booked[first.ID], int64(first.Rank)
}

func (m *machine) lapseBooking(d *store.Delivery, _ int) int {
	t := m.beginAsCluster(d.Swarm)
	defer t.commitChanges()
	t.setBooking(d, nil)
	return 1
}
