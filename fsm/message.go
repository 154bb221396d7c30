package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// eachDelivery visits a message's deliveries from an id on, and reports whether it reached the end.
func (t *tx) eachDelivery(message *store.Message, from uint64, visit func(*store.Delivery) bool) bool {
	for id := max(from, message.Id+1); id <= lastDelivery(message); id++ {
		if !visit(t.deliveries.get(id)) {
			return false
		}
	}
	return true
}

// sees reports whether the caller sent the message, got it, or reviews someone who did.
func (t *tx) sees(message *store.Message) bool {
	return message.GetSwarm() == t.swarm && (t.oversees(message.Sender) ||
		!t.eachDelivery(message, 0, func(d *store.Delivery) bool { return !t.oversees(d.Recipient) }))
}

func (t *tx) getMessage(req *api.GetMessageRequest) (*api.GetMessageResponse, *api.Error) {
	from, err := parsePosition(req.PageToken)
	if err != nil {
		return nil, err
	}
	message := t.messages.get(req.MessageId)
	if !t.sees(message) {
		return nil, refuse.With(api.ReasonNotFound,
			"there is no message %d that %s may see; use a message's id, not a delivery's", req.MessageId, t.actor)
	}
	response := &api.GetMessageResponse{Message: &api.Message{
		Id: message.Id, Sender: message.Sender, SenderInstance: message.SenderInstance, To: message.To,
		Subject: message.Subject, Body: message.Body, ContentType: message.ContentType,
		Work: message.Work, MaxAttempts: message.MaxAttempts, CreateTime: showTime(message.CreatedMs),
	}}
	page := t.page(req.Limit)
	t.eachDelivery(message, from, func(d *store.Delivery) bool {
		shown := t.showDelivery(d)
		shown.Result, shown.History = d.Result, showHistory(d)
		size := proto.Size(shown)
		if len(response.Deliveries) == 0 {
			size += proto.Size(response.Message)
		}
		if !page.take(position(d.Id), int64(size)) {
			return false
		}
		response.Deliveries = append(response.Deliveries, shown)
		return true
	})
	response.NextPageToken = page.next
	return response, nil
}

func showHistory(d *store.Delivery) (history []*api.Attempt) {
	for _, a := range d.History {
		history = append(history, &api.Attempt{
			Number: a.Number, Agent: a.Agent, Instance: a.Instance, Fence: a.Fence,
			StartTime: showTime(a.StartedMs), EndTime: showTime(a.EndedMs), Cause: a.Cause,
		})
	}
	return history
}

func (t *tx) listDeliveries(req *api.ListDeliveriesRequest) (*api.ListDeliveriesResponse, *api.Error) {
	from, err := parsePosition(req.PageToken)
	if err != nil {
		return nil, err
	}
	owner, err := t.listedAgent(req)
	if err != nil {
		return nil, err
	}
	response, page := &api.ListDeliveriesResponse{}, t.page(req.Limit)
	visit := func(d *store.Delivery, rank uint64) bool {
		if !req.All && isFinished(d) {
			return page.skip(position(rank))
		}
		shown := t.showDelivery(d)
		shown.Subject = t.messages.get(d.MessageId).Subject
		if !page.take(position(rank), sizeOf(shown.Sender, shown.Recipient, shown.Subject)) {
			return false
		}
		response.Deliveries = append(response.Deliveries, shown)
		return true
	}
	received := func(r ranked) bool { return visit(t.deliveries.get(r.id), r.rank) }
	switch {
	case req.Sent:
		t.sent.ascend(owner, from, func(r ranked) bool {
			return t.eachDelivery(t.messages.get(r.id), from, func(d *store.Delivery) bool { return visit(d, d.Id) })
		})
	case req.All:
		t.inbox.ascend(owner, from, received)
	default:
		t.unfinished.ascend(owner, from, received)
	}
	response.NextPageToken = page.next
	return response, nil
}

func (t *tx) listedAgent(req *api.ListDeliveriesRequest) (name, *api.Error) {
	if req.Agent == "" {
		if t.agent == nil && !req.Sent {
			return name{}, refuse.Invalid("an operator has no inbox; name an agent")
		}
		return t.self(), nil
	}
	agent, err := t.findAgent(req.Agent)
	if err != nil {
		return name{}, err
	}
	if agent.Name != t.actor {
		err = t.require(actionReview, typeAgent, agent.Name)
	}
	return name{t.swarm, agent.Name}, err
}
