package admin

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

const drawEvery = 100 * time.Millisecond

// progressEvery is how often long work reports where no bar can show. A bar is drawn every drawEvery.
var progressEvery = 2 * time.Second

// progress shows how many bytes some long work has dealt with: as a bar on a terminal, and otherwise as a line now and then.
type progress struct {
	ctx context.Context
	std *stdio.Streams
	bar *output.Bar
	// verb says what was done with the bytes, such as "saved".
	verb string
	// total is 0 if it is not known.
	done, total uint64
	shownAt     time.Time
}

func newProgress(ctx context.Context, std *stdio.Streams, verb string, total uint64) *progress {
	return &progress{ctx: ctx, std: std, bar: std.Bar(), verb: verb, total: total, shownAt: time.Now()}
}

// Write counts bytes. It fails once the context has ended, so that an interrupt ends the work and lets it clean up.
func (p *progress) Write(data []byte) (int, error) {
	p.done += uint64(len(data))
	p.show()
	return len(data), p.ctx.Err()
}

func (p *progress) show() {
	hasBar, every := p.bar.Visible() && p.total > 0, progressEvery
	if hasBar {
		every = drawEvery
	}
	if time.Since(p.shownAt) < every || p.std.JSON {
		return
	}
	p.shownAt = time.Now()
	switch {
	case hasBar:
		p.bar.Draw(int(min(p.done, p.total)>>10), int(p.total>>10), "KiB "+p.verb)
	case p.total > 0:
		p.std.Notes.Line("%s of %s %s", roundedSize(p.done), roundedSize(p.total), p.verb)
	default:
		p.std.Notes.Line("%s %s", roundedSize(p.done), p.verb)
	}
}

func (p *progress) clear() {
	p.bar.Clear()
}
