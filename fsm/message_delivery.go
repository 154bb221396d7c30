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
	// stateSuspended is only shown. Such a delivery is stored as pending, with a flag.
	stateSuspended = api.DeliveryState_DELIVERY_STATE_SUSPENDED
)

func shownState(d *store.Delivery) api.DeliveryState {
	if d.Suspended {
		return stateSuspended
	}
	return d.State
}

// stampIndex returns a state's index in a delivery's timestamps. All the end states share the last index, and blocked has none.
func stampIndex(state api.DeliveryState) int {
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

// isBlockedOrDelayed reports whether the delivery is blocked, delayed or suspended.
func isBlockedOrDelayed(d *store.Delivery) bool {
	return d.Since == 0
}

// isReady reports whether the delivery is work that can be taken.
func isReady(d *store.Delivery) bool {
	return d.Work && d.State < stateAccepted && !isBlockedOrDelayed(d)
}

func hasEnded(d *store.Delivery) bool {
	return d.State > stateAccepted || !d.Work && d.State == stateAcknowledged
}

// isFinished reports whether the delivery needs no more attention. Dead work has ended, but is not finished until
// someone requeues or cancels it.
func isFinished(d *store.Delivery) bool {
	return hasEnded(d) && d.State != stateDead
}

// isStuck reports whether a delivery in this state is waiting for something other than its recipient.
func isStuck(state api.DeliveryState) bool {
	return state == stateBlocked || state == stateDead
}

func hasSucceeded(d *store.Delivery) bool {
	return d.State == stateCompleted || !d.Work && d.State == stateAcknowledged
}

// advanceDelivery moves a delivery to a later state of its attempt.
func (t *tx) advanceDelivery(d *store.Delivery, state api.DeliveryState, cause string) *store.Delivery {
	next := copyDelivery(d)
	t.setState(next, state)
	t.saveDelivery(next, cause)
	return next
}

// setState sets the state of a copied delivery, with its timestamp. States that the recipient skipped are marked as implied.
func (t *tx) setState(d *store.Delivery, state api.DeliveryState) {
	d.State = state
	d.StampsMs = d.StampsMs[:min(len(d.StampsMs), stampIndex(state))]
	for skipped := len(d.StampsMs); skipped < stampIndex(state); skipped++ {
		if state <= stateAccepted {
			d.Implied |= 1 << skipped
			d.StampsMs = append(d.StampsMs, t.root.WallMs)
		} else {
			d.StampsMs = append(d.StampsMs, 0)
		}
	}
	d.StampsMs = append(d.StampsMs, t.root.WallMs)
}

// offerAgain starts the next attempt of a copied delivery.
func (t *tx) offerAgain(d *store.Delivery, cause string) {
	d.Attempt++
	clearResult(d)
	d.Fence, d.LeaseId, d.Implied, d.DeadlineNs, d.Note, d.ProgressMs = 0, 0, 0, 0, "", 0
	t.offer(d, cause)
}

// offer makes a copied delivery pending, and saves it. Unless it is delayed, it goes to the end of its inbox or queue.
// It uses exactly one revision.
func (t *tx) offer(d *store.Delivery, cause string) {
	t.setState(d, statePending)
	d.Sequence, d.Since = 0, 0
	switch {
	case d.Suspended:
	case t.isPast(d.ExpiresNs):
		t.setState(d, stateExpired)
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
	t.saveDelivery(d, cause)
}

// endDelivery ends an unfinished delivery other than by Finish, and takes it from its holder if it has one.
func (t *tx) endDelivery(d *store.Delivery, state api.DeliveryState, cause string) *store.Delivery {
	next := copyDelivery(d)
	if d.State == stateAccepted {
		t.closeAttempt(next, ending{cause: cause, imposed: state != stateDeclined})
	}
	clearResult(next)
	next.Result, next.Suspended = cause, false
	t.setState(next, state)
	t.saveDelivery(next, cause)
	t.afterRelease(d.LeaseId)
	return next
}

// saveDelivery stores a changed copy of a delivery, and emits its event. It uses exactly one revision.
func (t *tx) saveDelivery(d *store.Delivery, cause string) {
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
	used, old := t.usage[t.swarm].state, t.deliveries.Peek(d.Id)
	t.updateA2AStatus(old, d, revision)
	t.putDelivery(d)
	if d.State > stateAccepted && isResultCounted(d) {
		t.resultBytes += max(t.usage[t.swarm].state-used, 0)
	}
	if d.Job != "" {
		t.rules().trackJob(t, jobOf(d))
	}
	t.followChange(old, d)
	t.updateA2ARoot(old, d, revision)
	t.wake(Topic{kind: topicRecord, id: d.Id})
}

// followChange updates what depends on a delivery's state: throttles, waits, children, memos and results. It uses no revision.
func (t *tx) followChange(old, d *store.Delivery) {
	if old.GetState() == stateAccepted && d.State != stateAccepted {
		t.freeSlot(old)
	}
	if old != nil && isReady(old) && !isReady(d) && t.settingsOf[recipientOf(d)] != nil {
		// A rate may have room for the task behind this one.
		t.wake(Topic{kind: topicWork, name: recipientOf(d)})
		t.dropUnusedSettings(t.settingsOf[recipientOf(d)])
	}
	if old.GetSuspended() && !d.Suspended {
		t.removeWaits(d.Id)
	}
	if d.Suspended && d.Job != "" {
		// If the rest of the job is behind dead work, it has now settled.
		t.wake(Topic{kind: topicJob, name: jobOf(d)})
	}
	if len(d.Attachments) == 0 && d.ResultStream == 0 {
		t.releaseResult(old)
	}
	if hasEnded(d) {
		t.queueRelease(d.MessageId)
	}
	switch d.State {
	case stateCancelled:
		t.cancelChildren(d.Id)
	case stateCompleted:
		t.dropMemos(d)
	}
}

func (t *tx) emitDelivery(change api.EventType, message *store.Message, d *store.Delivery, cause string) uint64 {
	e := &api.Event{
		Type: change, Agent: d.Recipient, Queue: queueOf(d.Recipient), Sender: message.Sender,
		MessageId: message.Id, DeliveryId: d.Id, State: shownState(d), Attempt: d.Attempt, LeaseId: d.LeaseId, Cause: cause,
	}
	if e.Queue != "" {
		e.Agent = d.Holder
	}
	return t.emit(e)
}
