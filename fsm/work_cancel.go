package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// because adds a person's reason to a cause.
func because(cause, reason string) string {
	if reason == "" {
		return cause
	}
	return cause + ": " + reason
}

func (t *tx) decline(req *api.DeclineRequest) (*api.DeclineResponse, *api.Error) {
	d, err := t.findWork(req.DeliveryId)
	if err = firstOf(err, t.checkSize("the reason", req.Reason)); err != nil {
		return nil, err
	}
	switch {
	case d.Recipient != t.actor:
		return nil, t.notRecipient(d)
	case !isFinished(d):
		d = t.conclude(d, stateDeclined, because(t.actor+" declined it", req.Reason))
		t.spreadSoftLimit()
	case d.State != stateDeclined:
		return nil, alreadyFinished(d)
	}
	return &api.DeclineResponse{Delivery: t.showDelivery(d)}, nil
}

func (t *tx) cancel(req *api.CancelRequest) (*api.CancelResponse, *api.Error) {
	if err := firstOf(t.checkSize("the reason", req.Reason), checkSelector(req)); err != nil {
		return nil, err
	}
	cancel := t.cancelOwned
	if req.Job == "" && req.Queue == "" {
		cancel = t.cancelNamed
	}
	cancelled, err := cancel(req, because(t.actor+" cancelled it", req.Reason))
	t.spreadSoftLimit()
	return &api.CancelResponse{Cancelled: uint32(cancelled)}, err
}

func (t *tx) cancelNamed(req *api.CancelRequest, cause string) (int, *api.Error) {
	message, err := t.findSelected(req)
	if err != nil {
		return 0, err
	}
	if req.DeliveryId == 0 {
		t.cleanUp(&store.Cleanup{
			Kind: cleanupCancel, Target: messageTarget(message.Id), Cause: cause, NextId: message.Id + 1, LastId: lastDelivery(message),
		})
		return int(message.Unfinished), nil
	}
	d := t.deliveries.Get(req.DeliveryId)
	if failedPrerequisite(d) != 0 && t.isRestoring() {
		// With this cause, a restore that is on its way passes it by.
		d = copyDelivery(d)
		d.Result = cause
		t.deliveries.Put(d)
	}
	if isFinished(d) {
		return 0, nil
	}
	t.conclude(d, stateCancelled, cause)
	return 1, nil
}

func (t *tx) cancelOwned(req *api.CancelRequest, cause string) (int, *api.Error) {
	owner, err := t.findOwner(req)
	if err != nil {
		return 0, err
	}
	t.cutShort(owner)
	unfinished := t.unfinished.Count(owner)
	t.cleanUp(&store.Cleanup{Kind: cleanupCancel, Target: owner.local, Cause: cause, LastId: t.root.Revision})
	return unfinished, nil
}

func messageTarget(id uint64) string {
	return "#" + position(id)
}

func (t *tx) cancelNext(c *store.Cleanup) (done bool) {
	// An earlier Requeue goes first, or it would bring work back after the cancellation had finished.
	if t.isRestoring() {
		t.spread(1)
		return false
	}
	// Only a message's deliveries are numbered in a row.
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
		t.conclude(d, stateCancelled, c.Cause)
	}
	return false
}

// cancellationOf returns a cancellation that covers a delivery and has yet to finish, or nil.
func (m *machine) cancellationOf(d *store.Delivery) *store.Cleanup {
	if m.cleanupsIn.Count(d.Swarm) == 0 {
		return nil
	}
	for _, target := range []string{d.Recipient, d.Job, messageTarget(d.MessageId)} {
		if c := m.cleanupOf[cleanupName{cleanupCancel, name{d.Swarm, target}}]; c != nil && d.Id <= c.LastId {
			return c
		}
	}
	return nil
}

// applyCancellation cancels a delivery ahead of the cleanup that covers it, so that nobody can move it meanwhile.
func (t *tx) applyCancellation(d *store.Delivery) *store.Delivery {
	c := t.cancellationOf(d)
	if c == nil || isFinished(d) {
		return d
	}
	defer func(caller string) { t.actor = caller }(t.actor)
	t.actor = c.Actor
	return t.conclude(d, stateCancelled, c.Cause)
}
