package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// These are EX_DATAERR and EX_TEMPFAIL of sysexits.h, which no program gives by accident.
	codeFail     = 65
	codeHandBack = 75
	// handBackPause keeps a task that every worker hands back from spinning.
	handBackPause = time.Second
	// variableBytes is well within what any system allows one variable.
	variableBytes = 32 << 10
	// mostFalseStarts is how many times in a row the program may fail to start.
	mostFalseStarts = 3
	mostConcurrency = 1000
)

const workHelp = `Take tasks from a queue, or from your inbox, and run COMMAND once for each, with no shell.
The body is its standard input, and its standard output is the result, exactly: UTF-8
text, no larger than a body may be. Standard error passes through, with control
characters escaped for a terminal, and its end is kept as the reason for a failure.
The exit code is the outcome:

  0      completed
  65     failed, with no retry
  75     handed back a second later, at no cost in attempts
  other  retried after the task's backoff, as is death by a signal

Its own ruche commands act as this agent on this cluster, and its environment has:

  RUCHE_MESSAGE_ID  RUCHE_DELIVERY_ID  RUCHE_ATTEMPT  RUCHE_FENCE  RUCHE_LEASE_ID
  RUCHE_QUEUE  RUCHE_SUBJECT  RUCHE_JOB  RUCHE_STEP
  RUCHE_CHECKPOINT       what an earlier attempt saved; unset if over 32 KiB or with a NUL
  RUCHE_CHECKPOINT_FILE  the path of a file that always holds it

To save one: ruche progress "$RUCHE_DELIVERY_ID" --fence "$RUCHE_FENCE" --checkpoint TEXT

On SIGTERM or Ctrl-C, or when its task is cancelled, COMMAND's process group gets SIGTERM,
and SIGKILL after --grace. The exit code is then ignored, since a program that stops cleanly
has not thereby finished: unless it was cancelled, the task is handed back. What COMMAND
leaves running is stopped too.

The group gets SIGKILL with no warning at the attempt's timeout, if this process is killed,
or if it is frozen or cut off until the lease may end: before another worker can have the
task. A process that leaves the group, as under setsid or timeout, is not stopped.

` + enrolHelp

func (a *app) work() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "work [--queue QUEUE] -- COMMAND [ARG...]",
		Short: "Turn any program into a worker",
		Long:  workHelp,
		Example: `  ruche work --queue shout --as bob -- tr a-z A-Z
  ruche work --queue builds --concurrency 4 --ttl 1m --as bob -- ./build.sh
  ruche work --as bob -- python3 answer.py   # tasks sent to bob himself`,
	}
	w := &worker{}
	cmd.Flags().StringVar(&w.queue, "queue", "", "`name` of the queue, in place of your inbox")
	concurrency := cmd.Flags().Int("concurrency", 1, "how many tasks run at once")
	a.wrap(cmd, &w.wrapper, "", func(ctx context.Context, c *client.Client, limits *api.Limits) error {
		switch {
		case *concurrency < 1 || *concurrency > mostConcurrency:
			return refuse.Invalid("--concurrency must be from 1 to %d", mostConcurrency)
		case w.queue == "" && a.wasTyped("queue"):
			return errEmptyQueue
		}
		w.log, w.resultBytes = &workLog{stream: show.Filter(os.Stderr), json: a.json}, int(limits.GetBodyBytes())
		working, giveUp := context.WithCancelCause(ctx)
		defer giveUp(nil)
		w.stopping, w.giveUp = working.Err, giveUp
		err := c.Work(working, client.Worker{Queue: w.queue, Concurrency: *concurrency, TTL: w.ttl, OnError: w.log.warn}, w.handle)
		switch {
		case api.ReasonOf(err) == api.ReasonLeaseHeld:
			return withHint(err, "an agent runs one worker; raise its --concurrency, or give each worker an agent of its own")
		case err == nil && ctx.Err() == nil:
			return context.Cause(working)
		}
		return err
	})
	return cmd
}

