package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// maxReportBackoff bounds the backoff between retries of a report. Each retry writes the whole result to the Raft log.
	maxReportBackoff = 4 * time.Second
	// maxFallbacks allows one fallback each for an invalid retry delay, a refused step or suspension, an oversized result
	// and a lost upload.
	maxFallbacks = 4
	noteEscaped  = `the result was not UTF-8 text, so some of its bytes are written as escapes such as \xe9`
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
	*workerLoop
	// reporting ends closeTimeout after the grace ends, or after the handler returns if that is later.
	reporting context.Context
	span      optionalSpan
}

func isFinal(outcome api.Outcome) bool {
	return outcome == api.Outcome_OUTCOME_COMPLETED || outcome == api.Outcome_OUTCOME_FAILED
}

// escapeResult escapes the bytes of a result that are not UTF-8, because the cluster stores only text. It records that
// it did so in the task's progress note.
func (r reporter) escapeResult(task *Task, finish *api.FinishRequest) {
	if utf8.ValidString(finish.Result) {
		return
	}
	var text strings.Builder
	for rest := finish.Result; rest != ""; {
		char, size := utf8.DecodeRuneInString(rest)
		if char == utf8.RuneError && size == 1 {
			fmt.Fprintf(&text, `\x%02x`, rest[0])
		} else {
			text.WriteString(rest[:size])
		}
		rest = rest[size:]
	}
	finish.Result = text.String()
	if finish.Outcome == api.Outcome_OUTCOME_COMPLETED {
		r.taskError(task.Id, errors.New(noteEscaped))
		// The error can be ignored: the result matters more than the note, and its report will hit the same problem.
		_ = task.Progress(r.reporting, noteEscaped)
	}
}

// finishAndTake finishes a task and takes the next in one commit. If reported is false, a plain Finish is safe.
func (r reporter) finishAndTake(finish *api.FinishRequest) (next *api.Delivery, reported bool) {
	reply, err := r.lease.client.Commit(r.reporting, &api.CommitRequest{Meta: r.lease.Meta(), Steps: []*api.Step{
		{Step: &api.Step_Finish{Finish: finish}}, {Step: &api.Step_Take{Take: r.nextTake()}},
	}})
	// Do not fall back to Finish if it would store a late result twice, or if there is no time left to report.
	if keptForReview(err) || err != nil && r.reporting.Err() != nil {
		r.giveUp(finish, err)
		return nil, true
	}
	if err == nil {
		r.span.end(finish.Outcome)
	}
	for _, result := range reply.GetResults() {
		if taken := result.GetTake().GetDeliveries(); len(taken) > 0 {
			next = taken[0]
		}
	}
	return next, err == nil
}

// keptForReview reports whether a refusal says that the result is kept for review.
func keptForReview(err error) bool {
	refusal, _ := errors.AsType[*api.Error](err)
	return slices.ContainsFunc(refusal.GetConflicts(), func(c *api.Conflict) bool { return c.DeliveryId != 0 })
}

// reportWithFallback reports an outcome or, if the cluster refuses that, the nearest that it accepts.
func (r reporter) reportWithFallback(taking context.Context, finish *api.FinishRequest, steps []*api.Step) {
	asked := finish
	err := r.report(finish, steps)
	for i := 0; i < maxFallbacks && err != nil && !keptForReview(err); i++ {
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
		// Taking again immediately would busy-loop, or send a whole queue to a provider that is rate-limiting.
		sleep.For(taking, workerRetryDelay)
	}
}

// giveUp ends an attempt whose outcome the cluster did not accept.
func (r reporter) giveUp(finish *api.FinishRequest, err error) {
	r.lease.abandonIfTracked(finish.Fence)
	switch {
	case finish.Outcome == api.Outcome_OUTCOME_COMPLETED && !keptForReview(err):
		r.OnError(&UnrecordedError{finish.DeliveryId, finish.Result, err})
	case isFinal(finish.Outcome) || api.ReasonOf(err) != api.ReasonStaleFence:
		// STALE_FENCE is only worth reporting if the attempt had a final outcome, which is now lost.
		r.taskError(finish.DeliveryId, err)
	}
}

