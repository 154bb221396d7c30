package fsm

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// The states up to accepted are in order. Any later one ends the attempt.
const (
	statePending      = api.DeliveryState_DELIVERY_STATE_PENDING
	stateDelivered    = api.DeliveryState_DELIVERY_STATE_DELIVERED
	stateRead         = api.DeliveryState_DELIVERY_STATE_READ
	stateAcknowledged = api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED
	stateAccepted     = api.DeliveryState_DELIVERY_STATE_ACCEPTED
	stateCompleted    = api.DeliveryState_DELIVERY_STATE_COMPLETED
	stateFailed       = api.DeliveryState_DELIVERY_STATE_FAILED
	stateDead         = api.DeliveryState_DELIVERY_STATE_DEAD
	stateCancelled    = api.DeliveryState_DELIVERY_STATE_CANCELLED
)

// stampOf returns a state's place among a delivery's stamps. The ends share the last.
func stampOf(state api.DeliveryState) int {
	return int(min(state, stateCompleted) - statePending)
}

func stateName(state api.DeliveryState) string {
	return fold(strings.TrimPrefix(state.String(), "DELIVERY_STATE_"))
}

func recipientOf(d *store.Delivery) name {
	return name{d.Swarm, d.Recipient}
}

func lastDelivery(message *store.Message) uint64 {
	return message.Id + uint64(message.Deliveries)
}

// isReady reports whether the delivery is work that can be taken.
func isReady(d *store.Delivery) bool {
	return d.Work && d.State < stateAccepted
}

// isFinished reports whether nobody need look at the delivery again. Dead work still needs someone.
func isFinished(d *store.Delivery) bool {
	if !d.Work {
		return d.State >= stateAcknowledged
	}
	return d.State > stateAccepted && d.State != stateDead
}

// advance moves a delivery to a later state of its attempt.
func (t *tx) advance(d *store.Delivery, state api.DeliveryState, cause string) *store.Delivery {
	next := proto.CloneOf(d)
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

// offer starts a new attempt on a copy, at the end of its recipient's inbox.
func (t *tx) offer(d *store.Delivery, cause string) {
	inbox := t.inboxes.get(t.agentByName[recipientOf(d)].Id)
	t.inboxes.put(&store.Inbox{Id: inbox.Id, Last: inbox.Last + 1, Cursor: inbox.Cursor})
	d.Sequence, d.Attempt = inbox.Last+1, d.Attempt+1
	d.Fence, d.LeaseId, d.Implied = 0, 0, 0
	t.stamp(d, statePending)
	t.save(d, cause)
	t.wake(Topic{topicAgent, recipientOf(d)})
}

// save stores a changed copy, with its event, and keeps its message's count of unfinished deliveries.
func (t *tx) save(d *store.Delivery, cause string) {
	message := t.messages.get(d.MessageId)
	t.emit(&api.Event{
		Type: api.EventType_EVENT_TYPE_DELIVERY_CHANGED, Agent: d.Recipient, Sender: message.Sender,
		MessageId: message.Id, DeliveryId: d.Id, State: d.State, Attempt: d.Attempt, LeaseId: d.LeaseId, Cause: cause,
	})
	t.deliveries.put(d)
	// A finished delivery never changes again, so this runs once for each.
	if isFinished(d) {
		message = proto.CloneOf(message)
		message.Unfinished--
		message.FinishedNs = t.root.ClockNs
		t.messages.put(message)
	}
}

// ownDelivery finds a delivery that is addressed to the caller.
func (t *tx) ownDelivery(id uint64) (*store.Delivery, *api.Error) {
	d := t.deliveries.get(id)
	if d.GetSwarm() != t.swarm {
		return nil, refuse.With(api.ReasonNotFound,
			"there is no delivery %d; use a delivery's id from your inbox, not its message's id or its sequence", id)
	}
	if d.Recipient != t.actor {
		return nil, refuse.With(api.ReasonNotRecipient,
			"delivery %d is not addressed to %s, and only its recipient may move it; use your own delivery", id, t.actor)
	}
	return d, nil
}

// showDelivery leaves out every text but names, so that the result can be stored as an outcome.
func (t *tx) showDelivery(d *store.Delivery) *api.Delivery {
	shown := &api.Delivery{
		Id: d.Id, MessageId: d.MessageId, Sender: t.messages.get(d.MessageId).Sender, Recipient: d.Recipient,
		Sequence: d.Sequence, State: d.State, Attempt: d.Attempt, Work: d.Work, Fence: d.Fence, LeaseId: d.LeaseId,
	}
	for i, ms := range d.StampsMs {
		state := statePending + api.DeliveryState(i)
		if state > stateAccepted {
			state = d.State
		}
		if ms != 0 {
			shown.Stamps = append(shown.Stamps, &api.Stamp{State: state, Time: showTime(ms), Implied: d.Implied&(1<<i) != 0})
		}
	}
	return shown
}

// addBodies completes deliveries from their messages, if retention has kept them.
func (t *tx) addBodies(deliveries []*api.Delivery) {
	for _, d := range deliveries {
		message := t.messages.get(d.MessageId)
		d.Subject, d.Body = message.GetSubject(), message.GetBody()
		d.ContentType, d.SenderInstance = message.GetContentType(), message.GetSenderInstance()
	}
}

// fullSize is what a delivery adds to a reply once it has its body.
func (t *tx) fullSize(d *store.Delivery) int64 {
	message := t.messages.get(d.MessageId)
	return sizeOf(d.Recipient, message.Sender, message.Subject, message.Body, message.ContentType, message.SenderInstance)
}
