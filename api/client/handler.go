package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/ruchehq/ruche/api"
)

var (
	// errTimedOut is the cause of a task's context ending at its attempt timeout.
	errTimedOut  = fmt.Errorf("ruche: the attempt ran past its timeout: %w", context.DeadlineExceeded)
	errNotOnFail = errors.New("it failed, so its OnComplete steps were left out; give OnFail those that a failure should apply")
	errNoError   = errors.New("no error; return ErrSuspended from the handler")
)

// runTask runs the handler on a task and reports the outcome. It returns the next task, if the reply included one.
// taking ends when the worker must stop taking tasks.
func (loop *workerLoop) runTask(taking context.Context, task *Task) *api.Delivery {
	loop.passTurn(task)
	held := loop.lease.reserve(task.Fence)
	if cmp.Or(taking.Err(), held.Err()) != nil {
		loop.lease.abandonIfTracked(task.Fence)
		return nil
	}
	task.span = loop.lease.client.startAttempt(task.Delivery)
	// The reporter ends it sooner if the cluster accepts an outcome.
	defer task.span.end(api.Outcome_OUTCOME_UNSPECIFIED)
	finish := loop.attempt(taking, held, task)
	finish.DeliveryId, finish.Fence = task.Id, task.Fence
	reporting, done := withDelayedCancel(loop.working, closeTimeout, ErrStopping)
	defer done()
	defer task.attached.close(reporting)
	r := reporter{loop, task.span.enter(reporting), task.span}
	r.escapeResult(task, finish)
	steps := task.stepsFor(finish.Outcome)
	if finish.Outcome == api.Outcome_OUTCOME_FAILED && len(steps) == 0 && len(task.onComplete) > 0 {
		loop.taskError(task.Id, errNotOnFail)
	}
	if isFinal(finish.Outcome) && len(steps) == 0 && cmp.Or(taking.Err(), held.Err()) == nil {
		if next, reported := r.finishAndTake(finish); reported {
			return next
		}
	}
	r.reportWithFallback(taking, finish, steps)
	return nil
}

func (loop *workerLoop) taskError(id uint64, err error) {
	loop.OnError(fmt.Errorf("delivery %d: %w", id, err))
}

// attempt runs the handler under a context that ends when the grace ends, the fence is lost or the attempt times out.
func (loop *workerLoop) attempt(taking, held context.Context, task *Task) *api.FinishRequest {
	working, stop := context.WithCancelCause(task.span.enter(loop.working))
	defer stop(nil)
	defer context.AfterFunc(held, func() { stop(context.Cause(held)) })()
	if left := task.AttemptRemaining; left != nil {
		var cancel context.CancelFunc
		working, cancel = loop.lease.withAttemptTimeout(working, task.Fence, left.AsDuration())
		defer cancel()
	}
	task.working = working
	task.output.task = task
	result, err := loop.callHandler(working, task)
	// The fence and taking are checked too. A handler that watches a claim can see a lapse before working ends, and a
	// program that is shutting down may close resources that its handlers use. Neither is the task's fault.
	stopped := cmp.Or(context.Cause(working), context.Cause(loop.lease.Holding(task.Fence)), context.Cause(taking))
	// Steps that other goroutines are still running must stop, and report what they have used.
	stop(errReturned)
	usage := task.run.end()
	task.output.close(loop.working)
	finish := outcomeOf(result, err, stopped)
	if task.run.stopped != nil {
		finish = &api.FinishRequest{Outcome: api.Outcome_OUTCOME_RETRY, Result: task.run.stopped.Error()}
	} else if task.run.isSuspended() {
		finish = task.run.suspension()
		if !errors.Is(err, ErrSuspended) {
			loop.taskError(task.Id, fmt.Errorf("it is suspended because a call must wait, although its handler returned %w",
				cmp.Or(err, errNoError)))
		}
	}
	finish.Usage = usage
	if isFinal(finish.Outcome) || finish.Outcome == api.Outcome_OUTCOME_DEAD {
		finish.Attachments = task.attached.list()
	}
	return finish
}

// callHandler recovers from a panic, so that the worker's other tasks do not each lose an attempt.
func (loop *workerLoop) callHandler(ctx context.Context, task *Task) (result string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			loop.taskError(task.Id, err)
		}
	}()
	return loop.handle(ctx, task)
}

// outcomeOf converts a handler's return values to a Finish. stopped is why the handler was told to stop, or nil.
func outcomeOf(result string, err, stopped error) *api.FinishRequest {
	asked := outcomeError{outcome: api.Outcome_OUTCOME_RETRY}
	timedOut := errors.Is(stopped, errTimedOut)
	// Some handlers wrap every error in Fail. If the error only says that the handler was stopped, the task has not
	// failed.
	interrupted := stopped != nil &&
		(errors.Is(err, stopped) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded))
	switch {
	case err == nil:
		// A late result is reported too: the cluster keeps it for review.
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result}
	case errors.Is(err, ErrSuspended):
		// If a call is waiting, the caller reports a suspension instead.
		asked.outcome, err = api.Outcome_OUTCOME_DEAD, errNotWaiting
	case !interrupted && errors.As(err, &asked):
	case timedOut:
		err = errTimedOut
	case errors.Is(err, ErrHandBack) || stopped != nil:
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_HANDED_BACK}
	}
	return &api.FinishRequest{Outcome: asked.outcome, RetryAfter: asked.after, Result: err.Error()}
}
