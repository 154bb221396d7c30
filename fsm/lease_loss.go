package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// maxLosses bounds the losses that an agent has yet to be told of, since every reply's header repeats them.
const maxLosses = 16

func lossOfWork(d *store.Delivery) *store.Loss {
	return &store.Loss{Fence: d.Fence, DeliveryId: d.Id}
}

func lossOfClaim(claim *store.Claim) *store.Loss {
	return &store.Loss{Fence: claim.Fence, Resource: claim.Resources[0].Resource}
}

// recordLoss stores a loss of work or of a claim, to be reported in the next reply to the agent that held it.
func (t *tx) recordLoss(agent string, loss *store.Loss, cause string) {
	loss.Swarm, loss.Agent, loss.Actor, loss.Cause = t.swarm, agent, t.actor, cause
	loss.LostMs, loss.Revision = t.root.WallMs, t.root.Revision
	t.losses.Put(loss)
	if holder := (name{t.swarm, agent}); t.lossesOf.Count(holder) > maxLosses {
		t.losses.Remove(t.losses.Get(t.lossesOf.First(holder).ID))
	}
}

func (t *tx) ownLosses() []*store.Loss {
	return t.lossesFor(t.self())
}

func (t *tx) lossesFor(agent name) (losses []*store.Loss) {
	t.lossesOf.Ascend(agent, 0, func(r table.Item) bool {
		losses = append(losses, t.losses.Get(r.ID))
		return true
	})
	return losses
}

func (t *tx) forgetLosses(losses []*store.Loss) {
	for _, loss := range losses {
		t.losses.Remove(loss)
	}
}

func showLosses(losses []*store.Loss) (shown []*api.Loss) {
	for _, l := range losses {
		shown = append(shown, &api.Loss{
			Fence: l.Fence, DeliveryId: l.DeliveryId, Resource: l.Resource, Actor: l.Actor, Cause: l.Cause, Time: showTime(l.LostMs),
		})
	}
	return shown
}
