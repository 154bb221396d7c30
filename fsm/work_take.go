package fsm

import (
	"cmp"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// revisionBits is wide enough for any revision, since all are below 2^53.
const revisionBits = 53

// takeOrder ranks ready work: higher priority first, then in the order offered.
func takeOrder(d *store.Delivery) uint64 {
	return uint64(wire.MaxPriority-d.Priority)<<revisionBits | d.Since
}

func takeDefaults(req *api.TakeRequest) {
	req.Limit = min(max(req.Limit, 1), maxPage)
	req.Ttl = cmp.Or(req.Ttl, durationpb.New(defaultDetachedTTL))
}

func (t *tx) mayTake(recipient string) *api.Error {
	if queue := queueOf(recipient); queue != "" {
		return t.require(actionTake, typeQueue, queue)
	}
	return t.require(actionTake, typeAgent, recipient)
}

// takeState collects what one Take has accepted so far.
type takeState struct {
	req        *api.TakeRequest
	lease      *store.Lease
	deliveries []*api.Delivery
	limitedBy  uint64
}

func (t *tx) take(req *api.TakeRequest) (*api.TakeResponse, *api.Error) {
	if err := t.checkDetached(req.Ttl); err != nil {
		return nil, err
	}
	if req.DeliveryId != 0 && req.Queue != "" {
		return nil, refuse.Invalid("Take names both a delivery and a queue; name one")
	}
	taken, gather := &takeState{req: req}, t.takeNext
	if req.DeliveryId != 0 {
		gather = t.takeNamed
	}
	if err := gather(taken); err != nil {
		return nil, err
	}
	if taken.lease == nil {
		return &api.TakeResponse{Deliveries: taken.deliveries, LimitedBy: taken.limitedBy}, nil
	}
	t.recordProgress(taken.lease.Id)
	return &api.TakeResponse{Deliveries: taken.deliveries}, t.checkHoldings(taken.lease)
}

// takeNext takes from the front of a queue or of the caller's inbox.
func (t *tx) takeNext(taken *takeState) *api.Error {
	source := t.self()
	if taken.req.Queue != "" {
		queue, err := t.checkQueue(taken.req.Queue)
		if err != nil {
			return err
		}
		source.local = typeQueue + queue
	}
	if err := t.mayTake(source.local); err != nil {
		return err
	}
	for budget := sweepBudget; budget > 0 && len(taken.deliveries) < int(taken.req.Limit); {
		id := t.nextToTake(source, t.holderFor(taken))
		if id == 0 {
			break
		}
		d := t.applyDueTimers(t.deliveries.Get(id))
		if !isReady(d) {
			budget--
			if !t.meter.UnderSoftLimit() {
				break
			}
		} else if !t.addToTake(taken, d) {
			break
		}
	}
	serving := taken.lease
	if serving == nil {
		serving = t.lease
		t.waitForWork(taken, source)
	}
	t.recordServing(serving.GetId(), queueOf(source.local))
	return nil
}

// holderFor returns the lease that would hold the next task, or nil if one would be opened.
func (t *tx) holderFor(taken *takeState) *store.Lease {
	if taken.lease != nil {
		return taken.lease
	}
	return t.liveLease(t.lease.GetId())
}

// waitForWork sets the topics that a Take which found nothing must wait for.
func (t *tx) waitForWork(taken *takeState, source name) {
	lease := t.holderFor(taken).GetId()
	if t.spareCapacity(lease) == 0 {
		_, taken.limitedBy = t.concurrencyLimit(lease)
		t.wait(Topic{kind: topicCapacity, id: lease})
		return
	}
	work, suspects := Topic{kind: topicWork, name: source}, Topic{kind: topicSuspects, name: source}
	t.wait(work, suspects)
	if t.suspects.Count(source) > 0 {
		t.waitOn = append(t.waitOn, Topic{kind: topicIdle, id: lease})
	}
	if t.ready.Count(source) > 0 {
		// The budget was spent on expired or cancelled work, and there is more work behind it.
		t.wake(work)
	}
}

// takeNamed takes one delivery by id. It takes nothing while the work is blocked, delayed or held by another lease. If
// the request's own lease holds it, the request is a retry, and gets the same fence.
func (t *tx) takeNamed(taken *takeState) *api.Error {
	d, err := t.findWork(taken.req.DeliveryId)
	if err != nil {
		return err
	}
	if err := t.mayTake(d.Recipient); err != nil {
		if !t.seesMessage(t.messages.Get(d.MessageId)) {
			// The usual refusal would give away the queue's name.
			return refuse.With(api.ReasonForbidden, "%s has no take grant on the queue of delivery %d; ask its sender which that is",
				t.actor, d.Id)
		}
		return err
	}
	d = t.applyDueTimers(d)
	switch {
	case hasEnded(d):
		return alreadyFinished(d)
	case isReady(d):
		t.addToTake(taken, d)
	case d.State == stateAccepted && d.LeaseId == t.lease.GetId():
		if t.fits(t.fullSize(d)) {
			taken.deliveries = append(taken.deliveries, t.showDelivery(d))
		}
	default:
		t.wait(Topic{kind: topicRecord, id: d.Id})
	}
	return nil
}

// addToTake accepts ready work, if the reply has room for it.
func (t *tx) addToTake(taken *takeState, d *store.Delivery) bool {
	if !t.fits(t.fullSize(d)) {
		return false
	}
	if taken.lease == nil {
		taken.lease = t.leaseFor(taken.req.Ttl)
	}
	taken.deliveries = append(taken.deliveries, t.showDelivery(t.accept(d, taken.lease)))
	return true
}

// findWork finds work that is addressed to the caller or to a queue.
func (t *tx) findWork(id uint64) (*store.Delivery, *api.Error) {
	d, err := t.findDelivery(id)
	switch {
	case err != nil:
		return nil, err
	case d.Recipient != t.actor && queueOf(d.Recipient) == "":
		return nil, t.notRecipient(d)
	case !d.Work:
		return nil, refuse.Invalid("delivery %d is a plain message, not work; acknowledge it instead", id)
	}
	return d, nil
}

// accept puts ready work under a lease. The revision of its event is the fence.
func (t *tx) accept(d *store.Delivery, lease *store.Lease) *store.Delivery {
	next := copyDelivery(d)
	next.Fence, next.LeaseId, next.Holder = t.nextRevision(), lease.Id, lease.Agent
	if timeout := t.messages.Get(d.MessageId).AttemptTimeoutNs; timeout != 0 {
		next.DeadlineNs = t.root.ClockNs + timeout
	}
	t.setState(next, stateAccepted)
	t.saveDelivery(next, "")
	return next
}

// completeTake adds the bodies, and keeps a replay from returning a fence that has ended.
func (t *tx) completeTake(response *api.TakeResponse) *api.Error {
	for _, d := range response.Deliveries {
		if !t.holdsFence(d.Fence) {
			return staleFence(d.Fence)
		}
	}
	t.addBodies(response.Deliveries)
	return nil
}
