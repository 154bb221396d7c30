package fsm

import (
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A delivery has up to three times: when its delay ends and when it expires, on the calendar clock, and
// when its attempt runs out, on the cluster clock. 0 means that it has none.

const causeExpired = "it expired before it was taken up"

func checkDuration(field string, duration *durationpb.Duration) *api.Error {
	if duration.AsDuration() > year {
		return refuse.Invalid("%s is longer than a year; shorten it", field)
	}
	return nil
}

// calendarAfter returns the time on the calendar clock after a duration, or 0 if it is nil.
func (t *tx) calendarAfter(duration *durationpb.Duration) int64 {
	if duration == nil {
		return 0
	}
	return t.now() + int64(duration.AsDuration())
}

// dueOf returns the next of a delivery's calendar times that applies in its state.
func dueOf(d *store.Delivery) int64 {
	switch {
	case hasEnded(d), d.State == stateAccepted:
		return 0
	case d.State == statePending && isBlockedOrDelayed(d) && (d.ExpiresNs == 0 || d.AvailableNs < d.ExpiresNs):
		return d.AvailableNs
	}
	return d.ExpiresNs
}

// applyDueTimers applies whatever has fallen due for one delivery, without waiting for the sweep.
func (t *tx) applyDueTimers(d *store.Delivery) *store.Delivery {
	d = t.applyCancellation(d)
	switch {
	case d.State == stateAccepted && t.liveLease(d.LeaseId) == nil:
		return t.endAttempt(d, endingOfLease(t.leases.Get(d.LeaseId), leaseExpiry))
	case d.State == stateAccepted && t.isOverdue(d.DeadlineNs):
		next := t.endAttempt(d, ending{cause: "it ran past its attempt timeout", lost: true, imposed: true, pauseNs: t.backoff(d)})
		t.afterRelease(d.LeaseId)
		return next
	case !t.isPast(dueOf(d)):
		return d
	case t.isPast(d.ExpiresNs):
		return t.endDelivery(d, stateExpired, causeExpired)
	}
	if d.Suspended {
		return t.resume(d, "its wait timed out")
	}
	next := copyDelivery(d)
	t.offer(next, "its delay has passed")
	return next
}

// backoff returns the pause before the next attempt. Call it before the current attempt is counted as spent.
func (t *tx) backoff(d *store.Delivery) int64 {
	message := t.messages.Get(d.MessageId)
	pause := message.BackoffNs
	for spent := d.Spent; spent > 0 && 0 < pause && pause < message.MaxBackoffNs; spent-- {
		pause *= 2
	}
	return min(pause, message.MaxBackoffNs)
}

func (m *machine) deliveryDue() (*store.Delivery, int64) {
	first := m.schedule.First(noOwner{})
	return m.deliveries.Get(first.ID), int64(first.Rank)
}

func (m *machine) timeoutDue() (*store.Delivery, int64) {
	first := m.timeouts.First(noOwner{})
	return m.deliveries.Get(first.ID), int64(first.Rank)
}

func (m *machine) fireDelivery(d *store.Delivery, _ int) int {
	t := m.beginAsCluster(d.Swarm)
	defer t.commitChanges()
	next := t.applyDueTimers(d)
	if d.State == stateAccepted {
		m.expiries.Attempts++
	} else if next.State == stateExpired {
		m.expiries.Deliveries++
	}
	return 1
}
