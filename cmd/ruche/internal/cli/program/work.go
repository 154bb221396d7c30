package program

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	maxConcurrency = 1000
	// abortTimeout is how long a worker that got a second signal tries to hand its tasks back.
	abortTimeout = 2 * time.Second
)

const workHelp = `Take tasks from queues, or from your inbox, and run COMMAND once for each, with no shell.
The body is its standard input, and its standard output is the result. Output that is not UTF-8,
or is larger than a body may be, becomes the result's attachment "stdout". Past 100 MiB, COMMAND
is stopped and the task is dead. Standard error passes through, with control characters escaped
for a terminal. It is also the task's live output, which "ruche logs" shows to whoever may see the
task, and its end is kept as the reason for a failure. The exit code is the outcome:

  0      completed
  65     failed, with no retry
  75     handed back a second later, at no cost in attempts
  other  retried after the task's backoff, as is death by a signal

Its own ruche commands act as this agent on this cluster, and its environment has:

  RUCHE_MESSAGE_ID  RUCHE_DELIVERY_ID  RUCHE_ATTEMPT  RUCHE_FENCE  RUCHE_LEASE_ID
  RUCHE_QUEUE  RUCHE_SUBJECT  RUCHE_JOB  RUCHE_STEP
  RUCHE_SENDER  RUCHE_CORRELATION_ID  RUCHE_CONTENT_TYPE
  RUCHE_CHECKPOINT       what an earlier attempt saved; unset if over 32 KiB or with a NUL
  RUCHE_CHECKPOINT_FILE  the path of a file that always holds it
  RUCHE_ATTACHMENTS_DIR  a folder with the message's attachments; "ruche download" gets an input's
  RUCHE_INPUTS_FILE      a JSON line for each input, with its "step", "state" and "result"
  RUCHE_HEADERS_FILE     the headers, as a JSON object
  RUCHE_HEADER_NAME      each header, with its name in capitals and _ for other signs
  RUCHE_USAGE_FILE       where it may add lines such as tokens=1200, counted when it exits
  RUCHE_FAIRNESS_KEY
  TRACEPARENT TRACESTATE the task's W3C trace context, if it has any

"ruche step", "call", "gather", "ask" and "sleep" let it save steps and wait without holding the
worker. Once one of them has suspended the task, the exit code and the output are ignored.
If one fails in a way that a retry would repeat, and COMMAND exits with its code, there is no retry.

To save a checkpoint:
  ruche progress "$RUCHE_DELIVERY_ID" --fence "$RUCHE_FENCE" --checkpoint TEXT
To hand the task back for longer, as after a rate limit:
  ruche finish "$RUCHE_DELIVERY_ID" --fence "$RUCHE_FENCE" --hand-back --retry-after 1m; exit 75
To hold every worker of a throttled queue back too:
  ruche throttle cool-down --queue "$RUCHE_QUEUE" --for 1m; exit 75

On SIGTERM or Ctrl-C the worker drains: it takes no more, and running programs get --grace
to finish. Then their process groups get SIGTERM, and SIGKILL at most 3 seconds later, and
their tasks are handed back. A second signal kills them at once.

When its task is cancelled, a group gets SIGTERM, and SIGKILL after --grace at the latest.
A program that exits with 0 after SIGTERM has not thereby finished, so its output is only
kept for review, as a conflict. What COMMAND leaves running is stopped too.

The group gets SIGKILL with no warning at the attempt's timeout, if this process is killed,
or if it is frozen or cut off until the lease may end: before another worker can have the
task. A process that leaves the group, as under setsid or timeout, is not stopped.

` + enrolHelp

func workCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "work [--queue QUEUE]... -- COMMAND [ARG...]",
		Short: "Turn any program into a worker",
		Long:  workHelp,
		Example: `  ruche work --queue shout --as bob -- tr a-z A-Z
  ruche work --queue builds --concurrency 4 --ttl 1m --as bob -- ./build.sh
  ruche work --queue plan --queue research --as bob -- sh agent.sh
  ruche work --as bob -- python3 answer.py   # tasks sent to bob himself`,
	}
	w := &worker{}
	cmd.Flags().StringArrayVar(&w.queues, "queue", nil, "`name` of a queue, in place of your inbox; several are served in turn (repeatable)")
	concurrency := cmd.Flags().Int("concurrency", 1, "how many tasks run at once")
	cmd.Flags().DurationVar(&w.program.Grace, "grace", client.DefaultGrace,
		"time that running programs get to finish when the worker is stopped")
	wrap(s, cmd, &w.wrapper, "", func(ctx context.Context, c *client.Client) error {
		switch {
		case *concurrency < 1 || *concurrency > maxConcurrency:
			return refuse.Invalid("--concurrency must be from 1 to %d", maxConcurrency)
		case slices.Contains(w.queues, ""):
			return cmdline.ErrEmptyQueue
		}
		w.client, w.log = c, &workLog{stream: output.Filter(os.Stderr), json: s.JSON}
		err := w.run(ctx, *concurrency)
		if api.ReasonOf(err) == api.ReasonLeaseHeld {
			return exit.WithHint(err, "an agent runs one worker; raise its --concurrency, or give each worker an agent of its own")
		}
		return err
	})
	return cmd
}

// run works until ctx ends and the programs have finished, or until a second signal.
func (w *worker) run(ctx context.Context, concurrency int) error {
	taking, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	aborted, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	w.giveUp, w.aborted = giveUp, aborted
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)

	// To the client, a grace of 0 means the default.
	options := client.Worker{Queues: w.queues, Concurrency: concurrency, TTL: w.ttl, Grace: max(w.program.Grace, 1), OnError: w.log.warn}
	ended := make(chan error, 1)
	go func() { ended <- w.client.Work(taking, options, w.handle) }()
	var outOfTime <-chan time.Time
	for heard := 0; ; {
		select {
		case err := <-ended:
			if err == nil && ctx.Err() == nil {
				return context.Cause(taking)
			}
			return err
		case <-outOfTime:
			// Closing ends the reports that are under way, and so has their results saved.
			w.client.Close()
			select {
			case <-ended:
			case <-time.After(abortTimeout):
			}
			return nil
		case <-signals:
			heard++
			if heard == 1 && w.running.Load() > 0 {
				w.log.draining(int(w.running.Load()), w.program.Grace)
			} else if heard == 2 {
				abort()
				outOfTime = time.After(abortTimeout)
			}
		}
	}
}
