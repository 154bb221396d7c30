package fsm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// requeueable are the end states that Requeue can undo. For a job or a queue it undoes only the first two by default,
// since the others were someone's decision.
var requeueable = []api.DeliveryState{stateDead, stateFailed, stateCancelled, stateDeclined, stateExpired}

// requeuePass is one pass over deliveries that are to run again.
type requeuePass struct {
	wanted func(*store.Delivery) bool
	cause  string
	// restores is set when dependants are restored. They keep their delay and expiry, and one that cannot run gets the
	// reason as its result.
	restores bool

	requeued, skipped uint32
	// whySkipped is why the last skipped delivery cannot run.
	whySkipped string
	// cancelling is set if a delivery was skipped only because a cancellation has yet to finish.
	cancelling bool
}

func (t *tx) requeue(req *api.RequeueRequest) (*api.RequeueResponse, *api.Error) {
	from, badToken := parseID(req.PageToken)
	states, badStates := statesToRequeue(req)
	if err := cmp.Or(checkSelector(req), badToken, badStates); err != nil {
		return nil, err
	}
	r := &requeuePass{cause: t.actor + " requeued it"}
	response := &api.RequeueResponse{}
	var err *api.Error
	if req.Job == "" && req.Queue == "" {
		err = t.requeueNamed(req, states, r)
	} else {
		response.NextPageToken, err = t.requeueOwned(req, states, from, r)
	}
	if r.cancelling {
		return nil, cleanupPending("this work is still being cancelled or dropped")
	}
	t.propagateNow()
	response.Requeued, response.Skipped, response.More = r.requeued, r.skipped, response.NextPageToken != ""
	return response, err
}

func statesToRequeue(req *api.RequeueRequest) ([]api.DeliveryState, *api.Error) {
	switch {
	case slices.ContainsFunc(req.States, func(state api.DeliveryState) bool { return !slices.Contains(requeueable, state) }):
		return nil, refuse.Invalid("states may hold only dead, failed, cancelled, declined and expired")
	case len(req.States) > 0:
		return slices.Compact(slices.Sorted(slices.Values(req.States))), nil
	case req.Job != "" || req.Queue != "":
		return requeueable[:2], nil
	}
	return requeueable, nil
}

func (t *tx) requeueNamed(req *api.RequeueRequest, states []api.DeliveryState, r *requeuePass) *api.Error {
	message, err := t.findSelected(req)
	if err != nil {
		return err
	}
	r.wanted = func(d *store.Delivery) bool {
		return slices.Contains(states, d.State) && (req.DeliveryId == 0 || d.Id == req.DeliveryId)
	}
	r.cancelling = t.cancellationOf(t.deliveries.Get(cmp.Or(req.DeliveryId, message.Id+1))) != nil
	t.meter.Exempt(func() { t.requeueMessage(message, r) })
	if r.requeued == 0 && r.skipped > 0 {
		return refuse.Invalid("message %d cannot run again, because %s", message.Id, r.whySkipped)
	}
	return nil
}

func (t *tx) requeueOwned(req *api.RequeueRequest, states []api.DeliveryState, from uint64, r *requeuePass) (string, *api.Error) {
	owner, err := t.findOwner(req)
	if err != nil {
		return "", err
	}
	r.wanted = func(d *store.Delivery) bool {
		return slices.Contains(states, d.State) && (req.Job != "" || d.Recipient == owner.local && !t.isDropping(jobOf(d)))
	}
	r.cancelling = t.cleanupOf[cleanupName{cleanupCancel, owner}] != nil
	next := func(from uint64) (lowest uint64) {
		for _, state := range states {
			if id := t.inState[state].AtOrAfter(owner, from).ID; id != 0 {
				lowest = min(cmp.Or(lowest, id), id)
			}
		}
		return lowest
	}
	// Prerequisites have lower ids than their dependants, so they come first.
	return t.eachMessageFrom(from, next, func(message *store.Message, _ *store.Delivery) { t.requeueMessage(message, r) }), nil
}

// isRestoring reports whether a Requeue has yet to reach all of its dependants. Until then, they look finished.
func (t *tx) isRestoring() bool {
	return t.requeuesIn.Count(t.swarm) > 0
}

// restoreDependant undoes what a prerequisite's failure did to one of its dependants, now that it has been requeued.
func (t *tx) restoreDependant(prerequisite uint64) (steps int) {
	dependant := t.messages.Get(t.deliveries.Get(t.cancelledBy.First(prerequisite).ID).MessageId)
	t.requeueMessage(dependant, &requeuePass{
		wanted:   func(d *store.Delivery) bool { return failedPrerequisite(d) == prerequisite },
		cause:    fmt.Sprintf("message %d, which it waits for, was requeued", prerequisite),
		restores: true,
	})
	return int(dependant.Deliveries)
}

