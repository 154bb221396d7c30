package fsm

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// eachDelivery visits a message's deliveries from an id on, and reports whether it reached the end.
func (t *tx) eachDelivery(message *store.Message, from uint64, visit func(*store.Delivery) bool) bool {
	for id := max(from, message.Id+1); id <= lastDelivery(message); id++ {
		if !visit(t.deliveries.Get(id)) {
			return false
		}
	}
	return true
}

// seesMessage reports whether the caller oversees the message, received it, or reviews someone who did.
func (t *tx) seesMessage(message *store.Message) bool {
	if message.GetSwarm() != t.swarm {
		return false
	}
	own := t.all.AtOrAfter(t.self(), message.Id).ID
	if own != 0 && own <= lastDelivery(message) || t.visible[message.Id] || t.overseesMessage(message) || t.holdsTaskInContext(message) {
		return true
	}
	// The remaining cases need a scan of the deliveries. Its result is cached for the request.
	t.meter.Charge(len(message.To))
	if !t.mayReview() && !slices.ContainsFunc(message.To, func(to string) bool { return queueOf(to) != "" }) {
		return false
	}
	if t.eachDelivery(message, 0, func(d *store.Delivery) bool { return !t.receives(d) && !t.reviews(d) }) {
		return false
	}
	if t.visible == nil {
		t.visible = map[uint64]bool{}
	}
	t.visible[message.Id] = true
	return true
}

// receives reports whether a delivery is addressed to the caller, or the caller has ever held it.
func (t *tx) receives(d *store.Delivery) bool {
	return d.Recipient == t.actor || d.Holder == t.actor ||
		slices.ContainsFunc(d.History, func(a *store.Attempt) bool { return a.Agent == t.actor })
}

// reviews reports whether the caller reviews a delivery's recipient.
func (t *tx) reviews(d *store.Delivery) bool {
	if queue := queueOf(d.Recipient); queue != "" {
		return t.may(actionReview, typeQueue, queue) || d.Holder != "" && t.may(actionReview, typeAgent, d.Holder)
	}
	return t.may(actionReview, typeAgent, d.Recipient)
}

func (t *tx) findMessage(id uint64) (*store.Message, *api.Error) {
	if message := t.messages.Get(id); t.seesMessage(message) {
		return message, nil
	}
	return nil, refuse.With(api.ReasonNotFound,
		"there is no message %d that %s may see, or it has been dropped; use a message's id, not a delivery's", id, t.actor)
}

// findDelivery is only for commands, since it applies any pending cancellation to the delivery.
func (t *tx) findDelivery(id uint64) (*store.Delivery, *api.Error) {
	if d := t.deliveries.Get(id); d.GetSwarm() == t.swarm {
		return t.applyCancellation(d), nil
	}
	return nil, refuse.With(api.ReasonNotFound,
		"there is no delivery %d; use a delivery's id, not its message's id or its sequence", id)
}

// ownDelivery finds a delivery that is addressed to the caller by name.
func (t *tx) ownDelivery(id uint64) (*store.Delivery, *api.Error) {
	d, err := t.findDelivery(id)
	if err == nil && d.Recipient != t.actor {
		return nil, t.notRecipient(d)
	}
	return d, err
}

func (t *tx) notRecipient(d *store.Delivery) *api.Error {
	if queueOf(d.Recipient) != "" {
		return refuse.With(api.ReasonNotRecipient,
			"delivery %d is in a queue, where it only moves under a fence; take it, then finish it or hand it back", d.Id)
	}
	return refuse.With(api.ReasonNotRecipient,
		"delivery %d is not addressed to %s, and only its recipient may move it; use your own delivery", d.Id, t.actor)
}

func (t *tx) getMessage(req *api.GetMessageRequest) (*api.GetMessageResponse, *api.Error) {
	from, err := parseID(req.PageToken)
	if err != nil {
		return nil, err
	}
	message, err := t.findMessage(req.MessageId)
	if err != nil {
		return nil, err
	}
	response, page := &api.GetMessageResponse{Message: t.showMessage(message)}, t.page(req.Limit)
	t.eachDelivery(message, from, func(d *store.Delivery) bool {
		shown := t.showInFull(d)
		size := proto.Size(shown)
		if len(response.Deliveries) == 0 {
			size += proto.Size(response.Message)
		}
		if !page.reserve(formatID(d.Id), int64(size)) {
			return false
		}
		response.Deliveries = append(response.Deliveries, shown)
		return true
	})
	response.NextPageToken = page.next
	return response, nil
}

// findReviewed returns the named agent, if the caller is that agent or reviews it. An empty name means the caller.
func (t *tx) findReviewed(text string) (name, *api.Error) {
	who := text
	if text == "" {
		who = t.actor
	} else if text != actorOperator {
		agent, err := t.findAgent(text)
		if err != nil {
			return name{}, err
		}
		who = agent.Name
	}
	if who != t.actor {
		return name{t.swarm, who}, t.require(actionReview, typeAgent, who)
	}
	return t.self(), nil
}
