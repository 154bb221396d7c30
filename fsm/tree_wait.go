package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A suspended delivery, or a message whose policy is AFTER_POLICY_ENDED, has a Wait record for each message that has
// yet to end. When a message ends, its verdict releases those records, a bounded number in each entry.

// maxForwardSearch bounds the first search for a cycle, beyond the messages that are waited for.
const maxForwardSearch = 2000

// hasMessageEnded reports whether all of a message's deliveries have ended. One that has been dropped has.
func (m *machine) hasMessageEnded(message *store.Message) bool {
	return message == nil || int(message.Unfinished) == m.deadOf[message.Id]
}

func (t *tx) checkSuspension(req *api.FinishRequest) *api.Error {
	waits := len(req.WaitFor) > 0 || req.WaitTimeout != nil
	switch suspends := req.Outcome == api.Outcome_OUTCOME_SUSPENDED; {
	case waits && !suspends:
		return refuse.Invalid("waitFor and waitTimeout go only with OUTCOME_SUSPENDED")
	case suspends && !waits:
		return refuse.Invalid("a suspension with neither waitFor nor waitTimeout would never end; give one of them")
	case suspends && req.RetryAfter != nil:
		return refuse.Invalid("retryAfter does not go with OUTCOME_SUSPENDED; use waitTimeout")
	case len(req.WaitFor) > wire.MaxAfter:
		return refuse.With(api.ReasonTooLarge, "a task waits for at most %d messages at a time; wait for the rest afterwards",
			wire.MaxAfter)
	}
	return checkDuration("waitTimeout", req.WaitTimeout)
}

// suspend ends an attempt at no cost, and keeps the task from being offered until its wait is over.
func (t *tx) suspend(d *store.Delivery, req *api.FinishRequest) (*store.Delivery, *api.Error) {
	next := copyDelivery(d)
	next.Inputs = slices.Compact(slices.Sorted(slices.Values(req.WaitFor)))
	next.WakesAlone = req.WaitTimeout != nil
	var awaited []uint64
	for _, id := range next.Inputs {
		message, err := t.findMessage(id)
		if err != nil {
			return nil, err
		}
		if !t.hasMessageEnded(message) {
			awaited = append(awaited, id)
			next.WakesAlone = next.WakesAlone || isOutsideJob(message, d)
		}
	}
	if req.WaitTimeout == nil && t.wouldDeadlock(d.MessageId, awaited) {
		return nil, refuse.Invalid("this wait could never end: it is for message %d itself, or for work that waits for that; "+
			"leave that out, or give a waitTimeout", d.MessageId)
	}
	next.AvailableNs = t.calendarAfter(req.WaitTimeout)
	next.Suspended = (len(awaited) > 0 || len(req.WaitFor) == 0) && !t.isPast(next.AvailableNs)
	if next.Suspended {
		t.addWaits(d.Id, awaited)
		t.markQuestions(d, awaited)
	} else {
		next.AvailableNs = 0
	}
	// The task has been taken up, so it can no longer expire. Its holder survived it, so it is no longer a suspect.
	next.ExpiresNs, next.MaxConcurrency = 0, 0
	const cause = "it was suspended"
	t.closeAttempt(next, ending{cause: cause, outcome: req.Outcome, result: req.Result})
	t.offerAgain(next, cause)
	return next, nil
}

// isOutsideJob reports whether a message, which may have been dropped, is not in a delivery's job.
func isOutsideJob(message *store.Message, d *store.Delivery) bool {
	return message.GetJob() == "" || jobOfMessage(message) != jobOf(d)
}

// updateWakesAlone runs when one of several waits has ended. If the rest are all within the waiter's job, that may have settled.
func (t *tx) updateWakesAlone(waiter uint64, ended *store.Message) {
	if ended.GetParent() == waiter {
		return
	}
	d := t.deliveries.Get(waiter)
	if !waitsForEver(d) || !d.WakesAlone || !isOutsideJob(ended, d) {
		return
	}
	outside := false
	t.awaitedBy.Ascend(waiter, 0, func(awaited table.Item) bool {
		outside = isOutsideJob(t.messages.Get(awaited.ID), d)
		return !outside
	})
	if !outside {
		d = copyDelivery(d)
		d.WakesAlone = false
		t.deliveries.Put(d)
		t.wake(Topic{kind: topicJob, name: jobOf(d)})
	}
}

func (t *tx) resume(d *store.Delivery, cause string) *store.Delivery {
	next := copyDelivery(d)
	next.Suspended, next.AvailableNs = false, 0
	t.offer(next, cause)
	return next
}

func (t *tx) addWaits(waiter uint64, awaited []uint64) {
	for _, id := range awaited {
		t.waits.Put(&store.Wait{Awaited: id, Waiter: waiter, Swarm: t.swarm})
	}
}

func (t *tx) removeWaits(waiter uint64) {
	for t.awaitedBy.Count(waiter) > 0 {
		t.waits.Remove(&store.Wait{Awaited: t.awaitedBy.First(waiter).ID, Waiter: waiter})
	}
}

