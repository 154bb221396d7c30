package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// keptResultBytes is how much of a result that the cluster refuses is kept with the failure.
const keptResultBytes = 512

// ErrHandBack, returned by a [Handler], offers the task again at once and at no cost in attempts.
var ErrHandBack = errors.New("ruche: handed back")

// errTimedOut is the cause of a task's context ending at its attempt timeout.
var errTimedOut = fmt.Errorf("ruche: the attempt ran past its timeout: %w", context.DeadlineExceeded)

// verdict is a handler's error, with the outcome that it asks for.
type verdict struct {
	error
	outcome api.Outcome
	after   *durationpb.Duration
}

func (v verdict) Unwrap() error { return v.error }

// Fail marks a [Handler]'s error as permanent: the task is not tried again, and its dependants are cancelled.
func Fail(err error) error {
	return verdict{error: orUnexplained(err), outcome: api.Outcome_OUTCOME_FAILED}
}

// RetryAfter makes a [Handler]'s error retry after this pause instead of the task's backoff.
func RetryAfter(pause time.Duration, err error) error {
	return verdict{orUnexplained(err), api.Outcome_OUTCOME_RETRY, durationpb.New(max(pause, 0))}
}

func orUnexplained(err error) error {
	if err == nil {
		return errors.New("the handler gave no reason")
	}
	return err
}

// Task is one attempt at some work.
type Task struct {
	*api.Delivery
	lease *Lease
	steps []*api.Step
}

// Lease returns the lease that holds the task, for claims that it needs.
func (t *Task) Lease() *Lease {
	return t.lease
}

// Meta returns a new Meta that lets a request apply only while this attempt holds the task.
func (t *Task) Meta() *api.Meta {
	return &api.Meta{Fences: []uint64{t.Fence}}
}

// Progress shows that the task is moving, with a note for people.
func (t *Task) Progress(ctx context.Context, note string) error {
	_, err := t.lease.client.Progress(ctx, &api.ProgressRequest{DeliveryId: t.Id, Fence: t.Fence, Note: note})
	return err
}

// Save stores a checkpoint, which the next attempt finds in its Checkpoint. It counts as progress.
func (t *Task) Save(ctx context.Context, checkpoint string) error {
	_, err := t.lease.client.Progress(ctx, &api.ProgressRequest{DeliveryId: t.Id, Fence: t.Fence, Checkpoint: &checkpoint})
	return err
}

// OnComplete adds writes and follow-ups that apply together with the task's
// completion, and so exactly once. If one is refused, the task is retried.
func (t *Task) OnComplete(steps ...*api.Step) {
	t.steps = append(t.steps, steps...)
}

// perform runs the handler on a task and reports the outcome.
func (s *shift) perform(ctx context.Context, task *Task) {
	held := s.lease.Holding(task.Fence)
	if held.Err() != nil {
		return
	}
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(held, func() { stop(context.Cause(held)) })()
	if left := task.AttemptRemaining; left != nil {
		var cancel context.CancelFunc
		working, cancel = context.WithTimeoutCause(working, left.AsDuration(), errTimedOut)
		defer cancel()
	}
	result, err := s.call(working, task)
	finish := outcomeOf(result, err, context.Cause(working))
	finish.DeliveryId, finish.Fence = task.Id, task.Fence

	err = s.report(ctx, finish, task.steps)
	if instead := fallback(finish, err, len(task.steps) > 0); instead != nil {
		s.OnError(fmt.Errorf("task %d: %w", task.Id, err))
		err = s.report(ctx, instead, nil)
	}
	if err != nil {
		// If the task is somehow still held, the next renewal hands it back.
		s.lease.mu.Lock()
		s.lease.disown(task.Fence)
		s.lease.mu.Unlock()
		if finish.Outcome != api.Outcome_OUTCOME_HANDED_BACK || api.ReasonOf(err) != api.ReasonStaleFence {
			s.OnError(fmt.Errorf("task %d: %w", task.Id, err))
		}
	}
}

// call keeps one task's panic from costing the others an attempt.
func (s *shift) call(ctx context.Context, task *Task) (result string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			s.OnError(fmt.Errorf("task %d: %w", task.Id, err))
		}
	}()
	return s.handle(ctx, task)
}

// outcomeOf reads a handler's return. stopped is why its context had ended, if it had.
func outcomeOf(result string, err, stopped error) *api.FinishRequest {
	asked := verdict{outcome: api.Outcome_OUTCOME_RETRY}
	switch {
	case err == nil:
		// Even if it is late: the cluster then keeps the result for review.
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result}
	case errors.As(err, &asked):
	case errors.Is(stopped, errTimedOut):
		err = errTimedOut
	case errors.Is(err, ErrHandBack) || stopped != nil:
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_HANDED_BACK}
	}
	return &api.FinishRequest{Outcome: asked.outcome, RetryAfter: asked.after, Result: strings.ToValidUTF8(err.Error(), "\uFFFD")}
}

// fallback returns what to report instead of an outcome that the cluster refused, or nil.
func fallback(refused *api.FinishRequest, err error, hadSteps bool) *api.FinishRequest {
	instead := &api.FinishRequest{DeliveryId: refused.DeliveryId, Fence: refused.Fence, Outcome: refused.Outcome}
	switch reason := api.ReasonOf(err); {
	case reason == api.ReasonInvalid || reason == api.ReasonTooLarge:
		// Another attempt would cost as much, and end the same way.
		if refused.Outcome == api.Outcome_OUTCOME_COMPLETED {
			instead.Outcome = api.Outcome_OUTCOME_FAILED
		}
	case !hadSteps || refused.Outcome != api.Outcome_OUTCOME_COMPLETED ||
		reason == "" || reason == api.ReasonStaleFence || isPassing(err):
		return nil
	default:
		instead.Outcome = api.Outcome_OUTCOME_RETRY
	}
	instead.Result = fmt.Sprintf("the outcome was refused (%v); the result began %q",
		err, refused.Result[:min(len(refused.Result), keptResultBytes)])
	return instead
}

// report goes on trying for as long as the worker runs, and a little longer: the work has been paid for.
func (s *shift) report(ctx context.Context, finish *api.FinishRequest, steps []*api.Step) error {
	reporting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, cancel) })()
	for {
		var err error
		if c := s.lease.client; len(steps) == 0 || finish.Outcome != api.Outcome_OUTCOME_COMPLETED {
			_, err = c.Finish(reporting, finish)
		} else {
			// A Finish can be repeated as it is; the other steps need a key.
			_, err = c.Commit(reporting, &api.CommitRequest{
				Meta:  &api.Meta{IdempotencyKey: fmt.Sprint("ruche/finish/", finish.Fence)},
				Steps: append([]*api.Step{{Step: &api.Step_Finish{Finish: finish}}}, steps...),
			})
		}
		if !isPassing(err) || reporting.Err() != nil {
			return err
		}
		s.OnError(fmt.Errorf("task %d: %w", finish.DeliveryId, err))
		sleep(reporting, workerPause)
	}
}
