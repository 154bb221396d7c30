package output

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

const barWidth = 25

// Redraw replaces the line that a terminal's cursor is on.
func (p *Printer) Redraw(line string) {
	p.Control("\r")
	p.Raw(Escape(line, ""))
	p.Control("\x1b[K")
}

// Bar is a line of progress that redraws itself. It writes only to a terminal.
type Bar struct {
	p *Printer
	// terminal is nil if the bar is not to show.
	terminal *os.File
	drawn    bool
}

// Bar returns a progress bar on the printer's stream.
func (p *Printer) Bar(wanted bool) *Bar {
	b := &Bar{p: p}
	if wanted && IsTerminal(p.w) && os.Getenv("TERM") != "dumb" {
		b.terminal, _ = p.w.(*os.File)
	}
	return b
}

// Visible reports whether the bar is seen.
func (b *Bar) Visible() bool {
	return b.terminal != nil
}

// Draw replaces the line.
func (b *Bar) Draw(done, total int, detail string) {
	if b.terminal == nil || total == 0 {
		return
	}
	filled := done * barWidth / total
	line := fmt.Sprintf("%s%s %d/%d  %s", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), done, total, Escape(detail, ""))
	// A line that wraps cannot be drawn over.
	if width, _, err := term.GetSize(int(b.terminal.Fd())); err == nil && width > 0 {
		line = fmt.Sprintf("%.*s", width-1, line)
	}
	b.p.Redraw(line)
	b.drawn = true
}

// Clear takes the line away.
func (b *Bar) Clear() {
	if b.drawn {
		b.p.Redraw("")
		b.drawn = false
	}
}
