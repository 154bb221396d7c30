package program

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/traces"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// insideStepVariable is set for a step's command.
const insideStepVariable = "RUCHE_INSIDE_STEP"

const stepHelp = `Run COMMAND, save its standard output with the task, and print it. When the task's program
runs again, after a wait, a retry or a crash, the saved output is printed and COMMAND does not
run. The output must be UTF-8 text, and fit in a body.

If COMMAND fails, nothing is saved, and its exit code is passed on. It also runs again if the
task is lost or suspended before it ends, so do not wait in parallel with a step.

A name that repeats in one run becomes NAME#2 and so on. Steps that run side by side have no
order, so they need different names. A step that has been saved does not read standard input.

Once a step has failed, another of its name stops the run: no later verb does anything, and the
task is retried however the program exits. So retry inside COMMAND, or use a name for each call.

To report what it used, COMMAND adds lines such as tokens=1200 to the file $RUCHE_USAGE_FILE.
They are counted with --usage, once for each time that COMMAND runs, even if it fails.`

func stepCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "step NAME -- COMMAND [ARG...]",
		Short: "In a task: run a command once, and save its output",
		Long:  stepHelp,
		Example: `  ruche step outline -- ./ask-model.sh "Outline the report"
  ruche step search --usage searches=1 -- curl -fsS "$URL"`,
		DisableFlagsInUseLine: true,
	}
	var (
		line  wrapper
		usage map[string]uint64
	)
	cmdline.AmountsFlag(cmd, &usage, cmdline.Sum, "usage", "count `NAME=AMOUNT` if COMMAND runs (repeatable)")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := line.parse("NAME", args, cmd.ArgsLenAtDash())
		if len(line.before) > 1 {
			err = fmt.Errorf("%s is one argument too many", refuse.Quote(args[1]))
		}
		if err != nil {
			return fmt.Errorf("%w; the form is: %s", err, cmd.UseLine())
		}
		return nil
	}
	return durableVerb(s, cmd, func(ctx context.Context, h *handler, args []string) error {
		release, err := h.HoldName(kindStep + args[0])
		if errors.Is(err, running.ErrNameInUse) {
			return h.final(refuse.Invalid("another step %s is running, and a rerun could swap their outputs; give each a name of its own",
				refuse.Quote(args[0])))
		} else if err != nil {
			return err
		}
		defer release()
		var (
			memo  *api.Memo
			saved bool
		)
		err = h.TryStep(args[0], func() (err error) {
			memo, saved, err = h.findMemo(ctx, kindStep, args[0])
			if err != nil || saved {
				return err
			}
			return h.runStep(ctx, memo, line.program.Args, usage)
		})
		if err != nil {
			return err
		}
		var text string
		if !strings.HasPrefix(memo.Value, `"`) || json.Unmarshal([]byte(memo.Value), &text) != nil {
			// A handler in another language saved some other JSON.
			text = memo.Value
		}
		reply := map[string]any{"step": strings.TrimPrefix(memo.Name, kindStep), "output": text, "replayed": saved}
		return s.Print(reply, func() { s.Out.Raw(text) })
	})
}

// runStep runs a step's command, and saves its output in the memo together with its usage.
func (h *handler) runStep(ctx context.Context, memo *api.Memo, args []string, usage map[string]uint64) (result error) {
	progress := &api.ProgressRequest{DeliveryId: h.Delivery, Fence: h.Fence}
	// This proves that the task is still held, before anything is paid for.
	if _, err := h.c.Progress(ctx, progress); err != nil {
		return err
	}
	path, err := child.Find(args[0])
	if err != nil {
		return exit.AsInvalid(err)
	}
	command := &exec.Cmd{Path: path, Args: args, Env: os.Environ(), Stdin: h.s.Stdin}
	if tracer := traces.Tracer(); tracer != nil {
		span := tracer.StartStep(ctx, strings.TrimPrefix(memo.Name, kindStep))
		defer func() { endStep(span, usage, result) }()
		command.Env = withTrace(span.Enter(ctx), command.Env, nil)
	}
	text, failure := runCommand(ctx, command, &usage)
	// What has been paid for is recorded even if the program is being stopped.
	ctx = context.WithoutCancel(ctx)
	progress.Usage = usage
	if failure == nil {
		var value strings.Builder
		output.To(&value).JSONLine(text)
		memo.Value = strings.TrimSuffix(value.String(), "\n")
		progress.Memo = memo
		_, failure = h.c.Progress(ctx, progress)
		if reason := api.ReasonOf(failure); reason != api.ReasonTooLarge && reason != api.ReasonKeyReused && reason != api.ReasonQuotaExceeded {
			return failure
		}
		// The memo was refused, and its usage with it.
		progress.Memo = nil
	} else if _, exited := errors.AsType[ExitCode](failure); exited && !h.s.JSON {
		h.s.Out.Raw(text)
	}
	if len(usage) > 0 {
		_, err = h.c.Progress(ctx, progress)
	}
	// An output that cannot be saved would be paid for again by each retry.
	return cmp.Or(err, h.finalIfRefused(failure))
}

func endStep(span client.Span, usage map[string]uint64, failure error) {
	for name, amount := range usage {
		span.Use(name, amount)
	}
	if failure != nil {
		span.End(api.Outcome_OUTCOME_FAILED)
	} else {
		span.End(api.Outcome_OUTCOME_COMPLETED)
	}
}

// runCommand returns a command's output, and adds what it reported to usage. The command stays in this process group,
// which the worker's watchdog stops.
func runCommand(ctx context.Context, command *exec.Cmd, usage *map[string]uint64) (string, error) {
	reported, err := os.CreateTemp(running.Folder(), "ruche-usage-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(reported.Name())
	defer reported.Close()
	stdout := &stdoutHead{runaway: func() { _ = command.Process.Kill() }}
	command.Env = append(command.Env, usageVariable+"="+reported.Name(), insideStepVariable+"=1")
	command.Stdout, command.Stderr = stdout, os.Stderr //nolint:forbidigo // The stream is the command's.
	if err := command.Start(); err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = command.Process.Signal(syscall.SIGTERM) })()
	err = command.Wait()
	lines, badUsage := os.ReadFile(reported.Name())
	if problem := addUsage(usage, string(lines)); problem != nil {
		badUsage = fmt.Errorf("the step was not saved: %w", problem)
	}

	text := string(stdout.text)
	status, _ := command.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case stdout.total > wire.MaxBodyBytes:
		return "", refuse.With(api.ReasonTooLarge, "the step's output is larger than a body may be; store it elsewhere and print a reference")
	case status.Signaled():
		return text, ExitCode(128 + int(status.Signal()))
	case status.ExitStatus() != 0:
		return text, ExitCode(status.ExitStatus())
	}
	// A command that exits with 0 after SIGTERM may not have finished.
	return text, cmp.Or(err, ctx.Err(), badUsage, stdio.CheckUTF8("the step's output", text))
}
