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
)

// perform runs the handler on a task and reports the outcome. It returns the next task, if that came with the reply.
// taking ends when the worker is to take no more.
func (s *shift) perform(taking context.Context, task *Task) *api.Delivery {
	held := s.lease.answerFor(task.Fence)
	if cmp.Or(taking.Err(), held.Err()) != nil {
		s.lease.abandon(task.Fence)
		return nil
	}
	finish := s.attempt(taking, held, task)
	finish.DeliveryId, finish.Fence = task.Id, task.Fence
	reporting, done := outlast(s.working, closeTimeout, ErrStopping)
	defer done()
	r := reporter{s, reporting}
	r.escapeResult(task, finish)
	steps := task.stepsFor(finish.Outcome)
	if finish.Outcome == api.Outcome_OUTCOME_FAILED && len(steps) == 0 && len(task.onComplete) > 0 {
		s.taskError(task.Id, errNotOnFail)
	}
	if isFinal(finish.Outcome) && len(steps) == 0 && cmp.Or(taking.Err(), held.Err()) == nil {
		if next, reported := r.finishAndTake(finish); reported {
			return next
		}
	}
	r.conclude(taking, finish, steps)
	return nil
}

func (s *shift) taskError(id uint64, err error) {
	s.OnError(fmt.Errorf("delivery %d: %w", id, err))
}

// attempt runs the handler under a context that ends with the grace, the fence or the attempt's time.
func (s *shift) attempt(taking, held context.Context, task *Task) *api.FinishRequest {
	working, stop := context.WithCancelCause(s.working)
	defer stop(nil)
	defer context.AfterFunc(held, func() { stop(context.Cause(held)) })()
	if left := task.AttemptRemaining; left != nil {
		var cancel context.CancelFunc
		working, cancel = s.lease.withAttemptTimeout(working, task.Fence, left.AsDuration())
		defer cancel()
	}
	result, err := s.call(working, task)
	// A handler that watches a claim can hear of a lapse before working does. And a program
	// that is shutting down may close what its handlers use, which is no fault of their tasks.
	stopped := cmp.Or(context.Cause(working), context.Cause(s.lease.Holding(task.Fence)), context.Cause(taking))
	return outcomeOf(result, err, stopped)
}

// call keeps one task's panic from costing the others an attempt.
func (s *shift) call(ctx context.Context, task *Task) (result string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			s.taskError(task.Id, err)
		}
	}()
	return s.handle(ctx, task)
}

// outcomeOf reads a handler's return. stopped is why it may have been cut short, if it may.
func outcomeOf(result string, err, stopped error) *api.FinishRequest {
	asked := verdict{outcome: api.Outcome_OUTCOME_RETRY}
	timedOut := errors.Is(stopped, errTimedOut)
	// A handler that wraps every error in Fail has not judged the task by being stopped.
	interrupted := stopped != nil &&
		(errors.Is(err, stopped) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded))
	switch {
	case err == nil:
		// Even if it is late: the cluster then keeps the result for review.
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result}
	case !interrupted && errors.As(err, &asked):
	case timedOut:
		err = errTimedOut
	case errors.Is(err, ErrHandBack) || stopped != nil:
		return &api.FinishRequest{Outcome: api.Outcome_OUTCOME_HANDED_BACK}
	}
	return &api.FinishRequest{Outcome: asked.outcome, RetryAfter: asked.after, Result: err.Error()}
}
