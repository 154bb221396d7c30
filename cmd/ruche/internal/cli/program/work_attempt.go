package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// These are EX_DATAERR and EX_TEMPFAIL of sysexits.h, which no program gives by accident.
	codeFail     = 65
	codeHandBack = 75
	// handBackPause keeps a task that every worker hands back from spinning.
	handBackPause = time.Second
	// termToKill is the most time that a program gets after the grace. It leaves 2 of Kubernetes' 30 seconds to report in.
	termToKill = 3 * time.Second
	// variableBytes is well within what any system allows one variable.
	variableBytes = 32 << 10
	// keptOutputBytes is how much output goes with the reason why a task is dead.
	keptOutputBytes = 64 << 10
	// maxStartFailures is how many times in a row the program may fail to start.
	maxStartFailures = 3
)

// worker runs a program for each task.
type worker struct {
	wrapper
	queues []string
	client *client.Client
	log    *workLog
	// aborted ends at a second signal, when programs are to be killed at once.
	aborted context.Context
	giveUp  context.CancelCauseFunc
	// running counts the programs that run now.
	running, startFailures atomic.Int32
}

// outcomeStopped is the outcome of a program that was told to stop. Its task is handed back if it is still held and the cluster answers.
const outcomeStopped = api.Outcome_OUTCOME_UNSPECIFIED

// attemptResult is an outcome, with the result or else the reason.
type attemptResult struct {
	outcome api.Outcome
	text    string
	// unconfirmed is the output of a program that exited with 0 after it was told to stop.
	unconfirmed string
}

func (w *worker) handle(ctx context.Context, task *client.Task) (string, error) {
	start := time.Now()
	w.running.Add(1)
	end := w.attempt(ctx, task)
	w.running.Add(-1)
	w.log.attempt(task.Delivery, end, time.Since(start))
	switch {
	case end.outcome == api.Outcome_OUTCOME_COMPLETED:
		return end.text, nil
	case end.outcome == api.Outcome_OUTCOME_FAILED:
		return "", client.Fail(errors.New(end.text))
	case end.outcome == api.Outcome_OUTCOME_RETRY:
		return "", errors.New(end.text)
	case end.outcome == api.Outcome_OUTCOME_DEAD:
		return "", w.markDead(ctx, task, end.text)
	case end.unconfirmed != "":
		if err := w.handBack(ctx, task); err != nil {
			w.log.warn(&client.UnrecordedError{DeliveryID: task.Id, Result: end.unconfirmed, Err: err})
			return "", client.ErrHandBack
		}
		// The fence has ended, so the cluster keeps this for review and does not take it for the result.
		return end.unconfirmed, nil
	case end.outcome == outcomeStopped, end.outcome == api.Outcome_OUTCOME_SUSPENDED:
		tracing.Reported(ctx, end.outcome)
		// After a suspension the fence has ended, so this changes nothing. It matters if the suspension never arrived.
		return "", client.ErrHandBack
	}
	pause := handBackPause
	if timeout, ok := ctx.Deadline(); ok {
		// To pause until the timeout would cost an attempt.
		pause = min(pause, time.Until(timeout)/2)
	}
	sleep.For(ctx, pause)
	return "", client.ErrHandBack
}

// markDead ends the attempt, and returns the error for the handler to return. If the cluster does not hear, that retries the task.
func (w *worker) markDead(ctx context.Context, task *client.Task, reason string) error {
	task.Output().Flush(ctx)
	finish := &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_DEAD, Result: reason}
	if _, err := w.client.Finish(ctx, finish); err != nil {
		return errors.New(reason)
	}
	tracing.Reported(ctx, finish.Outcome)
	// The fence has ended, so this changes nothing.
	return client.ErrHandBack
}

// handBack returns nil if the attempt has ended for certain.
func (w *worker) handBack(ctx context.Context, task *client.Task) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	flushing, flushed := context.WithTimeout(ctx, time.Second/3)
	defer flushed()
	task.Output().Flush(flushing)
	_, err := w.client.Finish(ctx, &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_HANDED_BACK})
	if api.ReasonOf(err) == api.ReasonStaleFence {
		return nil
	}
	if err == nil {
		tracing.Reported(ctx, api.Outcome_OUTCOME_HANDED_BACK)
	}
	return err
}

