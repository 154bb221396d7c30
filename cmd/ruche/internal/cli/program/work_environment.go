package program

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

const (
	headerPrefix        = "RUCHE_HEADER_"
	attachmentsVariable = "RUCHE_ATTACHMENTS_DIR"
)

// programFor describes a task to the program. Nothing that a sender writes can keep it from starting.
func (w *worker) programFor(ctx context.Context, task *client.Task) (child.Program, error) {
	inputs, err := task.AllInputs(ctx)
	if err != nil {
		return child.Program{}, err
	}
	var inputLines, headers strings.Builder
	for _, input := range inputs {
		output.To(&inputLines).JSONLine(input)
	}
	// The copy is never nil, so a task with no headers gets an empty object.
	output.To(&headers).JSONLine(maps.Collect(maps.All(task.Headers)))

	program := w.nextProgram()
	maps.Copy(program.Files, map[string]string{
		"RUCHE_CHECKPOINT_FILE": task.Checkpoint, "RUCHE_INPUTS_FILE": inputLines.String(), "RUCHE_HEADERS_FILE": headers.String(),
		running.NamesVariable: "", running.SuspendedVariable: "", running.StoppedVariable: "", running.FinalVariable: "", usageVariable: "",
	})
	program.Returned = []string{running.SuspendedVariable, running.StoppedVariable, running.FinalVariable, usageVariable}
	// A worker that runs inside another task must not pass on what describes that one.
	inherited := slices.DeleteFunc(slices.Clone(program.Env), func(v string) bool { return strings.HasPrefix(v, headerPrefix) })
	unset := slices.AppendSeq([]string{"RUCHE_CHECKPOINT", insideStepVariable, running.FlushVariable}, maps.Keys(program.Files))
	program.Env = withTrace(ctx, withVariables(inherited, variablesOf(task), unset...), task.Headers)
	return program, nil
}

// withTrace replaces an environment's trace context with that of the current span, or else that in a task's headers.
func withTrace(ctx context.Context, env []string, headers map[string]string) []string {
	return withVariables(env, tracing.Environment(ctx, headers), "TRACEPARENT", "TRACESTATE")
}

// addAttachments gives the program a folder with its message's attachments. If there are none it is empty, so that a script's
// "$RUCHE_ATTACHMENTS_DIR"/* never names the root folder.
func addAttachments(ctx context.Context, task *client.Task, program *child.Program) error {
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		program.Folder, err = os.MkdirTemp(parent, "ruche-task-")
	}
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	folder := attach.Folder{Path: filepath.Join(program.Folder, "attachments")}
	if err := os.Mkdir(folder.Path, 0o700); err != nil {
		_ = os.Remove(program.Folder)
		return fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	for _, file := range task.Attachments {
		if err := folder.Save(file, task.Download(ctx, file)); err != nil {
			_ = os.RemoveAll(program.Folder)
			return fmt.Errorf("save the attachment %q in TMPDIR: %w", file.Name, err)
		}
	}
	program.Env = withVariables(program.Env, map[string]string{attachmentsVariable: folder.Path})
	return nil
}

// serveFlushes lets the program's verbs have its output sent before they end the attempt. It serves them until ctx ends.
func (w *worker) serveFlushes(ctx context.Context, task *client.Task, program *child.Program) <-chan func() {
	flushes, err := running.ServeFlushes(ctx, program.Folder, func() { task.Output().Flush(ctx) })
	if err != nil {
		w.log.warn(fmt.Errorf("delivery %d: the end of its output may be lost: %w; set TMPDIR to a local folder", task.Id, err))
		return nil
	}
	program.Env = withVariables(program.Env, map[string]string{running.FlushVariable: program.Folder})
	return flushes
}

func variablesOf(task *client.Task) map[string]string {
	d := task.Delivery
	values := map[string]any{
		"RUCHE_MESSAGE_ID": d.MessageId, "RUCHE_DELIVERY_ID": d.Id, "RUCHE_ATTEMPT": d.Attempt, "RUCHE_FENCE": d.Fence,
		"RUCHE_LEASE_ID": d.LeaseId, "RUCHE_QUEUE": task.Queue(), "RUCHE_SUBJECT": d.Subject, "RUCHE_JOB": d.Job, "RUCHE_STEP": d.Step,
		"RUCHE_FAIRNESS_KEY": d.FairnessKey, running.FenceVariable: d.Fence,
		"RUCHE_SENDER": d.Sender, "RUCHE_CORRELATION_ID": d.CorrelationId, "RUCHE_CONTENT_TYPE": d.ContentType,
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		values[headerPrefix+strings.Map(variableRune, strings.ToUpper(name))] = d.Headers[name]
	}
	variables := map[string]string{}
	for name, value := range values {
		text := strings.ReplaceAll(fmt.Sprint(value), "\x00", "\uFFFD")
		variables[name] = strings.ToValidUTF8(text[:min(len(text), variableBytes)], "")
	}
	// Part of a checkpoint would be worse than none.
	if len(d.Checkpoint) <= variableBytes && !strings.Contains(d.Checkpoint, "\x00") {
		variables["RUCHE_CHECKPOINT"] = d.Checkpoint
	}
	return variables
}

func variableRune(r rune) rune {
	if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}
