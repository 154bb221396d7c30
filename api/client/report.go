package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// longestReportPause bounds the backoff of a report, each try of which logs the whole result.
	longestReportPause = 4 * time.Second
	// mostFallbacks covers a pause that is too long, a step that is refused and a text that is too large.
	mostFallbacks = 3
	noteEscaped   = `the result was not UTF-8 text, so some of its bytes are written as escapes such as \xe9`
)

// UnrecordedError is what [Worker.OnError] gets when a worker has to give up on a result that
// the cluster neither accepted nor kept for review. It holds what may be the only copy.
type UnrecordedError struct {
	DeliveryID uint64
	Result     string
	Err        error
}

func (e *UnrecordedError) Error() string {
	return fmt.Sprintf("delivery %d: its result may not have been recorded: %v", e.DeliveryID, e.Err)
}

func (e *UnrecordedError) Unwrap() error { return e.Err }

// reporter reports the outcome of one attempt.
type reporter struct {
	*shift
	// reporting ends a little after the grace does, or after the handler returns if that is later.
	reporting context.Context
}

func isFinal(outcome api.Outcome) bool {
	return outcome == api.Outcome_OUTCOME_COMPLETED || outcome == api.Outcome_OUTCOME_FAILED
}

// escapeResult makes a result text, which is all that the cluster stores, and says so where its reader will look.
func (r reporter) escapeResult(task *Task, finish *api.FinishRequest) {
	if utf8.ValidString(finish.Result) {
		return
	}
	var text strings.Builder
	for rest := finish.Result; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&text, `\x%02x`, rest[0])
		} else {
			text.WriteString(rest[:size])
		}
		rest = rest[size:]
	}
	finish.Result = text.String()
	if finish.Outcome == api.Outcome_OUTCOME_COMPLETED {
		r.taskError(task.Id, errors.New(noteEscaped))
		// The result matters more than the note, and its report will meet whatever is wrong.
		_ = task.Progress(r.reporting, noteEscaped)
	}
}

// finishAndTake spares a busy worker one commit for each task. If it fails, a plain Finish is safe.
func (r reporter) finishAndTake(finish *api.FinishRequest) (next *api.Delivery, reported bool) {
	reply, err := r.lease.client.Commit(r.reporting, &api.CommitRequest{Meta: r.lease.Meta(), Steps: []*api.Step{
		{Step: &api.Step_Finish{Finish: finish}}, {Step: &api.Step_Take{Take: &api.TakeRequest{Queue: r.Queue}}},
	}})
	// A Finish would keep a late result twice. Nor is there time for one once the reporting has ended.
	if keptLate(err) || err != nil && r.reporting.Err() != nil {
		r.giveUp(finish, err)
		return nil, true
	}
	for _, result := range reply.GetResults() {
		if taken := result.GetTake().GetDeliveries(); len(taken) > 0 {
			next = taken[0]
		}
	}
	return next, err == nil
}

// keptLate reports whether a refusal says that the result is kept for review.
func keptLate(err error) bool {
	var refusal *api.Error
	if !errors.As(err, &refusal) {
		return false
	}
	for _, conflict := range refusal.Conflicts {
		if conflict.DeliveryId != 0 {
			return true
		}
	}
	return false
}

// conclude reports an outcome or, if the cluster refuses that, the nearest that it accepts.
func (r reporter) conclude(taking context.Context, finish *api.FinishRequest, steps []*api.Step) {
	asked := finish
	err := r.report(finish, steps)
	for i := 0; i < mostFallbacks && err != nil && !keptLate(err); i++ {
		instead := r.fallback(finish, err, len(steps) > 0)
		if instead == nil {
			break
		}
		if instead.Outcome == api.Outcome_OUTCOME_DEAD {
			err = fmt.Errorf("%w; the task is marked dead, and can be requeued", err)
		}
		r.taskError(finish.DeliveryId, err)
		finish, steps = instead, nil
		err = r.report(finish, nil)
	}
	if err != nil {
		r.giveUp(asked, err)
	} else if finish.Outcome == api.Outcome_OUTCOME_HANDED_BACK {
		// Taking more at once would spin, or rush a whole queue at a provider that is refusing.
		sleep.For(taking, workerPause)
	}
}