// queueRelease makes sure that a message which has ended has a verdict, if anything waits for it.
func (t *tx) queueRelease(id uint64) {
	if t.waitersFor.Count(id) > 0 && t.hasMessageEnded(t.messages.Get(id)) && t.verdicts.Get(id) == nil {
		t.verdicts.Put(&store.Verdict{MessageId: id, Swarm: t.swarm, WaitsOnly: true})
	}
}

// releaseWaiter removes one Wait for a message that has ended, and offers the waiter if that was its last.
func (t *tx) releaseWaiter(awaited uint64) (steps int) {
	const cause = "what it waited for has ended"
	waiter := t.waitersFor.First(awaited).ID
	t.waits.Remove(&store.Wait{Awaited: awaited, Waiter: waiter})
	if t.awaitedBy.Count(waiter) > 0 {
		t.updateWakesAlone(waiter, t.messages.Get(awaited))
		return 0
	}
	if message := t.messages.Get(waiter); message != nil {
		return t.unblock(message, func(d *store.Delivery) { t.offer(copyDelivery(d), cause) })
	}
	if d := t.applyCancellation(t.deliveries.Get(waiter)); d.Suspended {
		t.resume(d, cause)
	}
	return 1
}

// wouldDeadlock reports whether a message is among those awaited, or any of them waits for it, directly or not.
// A task usually waits for new children, so it first searches forwards. If they have large trees below them, it
// searches backwards instead.
func (t *tx) wouldDeadlock(message uint64, awaited []uint64) bool {
	found, complete := reaches(awaited, []uint64{message}, len(awaited)+maxForwardSearch, t.messagesAwaitedBy)
	if !complete {
		found, _ = reaches([]uint64{message}, awaited, table.NoLimit, t.messagesAwaiting)
	}
	return found
}

// wouldCloseCycle is wouldDeadlock for a message that is being requeued, where no budget can end a long search. Nothing
// waits for such a message unless another of its deliveries is unfinished, or its verdict has yet to propagate.
func (t *tx) wouldCloseCycle(message uint64, awaited []uint64) bool {
	if t.waits.Len() == 0 || t.waitersFor.Count(message) == 0 && t.firstEdge(message) == nil {
		return false
	}
	found, _ := reaches(awaited, []uint64{message}, len(awaited)+maxForwardSearch, t.messagesAwaitedBy)
	return found
}

// reaches searches a graph for any of the sorted targets. It gives up once it has found more than limit nodes.
func reaches(from, targets []uint64, limit int, neighbours func(uint64) []uint64) (found, complete bool) {
	seen := map[uint64]bool{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if _, isTarget := slices.BinarySearch(targets, id); isTarget {
			return true, true
		}
		if len(seen)+len(queue) > limit {
			return false, false
		}
		if !seen[id] {
			seen[id] = true
			queue = append(queue, neighbours(id)...)
		}
	}
	return false, true
}

// waitsForEver reports whether only the end of other messages can resume a delivery.
func waitsForEver(d *store.Delivery) bool {
	return d.GetSuspended() && d.AvailableNs == 0
}

// messagesAwaitedBy returns the messages that must end before this one can.
func (t *tx) messagesAwaitedBy(id uint64) []uint64 {
	awaited := t.blockersOf(id)
	// A prerequisite can be dropped before its verdict has propagated.
	for _, waiter := range t.waitersAmong(t.messages.Get(id)) {
		if waitsForEver(t.deliveries.Get(waiter)) {
			awaited = append(awaited, t.awaitedBy.IDs(waiter)...)
		}
	}
	return awaited
}

// waitersAmong returns those of a message's deliveries that have Wait records. The message may be nil.
func (t *tx) waitersAmong(message *store.Message) (waiters []uint64) {
	t.meter.Charge(table.StepCost * int(message.GetDeliveries()))
	for i := range uint64(message.GetDeliveries()) {
		if id := message.Id + 1 + i; t.awaitedBy.Count(id) > 0 {
			waiters = append(waiters, id)
		}
	}
	return waiters
}

// messagesAwaiting returns the messages that cannot end before this one has.
func (t *tx) messagesAwaiting(id uint64) (waiting []uint64) {
	t.edges.Ascend(pairKey(id, 0), func(edge *store.Edge) bool {
		if edge.Prerequisite == id {
			waiting = append(waiting, edge.Dependant)
		}
		return edge.Prerequisite == id
	})
	for _, waiter := range t.waitersFor.IDs(id) {
		if d := t.deliveries.Get(waiter); d == nil {
			waiting = append(waiting, waiter)
		} else if waitsForEver(d) {
			waiting = append(waiting, d.MessageId)
		}
	}
	return waiting
}

// blockersOf returns the prerequisites that a message still waits for, under either policy.
func (m *machine) blockersOf(id uint64) []uint64 {
	return append(m.blockers.IDs(id), m.awaitedBy.IDs(id)...)
}

func (m *machine) isBlocked(id uint64) bool {
	return m.blockers.Count(id)+m.awaitedBy.Count(id) > 0
}
