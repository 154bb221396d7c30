package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// ownerSelector names a job or a queue.
type ownerSelector interface {
	GetJob() string
	GetSender() string
	GetQueue() string
}

// selector names some deliveries in one of four ways.
type selector interface {
	ownerSelector
	GetDeliveryId() uint64
	GetMessageId() uint64
}

func checkSelector(s selector) *api.Error {
	ways := countTrue(s.GetDeliveryId() != 0, s.GetMessageId() != 0, s.GetJob() != "", s.GetQueue() != "")
	if ways != 1 || s.GetSender() != "" && s.GetJob() == "" {
		return refuse.Invalid("name exactly one of deliveryId, messageId, job (with or without sender) and queue")
	}
	return nil
}

// findOwner returns a job or a queue, if the caller may change all of its deliveries.
func (t *tx) findOwner(s ownerSelector) (name, *api.Error) {
	if s.GetJob() != "" {
		return t.findJob(s.GetSender(), s.GetJob())
	}
	queue, err := t.checkQueue(s.GetQueue())
	err = cmp.Or(err, t.require(actionReview, typeQueue, queue))
	if err != nil {
		return name{}, err
	}
	if !t.queues.has(name{t.swarm, queue}) {
		return name{}, refuse.With(api.ReasonNotFound, "there is no queue %s; list the queues", refuse.Quote(queue))
	}
	return name{t.swarm, typeQueue + queue}, nil
}

// findSelected returns the selected message, or the selected delivery's message, if the caller may change what is selected.
func (t *tx) findSelected(s selector) (*store.Message, *api.Error) {
	return t.eachSelected(s, func(*store.Delivery) bool { return true })
}

// eachSelected visits one delivery or those of one message, if the caller sent them or reviews them all.
func (t *tx) eachSelected(s selector, visit func(*store.Delivery) bool) (*store.Message, *api.Error) {
	id, only := s.GetMessageId(), s.GetDeliveryId()
	if only != 0 {
		d, err := t.findDelivery(only)
		if err != nil {
			return nil, err
		}
		id = d.MessageId
	}
	message, err := t.findMessage(id)
	if err != nil {
		return nil, err
	}
	overseesSender := t.overseesMessage(message)
	t.eachDelivery(message, only, func(d *store.Delivery) bool {
		if !overseesSender && !t.reviews(d) {
			err = refuse.With(api.ReasonForbidden, "only %s, who sent message %d, or a reviewer may do this; ask one of them",
				message.Sender, id)
		}
		return err == nil && visit(d) && only == 0
	})
	return message, err
}
