package client

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// ErrHandBack is what a [Handler] returns to offer the task again at once, without using up an attempt.
var ErrHandBack = errors.New("ruche: handed back")

// outcomeError is a handler's error together with the outcome that it requests.
type outcomeError struct {
	error
	outcome api.Outcome
	after   *durationpb.Duration
}

func (v outcomeError) Unwrap() error { return v.error }

// Fail marks a [Handler]'s error as permanent: the task's dependants are cancelled,
// and it is not tried again unless it is requeued.
func Fail(err error) error {
	return outcomeError{error: orNoReason(err), outcome: api.Outcome_OUTCOME_FAILED}
}

// RetryAfter makes a [Handler]'s error retry after this pause instead of the task's backoff.
func RetryAfter(pause time.Duration, err error) error {
	return outcomeError{orNoReason(err), api.Outcome_OUTCOME_RETRY, durationpb.New(max(pause, 0))}
}

// HandBackAfter makes a [Handler]'s error offer the task again after this pause, without using up an attempt.
// It is for problems that the task did not cause, such as a provider's rate limit.
func HandBackAfter(pause time.Duration, err error) error {
	return outcomeError{orNoReason(err), api.Outcome_OUTCOME_HANDED_BACK, durationpb.New(max(pause, 0))}
}

func orNoReason(err error) error {
	if err == nil {
		return errors.New("the handler gave no reason")
	}
	return err
}

// Task is one attempt at some work. Its methods are safe for concurrent use, except OnComplete and OnFail.
type Task struct {
	*api.Delivery
	lease *Lease
	loop  *workerLoop
	// working is the context that the handler was given.
	working context.Context
	span    optionalSpan
	// These are the steps that apply with a completion, and with a failure.
	onComplete, onFail []*api.Step

	run      runState
	memos    savedMemos
	children savedChildren
	attached resultFiles
	output   Output
}

// Lease returns the lease that holds the task, for claims that it needs.
// They outlast the task unless the handler releases them.
func (t *Task) Lease() *Lease {
	return t.lease
}

// Meta returns a new Meta that lets a request apply only while this attempt holds the task.
func (t *Task) Meta() *api.Meta {
	return &api.Meta{Fences: []uint64{t.Fence}}
}

// Progress records that the task is advancing, with a human-readable note.
func (t *Task) Progress(ctx context.Context, note string) error {
	return t.progress(ctx, &api.ProgressRequest{Note: note})
}

// Save stores a checkpoint, which the next attempt finds in its Checkpoint. It counts as progress.
func (t *Task) Save(ctx context.Context, checkpoint string) error {
	return t.progress(ctx, &api.ProgressRequest{Checkpoint: &checkpoint})
}

// OnComplete adds writes and follow-ups that apply together with the task's completion, and so exactly once.
// If one loses a race, the task is retried. If one is refused for any other reason, the task is dead,
// with its result kept. It is not safe for concurrent use.
func (t *Task) OnComplete(steps ...*api.Step) {
	t.onComplete = append(t.onComplete, steps...)
}

// OnFail is like [Task.OnComplete], for steps that apply if the handler returns an error from [Fail].
func (t *Task) OnFail(steps ...*api.Step) {
	t.onFail = append(t.onFail, steps...)
}

// stepsFor returns the steps that go with an outcome.
func (t *Task) stepsFor(outcome api.Outcome) []*api.Step {
	switch outcome {
	case api.Outcome_OUTCOME_COMPLETED:
		return t.onComplete
	case api.Outcome_OUTCOME_FAILED:
		return t.onFail
	case api.Outcome_OUTCOME_SUSPENDED:
		return t.suspensionSteps()
	default:
		return nil
	}
}
