package program

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/unnamed"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// stdoutName is the name of the attachment that holds standard output which cannot be a result.
	stdoutName = "stdout"
	// shortResultBytes is so small that it is not worth a call to learn whether the swarm allows it.
	shortResultBytes = 1 << 10
	// limitTimeout keeps an outage from holding up the report of a result.
	limitTimeout = time.Second
)

// stdoutSpool keeps all of a program's standard output: its start in memory, and the rest in a file that has no name.
type stdoutSpool struct {
	stdoutHead
	rest *os.File
	// err is why the rest could not be kept.
	err error
}

func (s *stdoutSpool) Write(data []byte) (int, error) {
	rest := data[min(len(data), headBytes-len(s.text)):]
	_, _ = s.stdoutHead.Write(data)
	if len(rest) == 0 || s.err != nil || s.ranAway() {
		return len(data), nil
	}
	if s.rest == nil {
		s.rest, s.err = unnamed.Create(os.TempDir())
		if s.err != nil {
			return len(data), nil
		}
	}
	_, s.err = s.rest.Write(rest)
	return len(data), nil
}

func (s *stdoutSpool) open() io.Reader {
	if s.rest == nil {
		return bytes.NewReader(s.text)
	}
	return io.MultiReader(bytes.NewReader(s.text), io.NewSectionReader(s.rest, 0, int64(s.total-len(s.text))))
}

func (s *stdoutSpool) close() {
	if s.rest != nil {
		s.rest.Close()
	}
}

// attachedNote is the result that stands for standard output which has been attached.
func attachedNote(size uint64) string {
	return fmt.Sprintf("The output is too large for a result, or is not text. Its %d bytes are in the attachment %s.", size, stdoutName)
}

// attachStdout returns the result for a program that completed. It attaches output that cannot be a result. If it cannot, the
// client escapes that output, or keeps its start in a dead task.
func (w *worker) attachStdout(ctx context.Context, task *client.Task, stdout *stdoutSpool) attemptResult {
	inline := attemptResult{outcome: api.Outcome_OUTCOME_COMPLETED, text: string(stdout.text)}
	if utf8.Valid(stdout.text) && w.fitsResult(ctx, stdout.total) {
		return inline
	}
	if stdout.err != nil {
		w.log.warn(fmt.Errorf("delivery %d: its output could not be kept: %w; set TMPDIR to a folder with room", task.Id, stdout.err))
		return inline
	}
	err := task.Attach(ctx, stdoutName, stdout.open())
	switch {
	case err == nil:
		return attemptResult{outcome: api.Outcome_OUTCOME_COMPLETED, text: attachedNote(uint64(stdout.total))}
	case api.ReasonOf(err) == api.ReasonUnavailableOperation:
		return inline
	}
	w.log.warn(fmt.Errorf("delivery %d: its output could not be attached: %w; %s", task.Id, err, saveResult(task.Id, stdout.open())))
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return attemptResult{outcome: api.Outcome_OUTCOME_RETRY, text: "the attempt ran past its timeout"}
	case ctx.Err() != nil:
		return attemptResult{outcome: outcomeStopped, text: "its output was still being uploaded"}
	}
	return inline
}

func (w *worker) fitsResult(ctx context.Context, size int) bool {
	if size <= shortResultBytes || size > wire.MaxBodyBytes {
		return size <= shortResultBytes
	}
	ctx, cancel := context.WithTimeout(ctx, limitTimeout)
	defer cancel()
	// With no answer, the default is the best guess.
	caller, _ := w.client.GetCaller(ctx, &api.GetCallerRequest{})
	return uint64(size) <= cmp.Or(caller.GetLimits().GetBodyBytes(), wire.DefaultBodyBytes)
}

// printResult prints a child's result, or the standard output that it stands for. It returns the last byte, or 0.
func (h *handler) printResult(ctx context.Context, child *api.Input) (last byte, err error) {
	var result io.Reader = bytes.NewBufferString(child.Result)
	for _, file := range child.Attachments {
		if file.Name == stdoutName && child.Result == attachedNote(file.Size) {
			result = h.c.DownloadInput(ctx, file, h.Delivery)
		}
	}
	to := &lastByteWriter{to: output.Filter(h.s.Stdout)}
	_, err = io.Copy(to, result)
	return to.last, err
}

type lastByteWriter struct {
	to   io.Writer
	last byte
}

func (w *lastByteWriter) Write(data []byte) (int, error) {
	if len(data) > 0 {
		w.last = data[len(data)-1]
	}
	return w.to.Write(data)
}
