package fsm

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// maxHistory bounds the attempts kept, since hand-backs can go on for ever.
const maxHistory = 20

// finalStates maps the outcomes that end work for good.
var finalStates = map[api.Outcome]api.DeliveryState{
	api.Outcome_OUTCOME_COMPLETED: stateCompleted,
	api.Outcome_OUTCOME_FAILED:    stateFailed,
}

func (t *tx) finish(req *api.FinishRequest) (*api.FinishResponse, *api.Error) {
	if err := t.checkFinish(req); err != nil {
		return nil, err
	}
	d, err := t.ownWork(req.DeliveryId)
	if err != nil {
		return nil, err
	}
	if d.Fence != req.Fence || !t.holdsFence(req.Fence) || t.fenced != nil {
		return t.finishAgain(d, req)
	}
	leaseID := d.LeaseId
	if state, final := finalStates[req.Outcome]; final {
		d = proto.CloneOf(d)
		d.Result = req.Result
		t.stamp(d, state)
		t.save(d, "")
	} else {
		d = t.endAttempt(d, ending{cause: "it was handed back", outcome: req.Outcome})
	}
	t.endIfSpent(leaseID)
	return &api.FinishResponse{Delivery: t.showDelivery(d)}, nil
}

func (t *tx) checkFinish(req *api.FinishRequest) *api.Error {
	switch {
	case req.DeliveryId == 0 || req.Fence == 0:
		return refuse.Invalid("Finish needs the deliveryId and the fence that Take returned")
	case req.Outcome == api.Outcome_OUTCOME_UNSPECIFIED:
		return refuse.Invalid("outcome is missing; use OUTCOME_COMPLETED, OUTCOME_FAILED or OUTCOME_HANDED_BACK")
	case req.Outcome == api.Outcome_OUTCOME_HANDED_BACK && req.Result != "":
		return refuse.Invalid("work that is handed back has no result; leave it out")
	}
	return t.checkBody("the result", req.Result)
}

// finishAgain answers a Finish whose fence is not live: a repeat, a contradiction or a late result.
func (t *tx) finishAgain(d *store.Delivery, req *api.FinishRequest) (*api.FinishResponse, *api.Error) {
	if d.Fence == req.Fence && (d.State == stateCompleted || d.State == stateFailed) {
		if d.State != finalStates[req.Outcome] || d.Result != req.Result {
			return nil, alreadyFinished(d)
		}
		return &api.FinishResponse{Delivery: t.showDelivery(d)}, nil
	}
	earlier := t.attemptOf(d, req.Fence)
	if earlier.GetOutcome() == req.Outcome {
		return &api.FinishResponse{Delivery: t.showDelivery(d)}, nil
	}
	// Past the end of the history, the caller gets the benefit of the doubt.
	forgotten := len(d.History) == maxHistory && d.Id < req.Fence && req.Fence < d.History[0].Fence
	if _, final := finalStates[req.Outcome]; final && (earlier != nil || d.Fence == req.Fence || forgotten) {
		late := &store.Conflict{
			Kind: api.ConflictKind_CONFLICT_KIND_FENCED, Proposed: req.Result, DeliveryId: d.Id, Fence: req.Fence,
		}
		if d.Fence > req.Fence {
			late.Winner = d.Fence
		}
		t.lose(late, 0)
	}
	return nil, staleFence(req.Fence)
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
	lease, next := t.leases.get(d.LeaseId), proto.CloneOf(d)
	next.History = append(next.History[max(0, len(next.History)-maxHistory+1):], &store.Attempt{
		Number: d.Attempt, Agent: lease.Agent, Instance: lease.Instance, Fence: d.Fence,
		StartedMs: d.StampsMs[stampOf(stateAccepted)], EndedMs: t.root.WallMs, Cause: how.cause, Outcome: how.outcome,
	})
	if how.lost {
		next.Spent++
	}
	if next.Spent < t.messages.get(d.MessageId).MaxAttempts {
		t.offer(next, how.cause)
		return next
	}
	t.stamp(next, stateDead)
	t.save(next, how.cause)
	t.wake(Topic{topicAgent, recipientOf(d)})
	return next
}

func alreadyFinished(d *store.Delivery) *api.Error {
	return refuse.With(api.ReasonAlreadyFinished, "delivery %d is already %s; read message %d to see how it ended",
		d.Id, stateName(d.State), d.MessageId)
}
