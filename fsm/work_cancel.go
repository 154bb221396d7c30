package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// withReason appends a caller's reason, if there is one, to a cause.
func withReason(cause, reason string) string {
	if reason == "" {
		return cause
	}
	return cause + ": " + reason
}

func (t *tx) decline(req *api.DeclineRequest) (*api.DeclineResponse, *api.Error) {
	d, err := t.findWork(req.DeliveryId)
	err = cmp.Or(err, t.checkSize("the reason", req.Reason))
	if err != nil {
		return nil, err
	}
	switch {
	case d.Recipient != t.actor:
		return nil, t.notRecipient(d)
	case !isFinished(d):
		d = t.endDelivery(d, stateDeclined, withReason(t.actor+" declined it", req.Reason))
		t.propagateNow()
	case d.State != stateDeclined:
		return nil, alreadyFinished(d)
	}
	return &api.DeclineResponse{Delivery: t.showDelivery(d)}, nil
}

func (t *tx) cancel(req *api.CancelRequest) (*api.CancelResponse, *api.Error) {
	if err := cmp.Or(t.checkSize("the reason", req.Reason), checkSelector(req)); err != nil {
		return nil, err
	}
	cancel := t.cancelOwned
	if req.Job == "" && req.Queue == "" {
		cancel = t.cancelNamed
	}
	cancelled, err := cancel(req, withReason(t.actor+" cancelled it", req.Reason))
	t.propagateNow()
	return &api.CancelResponse{Cancelled: uint32(cancelled)}, err
}

func (t *tx) cancelNamed(req *api.CancelRequest, cause string) (int, *api.Error) {
	message, err := t.findSelected(req)
	if err != nil {
		return 0, err
	}
	// A task that has finished may have left children running.
	t.eachDelivery(message, req.DeliveryId, func(d *store.Delivery) bool {
		if isFinished(d) {
			t.cancelChildren(d.Id)
		}
		return req.DeliveryId == 0
	})
	if req.DeliveryId == 0 {
		t.startCleanup(&store.Cleanup{
			Kind: cleanupCancel, Target: messageTarget(message.Id), Cause: cause, NextId: message.Id + 1, LastId: lastDelivery(message),
		})
		return int(message.Unfinished), nil
	}
	d := t.deliveries.Get(req.DeliveryId)
	if failedPrerequisite(d) != 0 && t.isRestoring() {
		// Replacing the cause keeps a Requeue that is still propagating from restoring this delivery.
		d = copyDelivery(d)
		d.Result = cause
		t.deliveries.Put(d)
	}
	if isFinished(d) {
		return 0, nil
	}
	t.endDelivery(d, stateCancelled, cause)
	return 1, nil
}

func (t *tx) cancelOwned(req *api.CancelRequest, cause string) (int, *api.Error) {
	owner, err := t.findOwner(req)
	if err != nil {
		return 0, err
	}
	t.cutShort(owner)
	unfinished := t.unfinished.Count(owner)
	t.startCleanup(&store.Cleanup{Kind: cleanupCancel, Target: owner.local, Cause: cause, LastId: t.root.Revision})
	return unfinished, nil
}

func messageTarget(id uint64) string {
	return "#" + formatID(id)
}

func (t *tx) cancelNext(c *store.Cleanup) (done bool) {
	// Finish any earlier Requeue first, or it would bring work back after the cancellation had finished.
	if t.isRestoring() {
		t.propagate(1)
		return false
	}
	// A message's deliveries have consecutive ids. Those of a job or a queue are found through the index.
	id := c.NextId
	if id == 0 {
		id = t.unfinished.First(name{t.swarm, c.Target}).ID
	} else {
		c.NextId++
	}
	if id == 0 || id > c.LastId {
		return true
	}
	if d := t.deliveries.Get(id); d != nil && !isFinished(d) {
		t.endDelivery(d, stateCancelled, c.Cause)
	}
	return false
}

// cancellationOf returns a cancellation that covers a delivery and has yet to finish, or nil.
func (m *machine) cancellationOf(d *store.Delivery) *store.Cleanup {
	if m.cleanupsIn.Count(d.Swarm) == 0 {
		return nil
	}
	if c := m.directCancellationOf(d); c != nil {
		return c
	}
	return m.cancellationAbove(d)
}

// directCancellationOf looks for a cancellation of the delivery's own queue, job or message.
func (m *machine) directCancellationOf(d *store.Delivery) *store.Cleanup {
	for _, target := range []string{d.Recipient, d.Job, messageTarget(d.MessageId)} {
		if c := m.cleanupOf[cleanupName{cleanupCancel, name{d.Swarm, target}}]; c != nil && d.Id <= c.LastId {
			return c
		}
	}
	return nil
}

// applyCancellation cancels a delivery now if a pending cleanup covers it, so that nobody can act on it before the
// cleanup gets there.
func (t *tx) applyCancellation(d *store.Delivery) *store.Delivery {
	c := t.cancellationOf(d)
	if c == nil || isFinished(d) {
		return d
	}
	defer func(caller string) { t.actor = caller }(t.actor)
	t.actor = c.Actor
	return t.endDelivery(d, stateCancelled, c.Cause)
}

func (t *tx) preempt(req *api.PreemptRequest) (*api.PreemptResponse, *api.Error) {
	d, err := t.findDelivery(req.DeliveryId)
	err = cmp.Or(err, t.checkSize("the reason", req.Reason))
	if err != nil {
		return nil, err
	}
	switch {
	case !t.reviews(d):
		return nil, refuse.With(api.ReasonForbidden,
			"only an operator, or a reviewer of its queue or its holder, may preempt delivery %d; ask one of them", d.Id)
	case hasEnded(d):
		return nil, alreadyFinished(d)
	case req.Fence != 0 && req.Fence != d.Fence:
		return nil, refuse.With(api.ReasonStaleFence, "fence %d no longer holds delivery %d; look at it again", req.Fence, d.Id)
	case d.State != stateAccepted:
		return nil, refuse.Invalid("delivery %d is %s, and nobody holds it", d.Id, stateName(d.State))
	}
	next := t.endAttempt(d, ending{cause: withReason(t.actor+" preempted it", req.Reason), imposed: true})
	t.afterRelease(d.LeaseId)
	t.propagateNow()
	return &api.PreemptResponse{Delivery: t.showDelivery(next), Holder: d.Holder}, nil
}