// fallback returns what to report instead of an outcome that the cluster refused, or nil.
// It never turns an outcome into a failure, which would cancel the task's dependants. It keeps the usage, which the
// cluster counts only once for an attempt.
func (r reporter) fallback(refused *api.FinishRequest, err error, hadSteps bool) *api.FinishRequest {
	instead, reason := proto.CloneOf(refused), api.ReasonOf(err)
	switch {
	case reason == "" || isTransient(err):
		return nil
	case reason == api.ReasonUnauthenticated || reason == api.ReasonClusterChanged || reason == api.ReasonCallForgotten:
		// These refusals do not depend on the outcome, so another outcome would not help.
		return nil
	case refused.Outcome == api.Outcome_OUTCOME_SUSPENDED:
		if reason == api.ReasonStaleFence {
			return nil
		}
		// The next attempt would ask for the same wait.
		instead.Outcome, instead.WaitFor, instead.WaitTimeout = api.Outcome_OUTCOME_DEAD, nil, nil
		instead.Result = fmt.Sprintf("its suspension was refused (%v)", err)
	case hadSteps:
		// Another attempt would be refused in the same way, unless a step only lost a race.
		// STALE_FENCE may refer to a step's fence. If it refers to the task's, the retry is refused too.
		instead.Outcome = api.Outcome_OUTCOME_DEAD
		if reason == api.ReasonConflict || reason == api.ReasonStaleFence || reason == api.ReasonClaimHeld {
			instead.Outcome, instead.Attachments = api.Outcome_OUTCOME_RETRY, nil
		}
		instead.Result = fmt.Sprintf("the outcome was refused (%v); the result was:\n%s", err, refused.Result)
	case reason == api.ReasonNotFound && len(refused.Attachments) > 0:
		instead.Outcome, instead.Attachments = api.Outcome_OUTCOME_DEAD, nil
		instead.Result = fmt.Sprintf("its attachments were refused (%v); the result was:\n%s", err, refused.Result)
	case reason == api.ReasonTooLarge:
		return r.shortened(instead, err)
	case reason == api.ReasonInvalid && refused.RetryAfter != nil:
		instead.Outcome, instead.RetryAfter = api.Outcome_OUTCOME_RETRY, nil
	default:
		return nil
	}
	return instead
}

// shortened cuts the result of an outcome that was refused as too large. It returns nil if the cluster does not answer.
func (r reporter) shortened(finish *api.FinishRequest, refusal error) *api.FinishRequest {
	caller, err := r.lease.client.GetCaller(r.reporting, &api.GetCallerRequest{})
	if err != nil {
		return nil
	}
	limit := int(caller.Limits.GetBodyBytes())
	why := fmt.Sprintf("the result was over the limit of %d bytes, so attach it or store it elsewhere", limit)
	tooLarge, _ := errors.AsType[*api.Error](refusal)
	if tooLarge.Header == nil && len(finish.Result) <= limit {
		// A proxy has a lower limit, and does not say what it is.
		limit, why = len(finish.Result)/4, fmt.Sprintf("the result was refused (%v)", refusal)
	}
	if finish.Outcome == api.Outcome_OUTCOME_COMPLETED {
		finish.Outcome, finish.Result = api.Outcome_OUTCOME_DEAD, why+"; it began:\n"+finish.Result
	}
	finish.Result = strings.ToValidUTF8(finish.Result[:min(len(finish.Result), limit)], "")
	return finish
}

// report retries transient failures until r.reporting ends.
func (r reporter) report(finish *api.FinishRequest, steps []*api.Step) error {
	for delay := workerRetryDelay; ; delay = min(2*delay, maxReportBackoff) {
		err := r.finish(r.reporting, finish, steps)
		// If the conflict quota has no room for a late result, retrying would block the worker indefinitely.
		noRoom := api.ReasonOf(err) == api.ReasonQuotaExceeded && !r.lease.mayHold(finish.Fence)
		if !isTransient(err) || noRoom || r.reporting.Err() != nil {
			return err
		}
		r.taskError(finish.DeliveryId, err)
		select {
		case <-time.After(delay):
		case <-r.reporting.Done():
		case <-r.lease.client.ctx.Done():
		}
	}
}

// finish is safe to repeat: Finish is idempotent, and a commit with other steps has an idempotency key.
func (r reporter) finish(ctx context.Context, finish *api.FinishRequest, steps []*api.Step) error {
	finish, err := r.lease.client.supportedOutcome(ctx, finish)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		_, err = r.lease.client.Finish(ctx, finish)
	} else {
		err = r.commit(ctx, finish, steps)
	}
	if err == nil {
		r.span.end(finish.Outcome)
	}
	return err
}

func (r reporter) commit(ctx context.Context, finish *api.FinishRequest, steps []*api.Step) error {
	// Follow-ups join the job of a task that has just finished. A sleep's memo needs the fence, which the Finish ends.
	position := 0
	if finish.Outcome == api.Outcome_OUTCOME_SUSPENDED {
		position = len(steps)
	}
	_, err := r.lease.client.Commit(ctx, &api.CommitRequest{
		Meta:  &api.Meta{IdempotencyKey: fmt.Sprint("ruche/finish/", finish.Fence)},
		Steps: slices.Insert(slices.Clone(steps), position, &api.Step{Step: &api.Step_Finish{Finish: finish}}),
	})
	return err
}
