package readiness

import (
	"maps"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

const (
	statePending      = api.DeliveryState_DELIVERY_STATE_PENDING
	stateDelivered    = api.DeliveryState_DELIVERY_STATE_DELIVERED
	stateRead         = api.DeliveryState_DELIVERY_STATE_READ
	stateAcknowledged = api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED
	stateAccepted     = api.DeliveryState_DELIVERY_STATE_ACCEPTED
	stateCompleted    = api.DeliveryState_DELIVERY_STATE_COMPLETED
)

func (c caller) send(work bool, to ...string) *api.SendResponse {
	return must[api.SendResponse](c, &api.SendRequest{To: to, Body: "check", Work: work})
}

func (c caller) fetch() *api.FetchResponse {
	return must[api.FetchResponse](c, &api.FetchRequest{})
}

// statesOf returns each recipient's state, as the sender sees it.
func (c caller) statesOf(message uint64) map[string]api.DeliveryState {
	states := map[string]api.DeliveryState{}
	for _, d := range must[api.GetMessageResponse](c, &api.GetMessageRequest{MessageId: message}).Deliveries {
		states[d.Recipient] = d.State
	}
	return states
}

func oneDeliveryEach(t *trial) {
	team := t.prefix + "team"
	ann, bob, cy := t.agent("ann", team), t.agent("bob", team), t.agent("cy", team)
	sent := ann.send(false, "group:"+team, bob.name)
	reached := slices.Sorted(maps.Keys(ann.statesOf(sent.MessageId)))
	t.expect(len(sent.Deliveries) == 2 && slices.Equal(reached, []string{bob.name, cy.name}),
		"message %d, to a group and again to one member, made one delivery each for %s and %s", sent.MessageId, bob.name, cy.name)
	refused(ann, &api.SendRequest{To: []string{bob.name, t.prefix + "nobody"}}, api.ReasonUnknownRecipient, "a send with one unknown recipient")
	bobs, cys := bob.fetch().Deliveries, cy.fetch().Deliveries
	t.expect(len(bobs) == 1 && len(cys) == 1 && bobs[0].Id != cys[0].Id,
		"each fetched only a delivery of its own, %d and %d", first(bobs).GetId(), first(cys).GetId())
}

func statesAreDistinct(t *trial) {
	ann, bob, cy := t.agent("ann"), t.agent("bob"), t.agent("cy")
	message := ann.send(true, bob.name, cy.name).MessageId
	reached := func(step string, state api.DeliveryState) {
		states := ann.statesOf(message)
		t.expect(states[bob.name] == state && states[cy.name] == statePending,
			"after %s, one delivery of message %d was %s and the other pending", step, message, output.Enum(state))
	}
	id := first(bob.fetch().Deliveries).GetId()
	reached("Fetch", stateDelivered)
	for _, state := range []api.DeliveryState{stateRead, stateAcknowledged} {
		must[api.MarkResponse](bob, &api.MarkRequest{DeliveryIds: []uint64{id}, State: state})
		reached("Mark", state)
	}
	fence := first(must[api.TakeResponse](bob, &api.TakeRequest{DeliveryId: id}).Deliveries).GetFence()
	reached("Take", stateAccepted)
	must[api.FinishResponse](bob, &api.FinishRequest{DeliveryId: id, Fence: fence, Outcome: api.Outcome_OUTCOME_COMPLETED})
	reached("Finish", stateCompleted)
	refused(bob, &api.FinishRequest{DeliveryId: id, Fence: fence, Outcome: api.Outcome_OUTCOME_FAILED},
		api.ReasonAlreadyFinished, "a second, different Finish")
}

func cursorsAreOwn(t *trial) {
	ann, bob, cy := t.agent("ann"), t.agent("bob"), t.agent("cy")
	ann.send(false, bob.name, cy.name)
	mark := &api.MarkRequest{DeliveryIds: []uint64{first(bob.fetch().Deliveries).GetId()}, State: stateAcknowledged, AdvanceCursor: true}
	t.expect(bob.fetch().Cursor == 0, "fetching left the cursor at 0")
	refused(cy, mark, api.ReasonNotRecipient, "acknowledging for another agent")
	refused(t.operator(), mark, api.ReasonForbidden, "acknowledging as the operator")
	refused(bob, &api.AdvanceCursorRequest{Sequence: 2}, api.ReasonInvalid, "a cursor past the inbox's end")
	moved, other := must[api.MarkResponse](bob, mark).Cursor, cy.fetch()
	t.expect(moved == 1 && other.Cursor == 0 && len(other.Deliveries) == 1, "%s moved its cursor to 1, and that of %s stayed at 0",
		bob.name, cy.name)
}

func retriesReplay(t *trial) {
	ann, bob := t.agent("ann"), t.agent("bob")
	send := &api.SendRequest{Meta: &api.Meta{IdempotencyKey: "once"}, To: []string{bob.name}, Body: "check"}
	sent, again := must[api.SendResponse](ann, send), must[api.SendResponse](ann, send)
	t.expect(!sent.Header.GetReplayed() && again.Header.GetReplayed() && again.MessageId == sent.MessageId,
		"a send that was repeated under its key replayed message %d", sent.MessageId)
	t.expect(len(bob.fetch().Deliveries) == 1, "its recipient got one delivery")
	receipt := must[api.GetReceiptResponse](ann, &api.GetReceiptRequest{IdempotencyKey: "once"})
	t.expect(receipt.Operation == "Send", "the key has a receipt")
	send.Body = "other"
	refused(ann, send, api.ReasonKeyReused, "the same key with other content")
}
