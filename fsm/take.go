package fsm

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

func takeDefaults(req *api.TakeRequest) {
	req.Limit = min(max(req.Limit, 1), maxPage)
	if req.Ttl == nil {
		req.Ttl = durationpb.New(defaultDetachedTTL)
	}
}

func (t *tx) mayTake(d *store.Delivery) *api.Error {
	return t.require(actionTake, typeAgent, d.Recipient)
}

func (t *tx) take(req *api.TakeRequest) (*api.TakeResponse, *api.Error) {
	if t.lease == nil {
		if err := t.checkTTL(req.Ttl); err != nil {
			return nil, err
		}
	}
	find := t.findOldest
	if req.DeliveryId != 0 {
		find = t.findNamed
	}
	found, err := find(req)
	if err != nil {
		return nil, err
	}
	response := &api.TakeResponse{}
	if len(found) == 0 {
		t.waitOn = []Topic{{topicAgent, t.self()}}
		return response, nil
	}
	lease := t.lease
	if lease == nil {
		lease = t.newLease("", req.Ttl, true)
	}
	for _, d := range found {
		if isReady(d) {
			d = t.accept(d, lease)
		}
		response.Deliveries = append(response.Deliveries, t.showDelivery(d))
	}
	if t.held.count(lease.Id) > maxHoldings {
		return nil, refuse.With(api.ReasonQuotaExceeded, "a lease holds at most %d things; finish some first", maxHoldings)
	}
	return response, nil
}

func (t *tx) findOldest(req *api.TakeRequest) (found []*store.Delivery, err *api.Error) {
	if err := t.require(actionTake, typeAgent, t.actor); err != nil {
		return nil, err
	}
	t.ready.ascend(t.self(), 0, func(r ranked) bool {
		d := t.deliveries.get(r.id)
		if !t.fits(t.fullSize(d)) {
			return false
		}
		found = append(found, d)
		return len(found) < int(req.Limit)
	})
	return found, nil
}

// findNamed finds nothing while another lease holds the work. If the request's
// own lease does, it is a repeat, and gets the same fence.
func (t *tx) findNamed(req *api.TakeRequest) ([]*store.Delivery, *api.Error) {
	d, err := t.ownWork(req.DeliveryId)
	if err != nil {
		return nil, err
	}
	if err := t.mayTake(d); err != nil {
		return nil, err
	}
	if d.State == stateAccepted && t.liveLease(d.LeaseId) == nil {
		d = t.endAttempt(d, expired)
	}
	switch {
	case d.State > stateAccepted:
		return nil, alreadyFinished(d)
	case d.State == stateAccepted && d.LeaseId != t.lease.GetId(), !t.fits(t.fullSize(d)):
		return nil, nil
	}
	return []*store.Delivery{d}, nil
}

func (t *tx) ownWork(id uint64) (*store.Delivery, *api.Error) {
	d, err := t.ownDelivery(id)
	if err == nil && !d.Work {
		return nil, refuse.Invalid("delivery %d is a plain message, not work; acknowledge it instead", id)
	}
	return d, err
}

// accept puts ready work under a lease. The revision of its event is the fence.
func (t *tx) accept(d *store.Delivery, lease *store.Lease) *store.Delivery {
	next := proto.CloneOf(d)
	next.Fence, next.LeaseId = t.nextRevision(), lease.Id
	t.stamp(next, stateAccepted)
	t.save(next, "")
	return next
}

// completeTake keeps a replay from handing out a fence that has ended.
func (t *tx) completeTake(response *api.TakeResponse) *api.Error {
	for _, d := range response.Deliveries {
		if !t.holdsFence(d.Fence) {
			return staleFence(d.Fence)
		}
	}
	t.addBodies(response.Deliveries)
	return nil
}

// holdsFence reports whether a fence is live and the caller's.
func (t *tx) holdsFence(fence uint64) bool {
	lease := t.liveLease(t.byFence[fence].GetLeaseId())
	return lease != nil && lease.Swarm == t.swarm && lease.Agent == t.actor
}

func staleFence(fence uint64) *api.Error {
	return refuse.With(api.ReasonStaleFence, "fence %d has ended or is not yours; stop the work that it guarded", fence)
}
