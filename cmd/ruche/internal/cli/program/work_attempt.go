package program

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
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
	// maxStartFailures is how many times in a row the program may fail to start.
	maxStartFailures = 3
)

// worker runs a program for each task.
type worker struct {
	wrapper
	queue  string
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
	case end.unconfirmed != "":
		if err := w.handBack(ctx, task); err != nil {
			w.log.warn(&client.UnrecordedError{DeliveryID: task.Id, Result: end.unconfirmed, Err: err})
			return "", client.ErrHandBack
		}
		// The fence has ended, so the cluster keeps this for review and does not take it for the result.
		return end.unconfirmed, nil
	case end.outcome == outcomeStopped:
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

// handBack returns nil if the attempt has ended for certain.
func (w *worker) handBack(ctx context.Context, task *client.Task) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, err := w.client.Finish(ctx, &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_HANDED_BACK})
	if api.ReasonOf(err) == api.ReasonStaleFence {
		return nil
	}
	return err
}

func (w *worker) attempt(ctx context.Context, task *client.Task) attemptResult {
	running, stop := context.WithCancel(ctx)
	defer stop()
	stdout, stderr := &stdoutHead{runaway: stop}, &stderrTail{log: w.log}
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
	end, err := child.Pipe(running, w.programFor(task.Delivery), control, task.Body, stdout, stderr)
	if err != nil {
		// The program could not start. That is this machine's fault, so it must not use up the attempts of a whole queue.
		if w.startFailures.Add(1) >= maxStartFailures {
			w.giveUp(err)
		}
		return attemptResult{outcome: api.Outcome_OUTCOME_HANDED_BACK, text: err.Error()}
	}
	w.startFailures.Store(0)

	switch {
	case stdout.ranAway():
		// The cluster refuses a result this large, and the task is then dead, with the start of it kept.
		return attemptResult{outcome: api.Outcome_OUTCOME_COMPLETED, text: string(stdout.text)}
	case end.Overdue && timeoutFirst.Load() || end.Stopped && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: stderr.after("the attempt ran past its timeout")}
	case end.Overdue || end.Stopped || end.Signalled:
		return w.stopped(ctx, end, stdout.text)
	}
	return outcomeOfExit(end, stdout.text, stderr)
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
	return attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: stderr.after(end.String())}
}

// programFor describes a task to the program. Nothing that a sender writes can keep it from starting.
func (w *worker) programFor(d *api.Delivery) child.Program {
	variables := map[string]string{}
	for name, value := range map[string]any{
		"RUCHE_MESSAGE_ID": d.MessageId, "RUCHE_DELIVERY_ID": d.Id, "RUCHE_ATTEMPT": d.Attempt, "RUCHE_FENCE": d.Fence,
		"RUCHE_LEASE_ID": d.LeaseId, "RUCHE_QUEUE": w.queue, "RUCHE_SUBJECT": d.Subject, "RUCHE_JOB": d.Job, "RUCHE_STEP": d.Step,
	} {
		text := strings.ReplaceAll(fmt.Sprint(value), "\x00", "\uFFFD")
		variables[name] = strings.ToValidUTF8(text[:min(len(text), variableBytes)], "")
	}
	// Part of a checkpoint would be worse than none.
	if len(d.Checkpoint) <= variableBytes && !strings.Contains(d.Checkpoint, "\x00") {
		variables["RUCHE_CHECKPOINT"] = d.Checkpoint
	}
	program := w.program
	program.Env = withVariables(program.Env, variables, "RUCHE_CHECKPOINT", "RUCHE_CHECKPOINT_FILE")
	program.Files = maps.Clone(program.Files)
	program.Files["RUCHE_CHECKPOINT_FILE"] = d.Checkpoint
	return program
}
