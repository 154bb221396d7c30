package fsm

import (
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// maxSteps is the highest value that the limit on a Commit's steps can be set to.
const maxSteps = 10_000

func commitDefaults(req *api.CommitRequest) {
	// It will be refused, and defaults would swell its log entry well past the request limit.
	if len(req.Steps) > maxSteps {
		return
	}
	for _, step := range req.Steps {
		if send := step.GetSend(); send != nil {
			sendDefaults(send)
		} else if take := step.GetTake(); take != nil {
			takeDefaults(take)
		} else if claim := step.GetClaim(); claim != nil {
			claimDefaults(claim)
		}
	}
}

// commit runs the steps in order. If one is refused, execute rolls them all back.
func (t *tx) commit(req *api.CommitRequest) (*api.CommitResponse, *api.Error) {
	if err := t.checkSteps(req.Steps); err != nil {
		return nil, err
	}
	response := &api.CommitResponse{}
	var first *api.Error
	for i, step := range req.Steps {
		// After a refusal, continue only to collect conflicts. Skip the steps that cannot have one, since they can be costly.
		if refused := first != nil || t.fenced != nil; refused && !canConflict(step) {
			continue
		}
		result, err := t.step(step)
		if err != nil && first == nil {
			first = err
			if err != t.fenced {
				err.Message = fmt.Sprintf("step %d: %s", i+1, err.Message)
			}
		}
		// After a conflict or an ended fence, continue, so that every losing write and late result is kept for review.
		if err != nil && len(t.pendingConflicts) == 0 && !t.writeConflicted && t.fenced == nil && first.Reason != api.ReasonStaleFence {
			break
		}
		response.Results = append(response.Results, result)
	}
	if first == nil && t.fenced == nil && req.Submission != nil {
		first = t.recordSubmission(req.Submission)
	}
	return response, first
}

// canConflict reports whether a step can leave something behind although its commit is refused: a conflict, or late usage.
func canConflict(step *api.Step) bool {
	return step.GetPut() != nil || step.GetDelete() != nil || step.GetFinish() != nil || len(step.GetProgress().GetUsage()) > 0
}

func (t *tx) checkSteps(steps []*api.Step) *api.Error {
	if len(steps) == 0 {
		return refuse.Invalid("the commit has no steps")
	}
	if limit := t.limits().Steps; uint64(len(steps)) > limit {
		return refuse.With(api.ReasonTooLarge, "the commit has %d steps, and the limit is %d; split it", len(steps), limit)
	}
	written := map[string]bool{}
	for i, step := range steps {
		inner := requestOf(step)
		if inner == nil {
			return refuse.Invalid("step %d is empty", i+1)
		}
		if inner.GetMeta() != nil || step.GetTake().GetWait() != nil || step.GetClaim().GetWait() != nil {
			return refuse.Invalid("step %d has a meta or a wait; put meta on the commit, which never waits", i+1)
		}
		if t.agent == nil && operations[operationName(inner)].caller == agentOnly {
			return refuse.With(api.ReasonForbidden, "step %d: an operator cannot hold work or claims; use an agent's token", i+1)
		}
		key := step.GetPut().GetKey() + step.GetDelete().GetKey()
		if key != "" && written[key] {
			return refuse.Invalid("step %d writes key %s a second time; keep one write for each key", i+1, refuse.Quote(key))
		}
		written[key] = true
	}
	return nil
}

// requestOf returns nil for an empty step.
func requestOf(step *api.Step) request {
	switch s := step.GetStep().(type) {
	case *api.Step_Put:
		return s.Put
	case *api.Step_Delete:
		return s.Delete
	case *api.Step_Send:
		return s.Send
	case *api.Step_Finish:
		return s.Finish
	case *api.Step_Take:
		return s.Take
	case *api.Step_Progress:
		return s.Progress
	case *api.Step_Claim:
		return s.Claim
	case *api.Step_Release:
		return s.Release
	}
	return nil
}

func (t *tx) step(step *api.Step) (*api.StepResult, *api.Error) {
	switch s := step.Step.(type) {
	case *api.Step_Put:
		response, err := t.put(s.Put)
		return &api.StepResult{Result: &api.StepResult_Put{Put: response}}, err
	case *api.Step_Delete:
		response, err := t.delete(s.Delete)
		return &api.StepResult{Result: &api.StepResult_Delete{Delete: response}}, err
	case *api.Step_Send:
		response, err := t.send(s.Send)
		return &api.StepResult{Result: &api.StepResult_Send{Send: response}}, err
	case *api.Step_Finish:
		response, err := t.finish(s.Finish)
		return &api.StepResult{Result: &api.StepResult_Finish{Finish: response}}, err
	case *api.Step_Take:
		response, err := t.take(s.Take)
		return &api.StepResult{Result: &api.StepResult_Take{Take: response}}, err
	case *api.Step_Progress:
		response, err := t.progress(s.Progress)
		return &api.StepResult{Result: &api.StepResult_Progress{Progress: response}}, err
	case *api.Step_Claim:
		response, err := t.claim(s.Claim)
		return &api.StepResult{Result: &api.StepResult_Claim{Claim: response}}, err
	case *api.Step_Release:
		response, err := t.release(s.Release)
		return &api.StepResult{Result: &api.StepResult_Release{Release: response}}, err
	}
	panic(fmt.Sprintf("fsm: no handler for step %T", step.Step))
}

func (t *tx) completeCommit(response *api.CommitResponse) *api.Error {
	// Work that a later step finished no longer has its fence, and that is no reason to refuse.
	finished := map[uint64]bool{}
	var taken []*api.Delivery
	for _, result := range slices.Backward(response.Results) {
		if d := result.GetFinish().GetDelivery(); d != nil && d.State != stateAccepted {
			finished[d.Id] = true
		}
		for _, d := range result.GetTake().GetDeliveries() {
			if !finished[d.Id] && !t.holdsFence(d.Fence) {
				return staleFence(d.Fence)
			}
		}
		taken = append(taken, result.GetTake().GetDeliveries()...)
		if claimed := result.GetClaim(); claimed != nil {
			if err := t.completeClaim(claimed); err != nil {
				return err
			}
		}
	}
	t.addBodies(taken)
	return nil
}
