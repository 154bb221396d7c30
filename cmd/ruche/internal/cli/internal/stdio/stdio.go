// Package stdio owns a command's standard streams. It prints replies as text or JSON, and reads
// input files and answers to prompts. It knows nothing of settings, and calls no cluster.
package stdio

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// Streams is a command's standard input, output and error.
type Streams struct {
	Stdin  io.Reader
	Stdout io.Writer
	// Out takes results. notes takes errors and whatever else a pipe should not get.
	Out, Notes *output.Printer
	// JSON is set by --json.
	JSON bool

	// lines is created by the first prompt.
	lines *bufio.Scanner
	// shownLosses keeps a loss that several replies carry from being shown twice.
	shownLosses sync.Map
}

// New wraps the three streams, so that no text can send control sequences to a terminal.
func New(stdin io.Reader, stdout, stderr io.Writer) *Streams {
	return &Streams{Stdin: stdin, Stdout: stdout, Out: output.To(stdout), Notes: output.To(stderr)}
}

// Print shows a reply as JSON, or else calls forPeople.
func (std *Streams) Print(reply any, forPeople func()) error {
	if std.JSON {
		std.Out.JSON(reply)
	} else {
		if reply, ok := reply.(interface{ GetHeader() *api.Header }); ok {
			std.ShowLosses(reply.GetHeader())
		}
		forPeople()
	}
	return std.Out.Err()
}

// Reply takes the result of a call. It returns the error if there is one, and otherwise is [Streams.Print].
func (std *Streams) Reply(reply any, err error, forPeople func()) error {
	if err != nil {
		return err
	}
	return std.Print(reply, forPeople)
}

// Note writes a line to standard error, unless the output is JSON.
func (std *Streams) Note(format string, args ...any) {
	if !std.JSON {
		std.Notes.Line(format, args...)
	}
}

// ShowLosses warns of the tasks and claims that the agent has lost since its last command.
func (std *Streams) ShowLosses(header *api.Header) {
	for _, loss := range header.GetLost() {
		what := "your claim on " + loss.Resource
		if loss.DeliveryId != 0 {
			what = fmt.Sprint("delivery ", loss.DeliveryId)
		}
		line := fmt.Sprintf("warning: you lost %s (fence %d) at %s: %s", what, loss.Fence, output.Time(loss.Time), loss.Cause)
		if _, told := std.shownLosses.LoadOrStore(line, true); !told {
			std.Notes.Line("%s", line)
		}
	}
}

// Bar returns a progress bar, which shows only to a person.
func (std *Streams) Bar() *output.Bar {
	return std.Notes.Bar(!std.JSON)
}

// ReadLine returns the next line of standard input without the spaces around it, or io.EOF.
func (std *Streams) ReadLine(ctx context.Context) (string, error) {
	if std.lines == nil {
		std.lines = bufio.NewScanner(std.Stdin)
	}
	read := make(chan bool, 1)
	go func() { read <- std.lines.Scan() }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case more := <-read:
		if !more {
			return "", io.EOF
		}
	}
	return strings.TrimSpace(std.lines.Text()), nil
}