func (w *worker) attempt(ctx context.Context, task *client.Task) attemptResult {
	program, err := w.programFor(ctx, task)
	if err != nil {
		return attemptResult{outcome: api.Outcome_OUTCOME_HANDED_BACK, text: "its inputs could not be read: " + err.Error()}
	}
	if err := addAttachments(ctx, task, &program); err != nil {
		return w.couldNotStart(ctx, err)
	}
	defer os.RemoveAll(program.Folder)
	alive, stop := context.WithCancel(ctx)
	defer stop()
	stdout, stderr := &stdoutSpool{stdoutHead: stdoutHead{runaway: stop}}, &stderrTail{log: w.log, live: task.Output()}
	defer stdout.close()
	allowed, timeoutFirst := w.deadlineFor(ctx, task), atomic.Bool{}
	control := child.Control{Deadline: func() time.Time {
		deadline := allowed()
		// A suspend brings the timeout closer, so it is read each time.
		timeout, hasTimeout := ctx.Deadline()
		timeoutFirst.Store(hasTimeout && timeout.Before(deadline))
		if timeoutFirst.Load() {
			return timeout
		}
		return deadline
	}}
	control.AfterStderr = w.serveFlushes(alive, task, &program)
	end, err := child.Pipe(alive, program, control, task.Body, stdout, stderr)
	if err != nil {
		return w.couldNotStart(ctx, err)
	}
	w.startFailures.Store(0)

	var result attemptResult
	switch {
	case end.Files[running.SuspendedVariable] != "":
		result = attemptResult{outcome: api.Outcome_OUTCOME_SUSPENDED}
	case end.Files[running.StoppedVariable] != "":
		result = attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: stderr.after(end.Files[running.StoppedVariable])}
	case stdout.ranAway():
		// The cluster refuses a result this large, and the task is then dead, with the start of it kept.
		result = attemptResult{outcome: api.Outcome_OUTCOME_COMPLETED, text: string(stdout.text)}
	case end.Overdue && timeoutFirst.Load() || end.Stopped && errors.Is(ctx.Err(), context.DeadlineExceeded):
		result = attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: stderr.after("the attempt ran past its timeout")}
	case end.Overdue || end.Stopped || end.Signalled:
		result = w.stopped(ctx, end, stdout.text)
	default:
		result = outcomeOfExit(end, stdout.text, stderr)
	}
	result = w.withUsage(ctx, task, result, end.Files[usageVariable])
	if result.outcome == api.Outcome_OUTCOME_COMPLETED && !stdout.ranAway() {
		return w.attachStdout(ctx, task, stdout)
	}
	return result
}

// couldNotStart hands a task back. The fault is this machine's, so it must not use up the attempts of a whole queue.
func (w *worker) couldNotStart(ctx context.Context, err error) attemptResult {
	// A refusal, or the end of the attempt, says nothing about this machine.
	if api.ReasonOf(err) == "" && ctx.Err() == nil && w.startFailures.Add(1) >= maxStartFailures {
		w.giveUp(err)
	}
	return attemptResult{outcome: api.Outcome_OUTCOME_HANDED_BACK, text: err.Error()}
}

// withUsage reports a program's usage. A task whose usage cannot be counted does not complete, since no budget would stop its job.
func (w *worker) withUsage(ctx context.Context, task *client.Task, result attemptResult, lines string) attemptResult {
	problem := reportUsage(ctx, task, lines)
	if problem == nil {
		return result
	}
	if result.outcome != api.Outcome_OUTCOME_COMPLETED {
		w.log.warn(fmt.Errorf("delivery %d: %w", task.Id, problem))
		return result
	}
	kept := strings.ToValidUTF8(result.text[:min(len(result.text), keptOutputBytes)], "\uFFFD")
	return attemptResult{outcome: api.Outcome_OUTCOME_DEAD, text: exit.AsRefusal(problem).Message + "\nThe output began:\n" + kept}
}

// deadlineFor follows the lease's deadline, and brings it forward once the worker has run out of time to stop in.
func (w *worker) deadlineFor(ctx context.Context, task *client.Task) func() time.Time {
	leased := deadlineOf(task.Lease(), task.Fence)
	var killAt time.Time
	return func() time.Time {
		if w.aborted.Err() != nil {
			return time.Now()
		}
		if killAt.IsZero() && errors.Is(context.Cause(ctx), client.ErrStopping) {
			killAt = time.Now().Add(termToKill)
		}
		deadline := leased()
		if !killAt.IsZero() && killAt.Before(deadline) {
			return killAt
		}
		return deadline
	}
}

// stopped returns the result for a program that was told to stop. Many then exit with 0 whether or not they have finished.
func (w *worker) stopped(ctx context.Context, end child.Exit, stdout []byte) attemptResult {
	stopped := attemptResult{outcome: outcomeStopped, text: whyLost(context.Cause(ctx))}
	switch {
	case w.aborted.Err() != nil || errors.Is(context.Cause(ctx), client.ErrStopping):
		stopped.text = "the worker is stopping"
	case end.Signalled:
		stopped.text = "every process got SIGTERM; to let programs finish, signal only the worker, as systemd does with KillMode=mixed"
	}
	if end.Code == 0 {
		stopped.unconfirmed = string(stdout)
	}
	return stopped
}

// outcomeOfExit returns the result for a program that exited by itself.
func outcomeOfExit(end child.Exit, stdout []byte, stderr *stderrTail) attemptResult {
	switch end.Code {
	case 0:
		return attemptResult{outcome: api.Outcome_OUTCOME_COMPLETED, text: string(stdout)}
	case codeFail:
		return attemptResult{outcome: api.Outcome_OUTCOME_FAILED, text: stderr.after(end.String())}
	case codeHandBack:
		return attemptResult{outcome: api.Outcome_OUTCOME_HANDED_BACK, text: end.String()}
	}
	if outcome, found := running.FinalOutcome(end.Files[running.FinalVariable], end.Code); found {
		return attemptResult{outcome: outcome, text: stderr.after(end.String())}
	}
	return attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: stderr.after(end.String())}
}
