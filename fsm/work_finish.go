package fsm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// maxHistory bounds the attempts kept in a delivery's history, since there is no limit on hand-backs.
	maxHistory = 20
	// maxCauseBytes bounds what the history keeps of a retry's result.
	maxCauseBytes = 512
)

// finalStates maps the outcomes that end work for good.
var finalStates = map[api.Outcome]api.DeliveryState{
	api.Outcome_OUTCOME_COMPLETED: stateCompleted,
	api.Outcome_OUTCOME_FAILED:    stateFailed,
}

func (t *tx) finish(req *api.FinishRequest) (*api.FinishResponse, *api.Error) {
	if err := t.checkFinish(req); err != nil {
		return nil, err
	}
	d, err := t.findWork(req.DeliveryId)
	if err != nil {
		return nil, err
	}
	if d.Fence != req.Fence || !t.holdsFence(req.Fence) || t.fenced != nil {
		return t.finishAgain(d, req)
	}
	attachments, err := t.checkAttachments(req.Attachments)
	if err != nil {
		return nil, err
	}
	leaseID := d.LeaseId
	d = t.addUsage(d, req.Usage)
	switch state, final := finalStates[req.Outcome]; {
	case final:
		d = copyDelivery(d)
		t.setResult(d, req.Result, attachments)
		t.setState(d, state)
		t.saveDelivery(d, "")
	case req.Outcome == api.Outcome_OUTCOME_SUSPENDED:
		d, err = t.suspend(d, req)
	default:
		how := t.endingOf(d, req)
		how.attachments = attachments
		d = t.endAttempt(d, how)
	}
	if err != nil {
		return nil, err
	}
	t.finished, t.finishedAgain = d, false
	t.endUploads(attachments)
	t.afterRelease(leaseID)
	t.recordProgress(leaseID)
	t.propagateNow()
	return &api.FinishResponse{Delivery: t.showDelivery(d)}, nil
}

func (t *tx) endingOf(d *store.Delivery, req *api.FinishRequest) ending {
	how := ending{outcome: req.Outcome, result: req.Result}
	switch req.Outcome {
	case api.Outcome_OUTCOME_HANDED_BACK:
		how.cause = "it was handed back"
	case api.Outcome_OUTCOME_DEAD:
		how.cause = "its holder could not finish it"
	default:
		how.cause, how.lost, how.pauseNs = "its holder asked for a retry", true, t.backoff(d)
	}
	if req.RetryAfter != nil {
		how.pauseNs = int64(req.RetryAfter.AsDuration())
	}
	return how
}

func (t *tx) checkFinish(req *api.FinishRequest) *api.Error {
	switch {
	case req.DeliveryId == 0 || req.Fence == 0:
		return refuse.Invalid("Finish needs the deliveryId and the fence that Take returned")
	case req.Outcome == api.Outcome_OUTCOME_UNSPECIFIED:
		return refuse.Invalid("outcome is missing; use OUTCOME_COMPLETED, OUTCOME_FAILED, OUTCOME_RETRY or OUTCOME_HANDED_BACK")
	case len(req.Attachments) > 0 && !endsWork(req.Outcome):
		return refuse.Invalid("attachments go only with OUTCOME_COMPLETED, OUTCOME_FAILED and OUTCOME_DEAD")
	}
	return cmp.Or(
		t.rules().checkOutcome(req), t.checkSuspension(req), t.checkBody("the result", req.Result),
		checkDuration("retryAfter", req.RetryAfter), checkAmounts("usage", req.Usage),
	)
}

func checkOutcome(req *api.FinishRequest) *api.Error {
	if req.RetryAfter != nil && endsWork(req.Outcome) {
		return refuse.Invalid("retryAfter goes only with OUTCOME_RETRY and OUTCOME_HANDED_BACK")
	}
	return nil
}

// endsWork reports whether an outcome leaves no further attempt.
func endsWork(outcome api.Outcome) bool {
	_, final := finalStates[outcome]
	return final || outcome == api.Outcome_OUTCOME_DEAD
}

