package client

import (
	"context"
	"maps"
	"slices"

	"github.com/ruchehq/ruche/api"
)

// takeInherited returns the oldest inherited task that the program has not yet seen, or nil. The lease already holds
// it, so only a Take that names its delivery finds it.
func (l *Lease) takeInherited(ctx context.Context) (*api.TakeResponse, error) {
	for {
		id, delivery := l.nextInherited()
		if id == 0 {
			return nil, nil
		}
		taken, err := l.client.Take(ctx, &api.TakeRequest{Meta: l.Meta(), DeliveryId: delivery})
		if len(taken.GetDeliveries()) > 0 {
			return taken, nil
		}
		// If the lease still holds it, the next renewal hands it back.
		l.mu.Lock()
		l.abandon(id)
		l.mu.Unlock()
		if err != nil && api.ReasonOf(err) != api.ReasonAlreadyFinished {
			return nil, err
		}
	}
}

func (l *Lease) nextInherited() (id, delivery uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.inherited) > 0 {
		id = slices.Min(slices.Collect(maps.Keys(l.inherited)))
		delivery = l.inherited[id]
		delete(l.inherited, id)
	}
	return id, delivery
}