// worker runs a program for each task.
type worker struct {
	wrapper
	queue       string
	resultBytes int
	log         *workLog
	stopping    func() error
	giveUp      context.CancelCauseFunc
	falseStarts atomic.Int32
}

// outcomeStopped is for a program that the worker stopped. Its task goes back only if it is still held, and the cluster answers.
const outcomeStopped = api.Outcome_OUTCOME_UNSPECIFIED

// attemptEnd is an outcome, with the result or else the reason.
type attemptEnd struct {
	outcome api.Outcome
	text    string
}

func (w *worker) handle(ctx context.Context, task *client.Task) (string, error) {
	start := time.Now()
	end := w.attempt(ctx, task)
	w.log.attempt(task.Delivery, end, time.Since(start))
	switch end.outcome {
	case api.Outcome_OUTCOME_COMPLETED:
		return end.text, nil
	case api.Outcome_OUTCOME_FAILED:
		return "", client.Fail(errors.New(end.text))
	case api.Outcome_OUTCOME_RETRY:
		return "", errors.New(end.text)
	}
	pause := handBackPause
	if timeout, ok := ctx.Deadline(); ok {
		// To pause until the timeout would cost an attempt.
		pause = min(pause, time.Until(timeout)/2)
	}
	sleep.For(ctx, pause)
	return "", client.ErrHandBack
}

func (w *worker) attempt(ctx context.Context, task *client.Task) attemptEnd {
	running, stop := context.WithCancel(ctx)
	defer stop()
	stdout, stderr := &head{limit: w.resultBytes, overflow: stop}, &tail{log: w.log}
	timeout, hasTimeout := ctx.Deadline()
	leased, timeoutFirst := deadlineOf(task.Lease(), task.Fence), atomic.Bool{}
	control := child.Control{Deadline: func() time.Time {
		deadline := leased()
		if timeoutFirst.Store(hasTimeout && timeout.Before(deadline)); timeoutFirst.Load() {
			return timeout
		}
		return deadline
	}}
	end, err := child.Pipe(running, w.programFor(task.Delivery), control, task.Body, stdout, stderr)
	if err != nil {
		// The fault is this machine's, and must not use up the attempts of a whole queue.
		if w.falseStarts.Add(1) >= mostFalseStarts {
			w.giveUp(err)
		}
		return attemptEnd{api.Outcome_OUTCOME_HANDED_BACK, err.Error()}
	}
	w.falseStarts.Store(0)

	switch {
	case w.stopping() != nil:
		// A service manager signals every process, so the program may have heard before its watchdog.
		return attemptEnd{outcomeStopped, "the worker is stopping"}
	case stdout.overflowed:
		return attemptEnd{api.Outcome_OUTCOME_FAILED, fmt.Sprintf(
			"standard output passed the limit of %d bytes for a result; store it elsewhere and print a reference", w.resultBytes)}
	case end.Overdue && timeoutFirst.Load() || end.Stopped && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return attemptEnd{api.Outcome_OUTCOME_RETRY, stderr.after("the attempt ran past its timeout")}
	case end.Overdue || end.Stopped:
		return attemptEnd{outcomeStopped, whyLost(context.Cause(ctx))}
	}
	return judge(end, stdout.text, stderr)
}

// judge reads the outcome of a program that ended of its own accord.
func judge(end child.End, stdout []byte, stderr *tail) attemptEnd {
	switch {
	case end.Code == codeFail:
		return attemptEnd{api.Outcome_OUTCOME_FAILED, stderr.after(end.String())}
	case end.Code == codeHandBack:
		return attemptEnd{api.Outcome_OUTCOME_HANDED_BACK, end.String()}
	case end.Code != 0:
		return attemptEnd{api.Outcome_OUTCOME_RETRY, stderr.after(end.String())}
	case !utf8.Valid(stdout):
		return attemptEnd{api.Outcome_OUTCOME_FAILED, "standard output is not UTF-8 text; encode other bytes as base64"}
	}
	return attemptEnd{api.Outcome_OUTCOME_COMPLETED, string(stdout)}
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
