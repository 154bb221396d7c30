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
	if countTrue(req.DeliveryId != 0, req.Queue != "", len(req.Queues) > 0) > 1 {
		return nil, refuse.Invalid("Take names more than one of deliveryId, queue and queues; name one")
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

// sourcesOf returns the queues that a Take names, or else the caller's inbox.
func (t *tx) sourcesOf(req *api.TakeRequest) (sources []name, err *api.Error) {
	queues := req.Queues
	switch {
	case req.Queue != "":
		queues = []string{req.Queue}
	case len(queues) == 0:
		return []name{t.self()}, t.mayTake(t.actor)
	case len(queues) > maxServed:
		return nil, refuse.With(api.ReasonTooLarge, "a Take names at most %d queues", maxServed)
	}
	for _, text := range queues {
		queue, err := t.checkQueue(text)
		if err := cmp.Or(err, t.mayTake(typeQueue+queue)); err != nil {
			return nil, err
		}
		sources = append(sources, name{t.swarm, typeQueue + queue})
	}
	return sources, nil
}

// takeNext takes from the front of some queues, or of the caller's inbox.
func (t *tx) takeNext(taken *takeState) *api.Error {
	sources, err := t.sourcesOf(taken.req)
	if err != nil {
		return err
	}
	budget := sweepBudget
	for _, source := range sources {
		budget = t.takeFrom(taken, source, budget)
	}
	serving := taken.lease
	if serving == nil {
		serving = t.lease
		t.waitForWork(taken, sources, budget == 0)
	}
	for _, source := range sources {
		t.recordServing(serving.GetId(), queueOf(source.local))
	}
	return nil
}

// takeFrom takes from one source. budget bounds the tasks that it ends or sets aside, and it returns what is left of that.
func (t *tx) takeFrom(taken *takeState, source name, budget int) int {
	for budget > 0 && len(taken.deliveries) < int(taken.req.Limit) && t.startsAllowed(source) > 0 {
		// Throttles that many queues share make each task costly. It is better to take fewer than to be refused.
		if t.settingsOf[source] != nil && len(taken.deliveries) > 0 && t.meter.Used > requestBudget/2 {
			break
		}
		t.book(t.throttledKeyless(source))
		id := t.nextToTake(source, t.holderFor(taken))
		if id == 0 {
			break
		}
		d := t.applyDueTimers(t.deliveries.Get(id))
		switch {
		case !isReady(d):
		case t.mustStepAside(d):
			t.setAside(d)
		case t.queueRoom(d) == 0:
			t.book(d)
			return budget
		case t.addToTake(taken, d):
			continue
		default:
			return budget
		}
		budget--
		if !t.meter.UnderSoftLimit() {
			return 0
		}
	}
	return budget
}

// holderFor returns the lease that would hold the next task, or nil if one would be opened.
func (t *tx) holderFor(taken *takeState) *store.Lease {
	if taken.lease != nil {
		return taken.lease
	}
	return t.liveLease(t.lease.GetId())
}

// waitForWork sets the topics that a Take which found nothing must wait for.
func (t *tx) waitForWork(taken *takeState, sources []name, stoppedEarly bool) {
	lease := t.holderFor(taken).GetId()
	if t.spareCapacity(lease) == 0 {
		_, taken.limitedBy = t.concurrencyLimit(lease)
		t.wait(Topic{kind: topicCapacity, id: lease})
		return
	}
	var topics []Topic
	for _, source := range sources {
		topics = append(topics, Topic{kind: topicWork, name: source}, Topic{kind: topicSuspects, name: source})
		if t.suspects.Count(source) > 0 {
			topics = append(topics, Topic{kind: topicIdle, id: lease})
		}
		if stoppedEarly {
			// There may be work behind what it ended or set aside.
			t.wakeTakers(source)
		}
	}
	t.wait(topics...)
}

// takeNamed takes one delivery by id. It takes nothing while the work is not ready, may not start, or is held by another
// lease. If the request's own lease holds it, the request is a retry, and gets the same fence.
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
	case isReady(d) && !t.mustStepAside(d) && t.queueRoom(d) > 0:
		t.addToTake(taken, d)
	case isReady(d):
		return t.waitToStart(d)
	case d.State == stateAccepted && d.LeaseId == t.lease.GetId():
		if t.fits(t.fullSize(d)) {
			taken.deliveries = append(taken.deliveries, t.showDelivery(d))
		}
	default:
		t.wait(Topic{kind: topicRecord, id: d.Id})
	}
	return nil
}

// waitToStart answers a Take that names a task which a pause or a throttle holds up.
func (t *tx) waitToStart(d *store.Delivery) *api.Error {
	if why := t.whyNeverStarts(recipientOf(d), t.costOfTask(d)); why != "" {
		return refuse.Invalid("delivery %d could never start: %s; cancel it, or raise the rate", d.Id, why)
	}
	if !t.isJobPaused(d) && t.startsAllowed(recipientOf(d)) > 0 {
		t.book(d)
	}
	t.wait(Topic{kind: topicRecord, id: d.Id}, Topic{kind: topicFlow, name: recipientOf(d)}, Topic{kind: topicJob, name: jobOf(d)})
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
	t.chargeInputsAndMemos(d)
	t.countStart(d)
	taken.deliveries = append(taken.deliveries, t.showDelivery(t.accept(d, taken.lease)))
	t.passTurn(d)
	t.dropOvertaken(d)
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
	next.OutputBefore = d.OutputBytes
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
