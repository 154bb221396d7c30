package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

func fetchDefaults(req *api.FetchRequest) {
	req.Limit = min(cmp.Or(req.Limit, defaultPage), maxPage)
}

func (t *tx) ownInbox() *store.Inbox {
	return t.inboxes.Get(t.agent.Id)
}

// eachAfter visits the caller's deliveries after a sequence, in order.
func (t *tx) eachAfter(sequence uint64, visit func(*store.Delivery) bool) {
	t.inbox.Ascend(t.self(), sequence+1, func(r table.Item) bool { return visit(t.deliveries.Get(r.ID)) })
}

func (t *tx) fetch(req *api.FetchRequest) (*api.FetchResponse, *api.Error) {
	inbox := t.ownInbox()
	after := inbox.Cursor
	if req.AfterSequence != nil {
		after = req.GetAfterSequence()
	}
	if after > inbox.Last {
		return nil, refuse.Invalid("afterSequence is %d, and the inbox ends at %d; use a delivery's sequence, not its id",
			after, inbox.Last)
	}
	var found []*store.Delivery
	t.eachAfter(after, func(d *store.Delivery) bool {
		if !t.fits(t.fullSize(d)) {
			return false
		}
		found = append(found, d)
		return len(found) < int(req.Limit)
	})
	if len(found) == 0 {
		t.wait(Topic{kind: topicInbox, name: t.self()})
	}
	response := &api.FetchResponse{Cursor: inbox.Cursor}
	for _, d := range found {
		d = t.applyCancellation(t.deliveries.Get(d.Id))
		t.chargeInputsAndMemos(d)
		if d.State == statePending {
			d = t.advanceDelivery(d, stateDelivered, "")
		}
		response.Deliveries = append(response.Deliveries, t.showDelivery(d))
	}
	return response, nil
}

func (t *tx) completeFetch(response *api.FetchResponse) *api.Error {
	t.addBodies(response.Deliveries)
	return nil
}

func (t *tx) mark(req *api.MarkRequest) (*api.MarkResponse, *api.Error) {
	switch {
	case req.State != stateRead && req.State != stateAcknowledged:
		return nil, refuse.Invalid("state must be DELIVERY_STATE_READ or DELIVERY_STATE_ACKNOWLEDGED; " +
			"Fetch, Take and Finish set the others")
	case len(req.DeliveryIds) == 0 && !req.AdvanceCursor:
		return nil, refuse.Invalid("deliveryIds is empty")
	case len(req.DeliveryIds) > maxPage:
		return nil, refuse.With(api.ReasonTooLarge, "Mark takes at most %d deliveries; split it", maxPage)
	}
	response := &api.MarkResponse{}
	for _, id := range req.DeliveryIds {
		d, err := t.ownDelivery(id)
		if err != nil {
			return nil, err
		}
		if isBlockedOrDelayed(d) {
			return nil, refuse.Invalid("delivery %d is blocked or delayed, and not in the inbox yet; mark it once it is", id)
		}
		if d.State < req.State {
			d = t.advanceDelivery(d, req.State, "")
		}
		response.Deliveries = append(response.Deliveries, t.showDelivery(d))
	}
	if req.AdvanceCursor {
		t.moveCursor(t.stopBefore(t.ownInbox().Last, t.unacknowledged))
	}
	t.propagateNow()
	response.Cursor = t.ownInbox().Cursor
	return response, nil
}

// stopBefore returns how far towards goal the cursor can go without passing any delivery in an index.
func (t *tx) stopBefore(goal uint64, deliveries *table.Index[name]) uint64 {
	if first := deliveries.AtOrAfter(t.self(), t.ownInbox().Cursor+1); first.ID != 0 {
		return min(goal, first.Rank-1)
	}
	return goal
}

func (t *tx) advanceCursor(req *api.AdvanceCursorRequest) (*api.AdvanceCursorResponse, *api.Error) {
	inbox := t.ownInbox()
	switch {
	case req.Sequence < inbox.Cursor:
		return nil, refuse.Invalid("the cursor is at %d and only moves forward; to read from %d, Fetch with afterSequence",
			inbox.Cursor, req.Sequence)
	case req.Sequence > inbox.Last:
		return nil, refuse.Invalid("the inbox ends at %d, before %d; use a delivery's sequence, not its id",
			inbox.Last, req.Sequence)
	}
	if stop := t.stopBefore(req.Sequence, t.unfetched); stop < req.Sequence {
		return nil, refuse.Invalid("the delivery at sequence %d is still pending; fetch it before you move past it", stop+1)
	}
	t.moveCursor(req.Sequence)
	return &api.AdvanceCursorResponse{Cursor: req.Sequence}, nil
}

func (t *tx) moveCursor(sequence uint64) {
	if inbox := t.ownInbox(); sequence > inbox.Cursor {
		t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_CURSOR_ADVANCED, Agent: t.actor})
		t.inboxes.Put(&store.Inbox{Id: inbox.Id, Last: inbox.Last, Cursor: sequence})
	}
}