// finishAgain answers a Finish whose fence is not live: a repeat, a contradiction or a late result.
func (t *tx) finishAgain(d *store.Delivery, req *api.FinishRequest) (*api.FinishResponse, *api.Error) {
	latest := d.Fence == req.Fence && d.Holder == t.actor
	if t.finishedUnder(d, req.Fence) {
		sameFile := func(a *store.Attachment, b *api.Attachment) bool { return a.Name == b.Name && a.Digest == b.Digest }
		if d.State != finalStates[req.Outcome] || t.resultOf(d) != req.Result || !slices.EqualFunc(d.Attachments, req.Attachments, sameFile) {
			return nil, alreadyFinished(d)
		}
		return t.repeatFinish(d), nil
	}
	earlier := t.attemptOf(d, req.Fence)
	if earlier.GetOutcome() == req.Outcome {
		return t.repeatFinish(d), nil
	}
	t.noteLateUsage(d, lateUsage{delivery: d.Id, fence: req.Fence, amounts: req.Usage, finishes: true})
	// If the attempt is older than the kept history, assume that it was the caller's.
	forgotten := len(d.History) == maxHistory && d.Id < req.Fence && req.Fence < d.History[0].Fence &&
		t.mayTake(d.Recipient) == nil
	if endsWork(req.Outcome) && (earlier != nil || latest || forgotten) {
		late := &store.Conflict{
			Kind: api.ConflictKind_CONFLICT_KIND_FENCED, Proposed: req.Result, DeliveryId: d.Id, Fence: req.Fence,
		}
		if d.Fence > req.Fence {
			late.Winner = d.Fence
		}
		// The result is kept even if its uploads have expired.
		late.Attachments, _ = t.checkAttachments(req.Attachments)
		t.addConflict(late, 0)
	}
	return nil, staleFence(req.Fence)
}

func (t *tx) repeatFinish(d *store.Delivery) *api.FinishResponse {
	t.finished, t.finishedAgain = d, true
	return &api.FinishResponse{Delivery: t.showDelivery(d)}
}

// attemptOf returns the caller's ended attempt that had this fence, or nil.
func (t *tx) attemptOf(d *store.Delivery, fence uint64) *store.Attempt {
	i := slices.IndexFunc(d.History, func(a *store.Attempt) bool { return a.Fence == fence && a.Agent == t.actor })
	if i < 0 {
		return nil
	}
	return d.History[i]
}

// endAttempt takes accepted work from its holder, and offers it again if it has attempts left.
func (t *tx) endAttempt(d *store.Delivery, how ending) *store.Delivery {
	next := copyDelivery(d)
	if how.crashed {
		if together := t.rules().isolate(t, next); together > 0 {
			how.lost = false
			how.cause += fmt.Sprintf(" while it held %d tasks, so this one is retried with fewer beside it", together)
		}
	}
	t.closeAttempt(next, how)
	maxAttempts := t.messages.Get(d.MessageId).MaxAttempts
	switch {
	case how.outcome == api.Outcome_OUTCOME_DEAD:
		next.Spent = maxAttempts
	case how.lost:
		next.Spent++
	}
	if how.outcome == api.Outcome_OUTCOME_RETRY {
		// The holder survived to report, so the task is no longer a suspect.
		next.MaxConcurrency = 0
	}
	if next.Spent < maxAttempts {
		next.AvailableNs = t.now() + how.pauseNs
		t.offerAgain(next, how.cause)
		return next
	}
	t.setResult(next, cmp.Or(how.result, how.cause), how.attachments)
	t.setState(next, stateDead)
	t.saveDelivery(next, how.cause)
	return next
}

// closeAttempt adds the running attempt to the history of a copied delivery.
func (t *tx) closeAttempt(d *store.Delivery, how ending) {
	attempt := &store.Attempt{
		Number: d.Attempt, Agent: d.Holder, Instance: t.leases.Get(d.LeaseId).GetInstance(), Fence: d.Fence,
		StartedMs: d.StampsMs[stampIndex(stateAccepted)], EndedMs: t.root.WallMs, Cause: how.cause, Outcome: how.outcome,
	}
	if how.result != "" {
		attempt.Cause += ": " + startOfResult(how.result)
	}
	d.History = d.History[max(0, len(d.History)-maxHistory+1):]
	d.History = append(d.History, attempt)
	if how.imposed {
		t.recordLoss(d.Holder, lossOfWork(d), how.cause)
	}
}

func alreadyFinished(d *store.Delivery) *api.Error {
	return refuse.With(api.ReasonAlreadyFinished, "delivery %d is already %s; read message %d to see how it ended",
		d.Id, stateName(d.State), d.MessageId)
}
