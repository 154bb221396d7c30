package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// The states up to accepted are in order. Any later one ends the attempt.
const (
	stateBlocked      = api.DeliveryState_DELIVERY_STATE_BLOCKED
	statePending      = api.DeliveryState_DELIVERY_STATE_PENDING
	stateDelivered    = api.DeliveryState_DELIVERY_STATE_DELIVERED
	stateRead         = api.DeliveryState_DELIVERY_STATE_READ
	stateAcknowledged = api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED
	stateAccepted     = api.DeliveryState_DELIVERY_STATE_ACCEPTED
	stateCompleted    = api.DeliveryState_DELIVERY_STATE_COMPLETED
	stateFailed       = api.DeliveryState_DELIVERY_STATE_FAILED
	stateDead         = api.DeliveryState_DELIVERY_STATE_DEAD
	stateCancelled    = api.DeliveryState_DELIVERY_STATE_CANCELLED
	stateDeclined     = api.DeliveryState_DELIVERY_STATE_DECLINED
	stateExpired      = api.DeliveryState_DELIVERY_STATE_EXPIRED
)

// stampOf returns a state's place among a delivery's stamps. The ends share the last, and blocked has none.
func stampOf(state api.DeliveryState) int {
	return int(min(state, stateCompleted) - statePending)
}

func stateName(state api.DeliveryState) string {
	return wire.Fold(strings.TrimPrefix(state.String(), "DELIVERY_STATE_"))
}

func recipientOf(d *store.Delivery) name {
	return name{d.Swarm, d.Recipient}
}

func holderOf(d *store.Delivery) name {
	return name{d.Swarm, d.Holder}
}

// queueOf returns the bare name of a recipient that is a queue, or else "".
func queueOf(recipient string) string {
	if queue, ok := strings.CutPrefix(recipient, typeQueue); ok {
		return queue
	}
	return ""
}

func lastDelivery(message *store.Message) uint64 {
	return message.Id + uint64(message.Deliveries)
}

// isWithheld reports whether the delivery is blocked or delayed.
func isWithheld(d *store.Delivery) bool {
	return d.Since == 0
}

// isReady reports whether the delivery is work that can be taken.
func isReady(d *store.Delivery) bool {
	return d.Work && d.State < stateAccepted && !isWithheld(d)
}

func hasEnded(d *store.Delivery) bool {
	return d.State > stateAccepted || !d.Work && d.State == stateAcknowledged
}

// isFinished reports whether nobody need look at the delivery again. Dead work still needs someone.
func isFinished(d *store.Delivery) bool {
	return hasEnded(d) && d.State != stateDead
}

// isStuck reports whether no recipient can move a delivery on from a state.
func isStuck(state api.DeliveryState) bool {
	return state == stateBlocked || state == stateDead
}

func hasSucceeded(d *store.Delivery) bool {
	return d.State == stateCompleted || !d.Work && d.State == stateAcknowledged
}

// advance moves a delivery to a later state of its attempt.
func (t *tx) advance(d *store.Delivery, state api.DeliveryState, cause string) *store.Delivery {
	next := copyDelivery(d)
	t.stamp(next, state)
	t.save(next, cause)
	return next
}

// stamp sets the state of a copy. If the recipient moved it, the states that it skipped are implied.
func (t *tx) stamp(d *store.Delivery, state api.DeliveryState) {
	d.State = state
	d.StampsMs = d.StampsMs[:min(len(d.StampsMs), stampOf(state))]
	for skipped := len(d.StampsMs); skipped < stampOf(state); skipped++ {
		if state <= stateAccepted {
			d.Implied |= 1 << skipped
			d.StampsMs = append(d.StampsMs, t.root.WallMs)
		} else {
			d.StampsMs = append(d.StampsMs, 0)
		}
	}
	d.StampsMs = append(d.StampsMs, t.root.WallMs)
}

// offerAgain starts the next attempt on a copy.
func (t *tx) offerAgain(d *store.Delivery, cause string) {
	d.Attempt++
	d.Fence, d.LeaseId, d.Implied, d.DeadlineNs, d.Note, d.ProgressMs, d.Result = 0, 0, 0, 0, "", 0, ""
	t.offer(d, cause)
}

// offer makes a copy pending. Unless it has a delay to wait out, it goes to the
// end of its inbox or queue. It takes exactly one revision.
func (t *tx) offer(d *store.Delivery, cause string) {
	t.stamp(d, statePending)
	d.Sequence, d.Since = 0, 0
	switch {
	case t.isPast(d.ExpiresNs):
		t.stamp(d, stateExpired)
		d.Result, cause = causeExpired, causeExpired
	case d.AvailableNs <= t.now():
		d.AvailableNs, d.Since = 0, t.nextRevision()
		if agent := t.agentByName[recipientOf(d)]; agent != nil {
			inbox := t.inboxes.Get(agent.Id)
			d.Sequence = inbox.Last + 1
			t.inboxes.Put(&store.Inbox{Id: inbox.Id, Last: d.Sequence, Cursor: inbox.Cursor})
			t.wake(Topic{kind: topicInbox, name: recipientOf(d)})
		}
		if d.Work {
			t.wake(Topic{kind: topicWork, name: recipientOf(d)})
		}
	}
	t.save(d, cause)
}

// conclude ends an unfinished delivery from outside, and takes it from its holder if it has one.
func (t *tx) conclude(d *store.Delivery, state api.DeliveryState, cause string) *store.Delivery {
	next := copyDelivery(d)
	if d.State == stateAccepted {
		t.closeAttempt(next, ending{cause: cause, imposed: state != stateDeclined})
	}
	next.Result = cause
	t.stamp(next, state)
	t.save(next, cause)
	t.afterRelease(d.LeaseId)
	return next
}

// save stores a changed copy, with its event. It takes exactly one revision.
func (t *tx) save(d *store.Delivery, cause string) {
	message := t.messages.Get(d.MessageId)
	revision := t.emitDelivery(api.EventType_EVENT_TYPE_DELIVERY_CHANGED, message, d, cause)
	if hasEnded(d) {
		d.Since = revision
		if d.Job != "" {
			t.wake(Topic{kind: topicJob, name: jobOf(d)})
		}
	}
	// A finished delivery is not saved again unless it has been requeued, so this runs once for each end.
	if isFinished(d) {
		d.Checkpoint, d.CheckpointAuthor = "", ""
		t.countFinished(message, hasSucceeded(d))
	}
	used := t.usage[t.swarm].state
	t.deliveries.Put(d)
	if d.State > stateAccepted && isResultCounted(d) {
		t.resultBytes += max(t.usage[t.swarm].state-used, 0)
	}
	if d.Job != "" {
		t.rules().trackJob(t, jobOf(d))
	}
	if isSuspect(d) {
		t.noteSuspect(d)
	}
	t.wake(Topic{kind: topicRecord, id: d.Id})
}

func (t *tx) emitDelivery(change api.EventType, message *store.Message, d *store.Delivery, cause string) uint64 {
	e := &api.Event{
		Type: change, Agent: d.Recipient, Queue: queueOf(d.Recipient), Sender: message.Sender,
		MessageId: message.Id, DeliveryId: d.Id, State: d.State, Attempt: d.Attempt, LeaseId: d.LeaseId, Cause: cause,
	}
	if e.Queue != "" {
		e.Agent = d.Holder
	}
	return t.emit(e)
}