// requeueMessage offers a message's wanted deliveries again, or blocks them until their prerequisites complete.
func (t *tx) requeueMessage(message *store.Message, r *requeuePass) {
	var picked []*store.Delivery
	t.eachDelivery(message, 0, func(d *store.Delivery) bool {
		if r.wanted(d) {
			picked = append(picked, d)
		}
		return true
	})
	var (
		awaited    []uint64
		whyBlocked string
	)
	if slices.ContainsFunc(picked, wasNeverOffered) {
		awaited, whyBlocked = t.prerequisitesOf(message)
	}
	picked = slices.DeleteFunc(picked, func(d *store.Delivery) bool { return t.skipsRequeue(d, whyBlocked, r) })
	if slices.ContainsFunc(picked, wasNeverOffered) {
		for _, id := range awaited {
			t.addEdge(message, id)
		}
	}
	t.reopen(message, picked)
	for _, d := range picked {
		t.runAgain(d, r)
	}
	r.requeued += uint32(len(picked))
}

// wasNeverOffered reports whether a delivery ended while it was blocked.
func wasNeverOffered(d *store.Delivery) bool {
	return len(d.StampsMs) == 0 || d.StampsMs[stampIndex(statePending)] == 0
}

// prerequisitesOf returns the prerequisites that a message would have to wait for, or else why it cannot run.
func (t *tx) prerequisitesOf(message *store.Message) (awaited []uint64, whyBlocked string) {
	for _, id := range message.After {
		prerequisite := t.messages.Get(id)
		if prerequisite == nil && !message.AfterEnded {
			return nil, fmt.Sprintf("message %d, which it waited for, has been dropped", id)
		}
		switch waits, spoils := t.needOf(message, prerequisite); {
		case spoils:
			return nil, causeSpoiled(id)
		case waits:
			awaited = append(awaited, id)
		}
	}
	if len(awaited) > 0 && t.wouldCloseCycle(message.Id, awaited) {
		return nil, "it would wait for work that waits for it"
	}
	return awaited, ""
}

// skipsRequeue reports whether a delivery cannot run again, and notes why.
func (t *tx) skipsRequeue(d *store.Delivery, whyBlocked string, r *requeuePass) bool {
	var why string
	switch cancellation := t.cancellationOf(d); {
	case cancellation != nil:
		why, r.cancelling = cancellation.Cause, true
	case t.isCancellingChildren(d):
		why, r.cancelling = "its children are being cancelled", true
	case t.isDropping(jobOf(d)):
		why, r.cancelling = "its job was dropped", true
	case queueOf(d.Recipient) == "" && t.agentNamed(d.Recipient).GetRevoked():
		why = "its recipient has been revoked"
	case whyBlocked != "" && wasNeverOffered(d):
		why = whyBlocked
	default:
		return false
	}
	r.skipped, r.whySkipped = r.skipped+1, why
	if r.restores {
		next := copyDelivery(d)
		next.Result = why
		t.deliveries.Put(next)
	}
	return true
}

// reopen counts deliveries as unfinished again. If the message can now complete, its dependants are restored.
func (t *tx) reopen(message *store.Message, deliveries []*store.Delivery) {
	reopened := 0
	for _, d := range deliveries {
		if isFinished(d) {
			reopened++
		}
	}
	if reopened == 0 {
		return
	}
	unsuccessful := 0
	t.eachDelivery(message, 0, func(d *store.Delivery) bool {
		if isFinished(d) && !hasSucceeded(d) {
			unsuccessful++
		}
		return true
	})
	next := copyMessage(message)
	next.Unfinished, next.Spoiled = message.Unfinished+uint32(reopened), unsuccessful > reopened
	t.messages.Put(next)
	if !next.Spoiled && (t.cancelledBy.Has(message.Id) || t.verdicts.Get(message.Id) != nil) {
		t.verdicts.Put(&store.Verdict{MessageId: message.Id, Swarm: t.swarm, Requeued: true})
	}
}

func (t *tx) runAgain(d *store.Delivery, r *requeuePass) {
	next := copyDelivery(d)
	if d.State == stateFailed {
		t.closeAttempt(next, ending{cause: "it failed", outcome: api.Outcome_OUTCOME_FAILED, result: d.Result})
	}
	if !r.restores {
		next.Spent, next.AvailableNs, next.ExpiresNs = 0, 0, 0
	}
	if !wasNeverOffered(d) {
		t.offerAgain(next, r.cause)
		return
	}
	next.Result, next.StampsMs, next.Since, next.State = "", nil, 0, stateBlocked
	if t.isBlocked(d.MessageId) {
		t.saveDelivery(next, r.cause)
	} else {
		t.offer(next, r.cause)
	}
}
