package demo

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// style is a terminal's code for a colour.
type style string

const (
	plain style = ""
	good  style = "\x1b[32m"
	bad   style = "\x1b[1;31m"
)

const (
	barWidth = 25
	// linesEvery is how many tasks a plain line of progress stands for.
	linesEvery = 20
	// faultsShown keeps a check that fails for every task from filling the screen.
	faultsShown = 5
)

// screen prints the demo's progress. A terminal gets a status line that is redrawn, and anything else gets plain lines.
type screen struct {
	*output.Printer
	live, colour bool
	start        time.Time
	// status is the live line, if one is showing.
	status string
	// reported is the count in the last plain line of progress.
	reported int
}

func newScreen(w io.Writer) *screen {
	live := output.IsTerminal(w) && os.Getenv("TERM") != "dumb"
	return &screen{Printer: output.To(w), live: live, colour: live && os.Getenv("NO_COLOR") == "", start: time.Now()}
}

func (s *screen) elapsed() time.Duration {
	return time.Since(s.start)
}

// narrate prints one event. Its first line gets the elapsed time and the style.
func (s *screen) narrate(t style, format string, args ...any) {
	status := s.status
	s.clear()
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	s.Raw(fmt.Sprintf("%5.1fs  ", s.elapsed().Seconds()))
	s.paint(t, lines[0])
	s.BlankLine()
	for _, line := range lines[1:] {
		s.Line("        %s", line)
	}
	s.draw(status)
}

func (s *screen) progress(done int, detail string) {
	filled := done * barWidth / taskCount
	full, empty := "#", "."
	if s.live {
		full, empty = "█", "░"
	}
	status := fmt.Sprintf("%s%s %3d/%d  %s", strings.Repeat(full, filled), strings.Repeat(empty, barWidth-filled), done, taskCount, detail)
	if done != s.reported && (done == taskCount || !s.live && done%linesEvery == 0) {
		s.reported = done
		s.clear()
		s.narrate(plain, "%s", status)
	} else if s.live && done < taskCount {
		s.draw(status)
	}
}

func (s *screen) draw(status string) {
	if status != s.status {
		s.status = status
		s.Redraw("        " + status)
	}
}

// clear takes the live line away.
func (s *screen) clear() {
	if s.status != "" {
		s.status = ""
		s.Redraw("")
	}
}

func (s *screen) verdict(v verdict) {
	s.Raw("  ")
	if len(v.faults) > 0 {
		s.paint(bad, "FAILED")
	} else {
		s.paint(good, "ok    ")
	}
	s.Line(" %s", v.statement)
	for _, fault := range v.faults[:min(len(v.faults), faultsShown)] {
		s.Line("           %s", fault)
	}
	if more := len(v.faults) - faultsShown; more > 0 {
		s.Line("           and %d more", more)
	}
}

func (s *screen) paint(t style, text string) {
	if s.colour && t != plain {
		s.Control(string(t))
		defer s.Control("\x1b[0m")
	}
	s.Raw(text)
}
