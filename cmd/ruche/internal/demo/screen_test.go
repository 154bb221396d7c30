package demo

import (
	"strings"
	"testing"
)

func tellShortStory(live bool) string {
	var out strings.Builder
	s := newScreen(&out)
	s.live = live
	for done := range taskCount + 1 {
		s.progress(done, "epoch 2")
		s.progress(done, "epoch 2")
		if done == 30 {
			s.narrate(bad, "a node dies")
		}
	}
	return out.String()
}

func TestAPipeGetsAFewPlainLines(t *testing.T) {
	out := tellShortStory(false)
	if strings.ContainsAny(out, "\r\x1b") || strings.Count(out, "\n") != taskCount/linesEvery+1 {
		t.Errorf("got %q", out)
	}
}

func TestTheLiveLineLeavesOnlyTheStory(t *testing.T) {
	out := tellShortStory(true)
	var visible []string
	for line := range strings.Lines(out) {
		visible = append(visible, line[strings.LastIndex(line, "\r\x1b[K")+1:])
	}
	if !strings.Contains(out, " 31/100") || len(visible) != 2 || strings.Contains(visible[0], "/100") ||
		!strings.Contains(visible[0], "a node dies") || !strings.Contains(visible[1], "100/100") {
		t.Errorf("the terminal would show %q", visible)
	}
}