// giveUp ends an attempt whose outcome the cluster did not accept.
func (r reporter) giveUp(finish *api.FinishRequest, err error) {
	r.lease.abandon(finish.Fence)
	switch {
	case finish.Outcome == api.Outcome_OUTCOME_COMPLETED && !keptLate(err):
		r.OnError(&UnrecordedError{finish.DeliveryId, finish.Result, err})
	case isFinal(finish.Outcome) || api.ReasonOf(err) != api.ReasonStaleFence:
		// An attempt that the cluster ended first has lost nothing, unless it had a result.
		r.taskError(finish.DeliveryId, err)
	}
}

// fallback returns what to report instead of an outcome that the cluster refused, or nil.
// It never turns an outcome into a failure, which would cancel the task's dependants.
func (r reporter) fallback(refused *api.FinishRequest, err error, hadSteps bool) *api.FinishRequest {
	instead, reason := proto.CloneOf(refused), api.ReasonOf(err)
	switch {
	case reason == "" || isPassing(err):
		return nil
	case reason == api.ReasonUnauthenticated || reason == api.ReasonClusterChanged || reason == api.ReasonCallForgotten:
		// These say nothing of what was reported, so another outcome would not help.
		return nil
	case hadSteps:
		// Another attempt would cost as much and end the same way, unless a step only lost a race.
		// STALE_FENCE may be a step's. If it is the task's, the retry is refused in turn.
		instead.Outcome = api.Outcome_OUTCOME_DEAD
		if reason == api.ReasonConflict || reason == api.ReasonStaleFence || reason == api.ReasonClaimHeld {
			instead.Outcome = api.Outcome_OUTCOME_RETRY
		}
		instead.Result = fmt.Sprintf("the outcome was refused (%v); the result was:\n%s", err, refused.Result)
	case reason == api.ReasonTooLarge:
		caller, err := r.lease.client.GetCaller(r.reporting, &api.GetCallerRequest{})
		if err != nil {
			return nil
		}
		limit := int(caller.Limits.GetBodyBytes())
		if refused.Outcome == api.Outcome_OUTCOME_COMPLETED {
			instead.Outcome = api.Outcome_OUTCOME_DEAD
			instead.Result = fmt.Sprintf("the result was over the limit of %d bytes, so store it elsewhere and return a reference; it began:\n%s",
				limit, refused.Result)
		}
		instead.Result = strings.ToValidUTF8(instead.Result[:min(len(instead.Result), limit)], "")
	case reason == api.ReasonInvalid && refused.RetryAfter != nil:
		instead.Outcome, instead.RetryAfter = api.Outcome_OUTCOME_RETRY, nil
	default:
		return nil
	}
	return instead
}

// report goes on trying for as long as the worker runs, through its grace, and a little longer.
func (r reporter) report(finish *api.FinishRequest, steps []*api.Step) error {
	for pause := workerPause; ; pause = min(2*pause, longestReportPause) {
		err := r.finish(r.reporting, finish, steps)
		// A late result that there is no room to keep must not take a worker out of service.
		unwanted := api.ReasonOf(err) == api.ReasonQuotaExceeded && !r.lease.mayHold(finish.Fence)
		if !isPassing(err) || unwanted || r.reporting.Err() != nil {
			return err
		}
		r.taskError(finish.DeliveryId, err)
		select {
		case <-time.After(pause):
		case <-r.reporting.Done():
		case <-r.lease.client.ctx.Done():
		}
	}
}

// finish is safe to repeat: a Finish as it is, and the other steps by their key.
func (r reporter) finish(ctx context.Context, finish *api.FinishRequest, steps []*api.Step) error {
	finish, err := r.lease.client.nearestOutcome(ctx, finish)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		_, err = r.lease.client.Finish(ctx, finish)
		return err
	}
	_, err = r.lease.client.Commit(ctx, &api.CommitRequest{
		Meta:  &api.Meta{IdempotencyKey: fmt.Sprint("ruche/finish/", finish.Fence)},
		Steps: append([]*api.Step{{Step: &api.Step_Finish{Finish: finish}}}, steps...),
	})
	return err
}
