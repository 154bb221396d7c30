package demo

import (
	"context"
	"strconv"

	"github.com/ruchehq/ruche/api"
)

// pageSize is so far above taskCount that a list which fills it fails the check anyway.
const pageSize = 1000

// evidence is what the cluster says when the work is over. Nothing that the
// workers or the planner remember goes into it.
type evidence struct {
	// messages is all that the planner sent.
	messages []*api.GetMessageResponse
	effects  []*api.Entry
	events   []*api.Event
	status   *api.GetStatusResponse
	// epochBefore is the epoch of the coordinator that was killed.
	epochBefore uint64
}

func (s *scenario) readBack(ctx context.Context) (_ *evidence, err error) {
	found := &evidence{epochBefore: s.epochBefore}
	found.status, err = s.awaitHealthy(ctx)
	if err != nil {
		return nil, err
	}
	sent, err := s.planner.client.ListDeliveries(ctx, &api.ListDeliveriesRequest{Sent: true, All: true, Limit: pageSize})
	if err != nil {
		return nil, err
	}
	for _, delivery := range sent.Deliveries {
		message, err := s.planner.client.GetMessage(ctx, &api.GetMessageRequest{MessageId: delivery.MessageId})
		if err != nil {
			return nil, err
		}
		found.messages = append(found.messages, message)
	}
	keys, err := s.operator.ListKeys(ctx, &api.ListKeysRequest{Prefix: effectsPrefix, Values: true, Limit: pageSize})
	if err != nil {
		return nil, err
	}
	found.effects = keys.Entries
	for after := uint64(0); after < keys.Header.GetRevision(); {
		page, err := s.operator.ListEvents(ctx, &api.ListEventsRequest{AfterRevision: &after, Limit: pageSize})
		if err != nil {
			return nil, err
		}
		found.events, after = append(found.events, page.Events...), page.Revision
	}
	return found, nil
}

// primes adds up the effects, which the check has found to be numbers.
func (e *evidence) primes() (total int) {
	for _, effect := range e.effects {
		count, _ := strconv.Atoi(effect.Value)
		total += count
	}
	return total
}

func completes(event *api.Event) bool {
	return event.Type == api.EventType_EVENT_TYPE_DELIVERY_CHANGED && event.State == api.DeliveryState_DELIVERY_STATE_COMPLETED
}
