package program

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// tailBytes leaves room for the exit code in what an attempt's history keeps.
	tailBytes = 450
	headBytes = wire.MaxBodyBytes + 1
	// runawayBytes is how much output shows that a program will not end by itself.
	runawayBytes = wire.MaxAttachmentBytes
)

// workLog is a worker's standard error, which its own lines share with its programs'.
type workLog struct {
	json bool

	mu      sync.Mutex
	stream  io.Writer
	midLine bool
}

// pass writes a program's output. A log that cannot be written must not fail a task.
func (l *workLog) pass(output []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n, _ := l.stream.Write(output); n > 0 {
		l.midLine = output[n-1] != '\n'
	}
}

// line writes on a line of its own, even if a program has left one unfinished.
func (l *workLog) line(forPrograms any, forPeople string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	out := output.To(l.stream)
	if l.midLine {
		out.BlankLine()
		l.midLine = false
	}
	if l.json {
		out.JSONLine(forPrograms)
	} else {
		out.Line("ruche: %s", forPeople)
	}
}

func (l *workLog) warn(err error) {
	refusal, text := exit.AsRefusal(err), err.Error()
	if unrecorded, ok := errors.AsType[*client.UnrecordedError](err); ok && unrecorded.Result != "" {
		text += "; " + saveResult(unrecorded.DeliveryID, strings.NewReader(unrecorded.Result))
		refusal.Message = text
	}
	l.line(refusal, text)
}

// saveResult puts a result that the cluster may lack in a private file, and says where.
func saveResult(delivery uint64, result io.Reader) string {
	file, err := os.CreateTemp("", fmt.Sprintf("ruche-result-%d-*", delivery))
	if err == nil {
		_, err = io.Copy(file, result)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Sprint("it could not be saved either: ", err)
	}
	return "it is saved in " + file.Name()
}

func (l *workLog) draining(tasks int, grace time.Duration) {
	l.line(map[string]any{"draining": tasks, "graceSeconds": grace.Seconds()},
		fmt.Sprintf("waiting up to %v for %s to finish; a second signal stops at once", grace, output.Plural(tasks, "task", "tasks")))
}

// attempt logs how a program ended, before the cluster has heard. If that is refused or unanswered, a warning follows.
func (l *workLog) attempt(d *api.Delivery, end attemptResult, took time.Duration) {
	took, cause := took.Round(time.Millisecond), ""
	line := fmt.Sprint("delivery ", d.Id)
	if name := cmp.Or(d.Step, d.Subject); name != "" {
		line += fmt.Sprintf(" (%s)", output.Brief(name))
	}
	word := output.Enum(end.outcome)
	switch end.outcome {
	case outcomeStopped:
		word = "stopped"
	case api.Outcome_OUTCOME_HANDED_BACK:
		word = "handing back"
	}
	line += fmt.Sprintf(", attempt %d, %v: %s", d.Attempt, took, word)
	if end.outcome != api.Outcome_OUTCOME_COMPLETED && end.outcome != api.Outcome_OUTCOME_SUSPENDED {
		// The rest is standard error, which has just gone by.
		cause, _, _ = strings.Cut(end.text, "\n")
		line += ": " + cause
	}
	l.line(map[string]any{
		"deliveryId": fmt.Sprint(d.Id), "messageId": fmt.Sprint(d.MessageId), "attempt": d.Attempt, "subject": d.Subject,
		"job": d.Job, "step": d.Step, "outcome": end.outcome.String(), "cause": cause, "seconds": took.Seconds(),
	}, line)
}

// stderrTail passes a program's standard error to the log and to its task's output, and keeps its end.
type stderrTail struct {
	log  *workLog
	live *client.Output
	text []byte
}

func (t *stderrTail) Write(output []byte) (int, error) {
	t.log.pass(output)
	_, _ = t.live.Write(output)
	t.text = append(t.text, output[max(0, len(output)-tailBytes):]...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(output), nil
}

// after returns a reason, with the tail on the lines below it.
func (t *stderrTail) after(reason string) string {
	return strings.TrimSpace(reason + "\n" + strings.ToValidUTF8(string(t.text), ""))
}

// stdoutHead keeps the start of a program's standard output. It keeps more than any cluster accepts,
// so that the cluster enforces the limit.
type stdoutHead struct {
	text  []byte
	total int
	// runaway is called once the output has passed runawayBytes.
	runaway func()
}

func (h *stdoutHead) Write(output []byte) (int, error) {
	h.total += len(output)
	h.text = append(h.text, output[:min(len(output), headBytes-len(h.text))]...)
	if h.ranAway() {
		h.runaway()
	}
	return len(output), nil
}

func (h *stdoutHead) ranAway() bool {
	return h.total > runawayBytes
}
