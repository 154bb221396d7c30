package client

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The limits on each commit that Submit makes.
const (
	maxCommitSteps = 250
	maxCommitBytes = 1 << 20
)

// StepError is the failure of one of a job's steps, or the refusal of one of a task's children.
type StepError struct {
	// Index is the step's place in the list given to [Client.Submit] or [Task.Gather], from 0.
	Index int
	Step  string
	Err   error
}

func (e *StepError) Error() string {
	return fmt.Sprintf("step %q: %v", e.Step, e.Err)
}

// Unwrap returns the refusal.
func (e *StepError) Unwrap() error {
	return e.Err
}

// Submit sends a job's steps, each after those named in its AfterSteps, and
// returns their replies in the order given. Each needs a Step name of its own.
// progress, if not nil, is called with the number of steps sent so far.
//
// It is safe to run again, from any process of the same agent: a step that the
// job already has keeps its id, and is marked Existing. After an error, the
// steps that were sent have their replies and the others nil.
//
// The job is open from the first commit to the last, so it cannot settle half sent. After
// an error it stays open until a Submit with the same first step succeeds, or until
// [Client.CloseJob]. A cluster at feature level 1 keeps no job open.
func (c *Client) Submit(ctx context.Context, job string, steps []*api.SendRequest, progress func(sent int)) ([]*api.SendResponse, error) {
	return c.Resubmit(ctx, job, steps, nil, progress)
}

// Resubmit is [Client.Submit] for a caller that knows which steps the job already has. It repeats
// those first, so that one whose content has changed is refused before any new step is sent.
func (c *Client) Resubmit(
	ctx context.Context, job string, steps []*api.SendRequest, known map[string]bool, progress func(sent int),
) ([]*api.SendResponse, error) {
	if job == "" {
		return nil, refuse.Invalid("the job has no name")
	}
	sorted, err := sortSteps(steps)
	if err != nil {
		return nil, err
	}
	replies := make([]*api.SendResponse, len(steps))
	keepsOpen, err := c.Supports(ctx, api.FeatureJobSubmissions)
	if err != nil {
		return replies, err
	}
	batches := sendBatches{order: knownFirst(steps, sorted, known), maxSteps: maxCommitSteps, maxBytes: maxCommitBytes}
	for _, step := range steps {
		send := proto.CloneOf(step)
		send.Job = job
		batches.sends = append(batches.sends, send)
	}
	sent := 0
	return replies, batches.each(func(batch []*api.Step, chosen []int) error {
		commit := &api.CommitRequest{Steps: batch}
		if keepsOpen {
			// The name must not depend on how far an earlier run got.
			commit.Submission = &api.Submission{Job: job, Name: steps[sorted[0]].Step, Last: sent+len(batch) == len(steps)}
		}
		committed, err := c.Commit(ctx, commit)
		if err != nil {
			return err
		}
		for n, result := range committed.Results {
			replies[chosen[n]] = result.GetSend()
		}
		sent += len(batch)
		if progress != nil {
			progress(sent)
		}
		return nil
	})
}

func knownFirst(steps []*api.SendRequest, order []int, known map[string]bool) []int {
	var old, fresh []int
	for _, i := range order {
		if known[steps[i].Step] {
			old = append(old, i)
		} else {
			fresh = append(fresh, i)
		}
	}
	return slices.Concat(old, fresh)
}

// sortSteps puts each step after its prerequisites, and otherwise keeps the order.
// A prerequisite that is not in the list must have been submitted before.
func sortSteps(steps []*api.SendRequest) (order []int, err error) {
	index := map[string]int{}
	for i, step := range steps {
		if _, repeated := index[step.GetStep()]; repeated || step.GetStep() == "" {
			return nil, &StepError{i, step.GetStep(), refuse.Invalid("each step needs a name of its own")}
		}
		index[step.Step] = i
	}
	entered, placed := make([]bool, len(steps)), make([]bool, len(steps))
	var place func(i int) error
	place = func(i int) error {
		if placed[i] {
			return nil
		}
		if entered[i] {
			return &StepError{i, steps[i].Step, refuse.Invalid("it waits for itself, directly or through others; break the cycle")}
		}
		entered[i] = true
		for _, name := range steps[i].AfterSteps {
			if j, listed := index[name]; listed {
				if err := place(j); err != nil {
					return err
				}
			}
		}
		placed[i], order = true, append(order, i)
		return nil
	}
	for i := range steps {
		if err := place(i); err != nil {
			return nil, err
		}
	}
	return order, nil
}
