package fsm

import (
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// revisionBits is room for any revision, since all are below 2^53.
const revisionBits = 53

// turnOf ranks ready work: higher priority first, then in the order offered.
func turnOf(d *store.Delivery) uint64 {
	return uint64(wire.MaxPriority-d.Priority)<<revisionBits | d.Since
}

func takeDefaults(req *api.TakeRequest) {
	req.Limit = min(max(req.Limit, 1), maxPage)
	if req.Ttl == nil {
		req.Ttl = durationpb.New(defaultDetachedTTL)
	}
}

// checkQueue returns a queue's bare name, given with or without its type.
func (t *tx) checkQueue(text string) (string, *api.Error) {
	queue := strings.TrimPrefix(wire.Fold(text), typeQueue)
	// A queue may date from before the limit on names was lowered.
	if _, exists := t.queues.of[name{t.swarm, queue}]; exists {
		return queue, nil
	}
	return t.checkName("queue", queue)
}

func (t *tx) mayTake(recipient string) *api.Error {
	if queue := queueOf(recipient); queue != "" {
		return t.require(actionTake, typeQueue, queue)
	}
	return t.require(actionTake, typeAgent, recipient)
}

// haul is what one Take has accepted so far.
type haul struct {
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
	h, gather := &haul{req: req}, t.takeNext
	if req.DeliveryId != 0 {
		gather = t.takeNamed
	}
	if err := gather(h); err != nil {
		return nil, err
	}
	if h.lease == nil {
		return &api.TakeResponse{Deliveries: h.deliveries, LimitedBy: h.limitedBy}, nil
	}
	t.noteProgress(h.lease.Id)
	return &api.TakeResponse{Deliveries: h.deliveries}, t.checkHoldings(h.lease)
}

// takeNext takes from the front of a queue or of the caller's inbox.
func (t *tx) takeNext(h *haul) *api.Error {
	source := t.self()
	if h.req.Queue != "" {
		queue, err := t.checkQueue(h.req.Queue)
		if err != nil {
			return err
		}
		source.local = typeQueue + queue
	}
	if err := t.mayTake(source.local); err != nil {
		return err
	}
	for budget := sweepBudget; budget > 0 && len(h.deliveries) < int(h.req.Limit); {
		id := t.nextToTake(source, t.holderFor(h))
		if id == 0 {
			break
		}
		if d := t.catchUp(t.deliveries.Get(id)); !isReady(d) {
			budget--
			if !t.meter.UnderSoftLimit() {
				break
			}
		} else if !t.haul(h, d) {
			break
		}
	}
	serving := h.lease
	if serving == nil {
		serving = t.lease
		t.waitForWork(h, source)
	}
	t.noteServing(serving.GetId(), queueOf(source.local))
	return nil
}

// holderFor returns the lease that would hold the next task, or nil if one would be opened.
func (t *tx) holderFor(h *haul) *store.Lease {
	if h.lease != nil {
		return h.lease
	}
	return t.liveLease(t.lease.GetId())
}

// waitForWork notes what a Take that found nothing must wait for.
func (t *tx) waitForWork(h *haul, source name) {
	lease := t.holderFor(h).GetId()
	if t.roomUnder(lease) == 0 {
		_, h.limitedBy = t.concurrencyLimit(lease)
		t.wait(Topic{kind: topicRoom, id: lease})
		return
	}
	work, suspects := Topic{kind: topicWork, name: source}, Topic{kind: topicSuspects, name: source}
	t.wait(work, suspects)
	if t.suspects.Count(source) > 0 {
		t.waitOn = append(t.waitOn, Topic{kind: topicIdle, id: lease})
	}
	if t.ready.Count(source) > 0 {
		// The budget went on expired or cancelled work, and there is more behind it.
		t.wake(work)
	}
}

// takeNamed finds nothing while the work is withheld, or another lease holds
// it. If the request's own lease does, it is a repeat, and gets the same fence.
func (t *tx) takeNamed(h *haul) *api.Error {
	d, err := t.findWork(h.req.DeliveryId)
	if err != nil {
		return err
	}
	if err := t.mayTake(d.Recipient); err != nil {
		if !t.sees(t.messages.Get(d.MessageId)) {
			// The usual refusal would give away the queue's name.
			return refuse.With(api.ReasonForbidden, "%s has no take grant on the queue of delivery %d; ask its sender which that is",
				t.actor, d.Id)
		}
		return err
	}
	switch d = t.catchUp(d); {
	case hasEnded(d):
		return alreadyFinished(d)
	case isReady(d):
		t.haul(h, d)
	case d.State == stateAccepted && d.LeaseId == t.lease.GetId():
		if t.fits(t.fullSize(d)) {
			h.deliveries = append(h.deliveries, t.showDelivery(d))
		}
	default:
		t.wait(Topic{kind: topicRecord, id: d.Id})
	}
	return nil
}

// haul accepts ready work, if the reply has room for it.
func (t *tx) haul(h *haul, d *store.Delivery) bool {
	if !t.fits(t.fullSize(d)) {
		return false
	}
	if h.lease == nil {
		h.lease = t.leaseFor(h.req.Ttl)
	}
	h.deliveries = append(h.deliveries, t.showDelivery(t.accept(d, h.lease)))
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
