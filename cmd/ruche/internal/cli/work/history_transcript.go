package work

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/unnamed"
)

// maxHeldBytes is how much of a transcript is kept in memory.
const maxHeldBytes = 4 << 20

// recordTranscript prints messages in full, in the order in which they were sent. They come in the opposite order, so the
// later parts of a long transcript wait in a file.
type recordTranscript struct {
	s *session.Session
	// held has the text of the earliest messages so far, newest first.
	held      [][]byte
	heldBytes int
	// parts are the sections of file, newest first. Each has its messages oldest first.
	file  *os.File
	parts []*io.SectionReader
}

func (t *recordTranscript) add(_ context.Context, r record) error {
	var text bytes.Buffer
	out := output.To(&text)
	t.show(out, r.message)
	if len(t.held)+len(t.parts) > 0 {
		out.BlankLine()
	}
	t.held, t.heldBytes = append(t.held, text.Bytes()), t.heldBytes+text.Len()
	if t.heldBytes < maxHeldBytes {
		return nil
	}
	if err := t.spill(); err != nil {
		return fmt.Errorf("keep a long transcript in a file: %w; set TMPDIR to a folder with room", err)
	}
	return nil
}

// takeHeld returns the held text, oldest first.
func (t *recordTranscript) takeHeld() []byte {
	slices.Reverse(t.held)
	text := bytes.Join(t.held, nil)
	t.held, t.heldBytes = nil, 0
	return text
}

func (t *recordTranscript) spill() (err error) {
	if t.file == nil {
		t.file, err = unnamed.Create(os.TempDir())
		if err != nil {
			return err
		}
	}
	start, err := t.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	size, err := t.file.Write(t.takeHeld())
	t.parts = append(t.parts, io.NewSectionReader(t.file, start, int64(size)))
	return err
}

func (t *recordTranscript) flush(ctx context.Context) error {
	t.s.Out.Raw(string(t.takeHeld()))
	for _, part := range slices.Backward(t.parts) {
		if err := cmp.Or(ctx.Err(), t.s.Out.Err()); err != nil {
			return err
		}
		if _, err := io.Copy(output.Filter(t.s.Stdout), part); err != nil {
			return err
		}
	}
	return t.s.Out.Err()
}

func (t *recordTranscript) close() {
	if t.file != nil {
		t.file.Close()
	}
}

func (t *recordTranscript) show(out *output.Printer, m *api.Message) {
	heading := fmt.Sprintf("%s  %s to %s (message %d)", output.Time(m.CreateTime), m.Sender, output.Commas(m.To), m.Id)
	if m.Subject != "" {
		heading += ": " + m.Subject
	}
	out.Line("%s", heading)
	out.Text(m.Body)
	view.ShowAttachments(out, m.Attachments)
	if !m.Work {
		return
	}
	for _, d := range m.Deliveries {
		out.Line("  %s: %s (delivery %d)", d.Recipient, outcomeOf(d), d.Id)
		out.Text(d.Result)
		view.ShowAttachments(out, d.ResultAttachments)
	}
	if len(m.Deliveries) < int(m.DeliveryCount) {
		out.Line("  For all %d recipients: %s", m.DeliveryCount, t.s.Suggest("message", m.Id))
	}
}
