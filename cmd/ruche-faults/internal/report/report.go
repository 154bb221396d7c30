// Package report draws one run as a page that needs no other file.
package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/check"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

//go:embed report.html
var pageText string

var page = template.Must(template.New("").Parse(pageText))

// The chart's plot, in its own units. Latency runs from a tenth of a millisecond to ten seconds.
const (
	width, height = 1100, 320
	decades       = 5
	laneHeight    = 18
	dot           = 3
)

// Run is what the page shows.
type Run struct {
	Title, Command string
	Valid          bool
	Checks         []*check.Result
	LeftOut        []string
	History        *history.History
}

type mark struct {
	X, Y, Width float64
	Text, Title string
}

type chart struct {
	Run
	Width, Height, Bottom int
	// Dots maps an outcome to its path, and Counts to how many calls had it.
	Dots                              map[string]string
	Counts                            map[string]int
	Windows, Epochs, Seconds, Latency []mark
}

// Write draws the page.
func Write(to io.Writer, run Run) error {
	c := &chart{Run: run, Width: width, Height: height}
	c.plotCalls()
	c.plotWindows()
	for i := range decades + 1 {
		latency := time.Duration(math.Pow10(i)) * 100 * time.Microsecond
		c.Latency = append(c.Latency, mark{Y: y(latency), Text: latency.String()})
	}
	span := run.History.End - run.History.Start
	for at := time.Duration(0); at <= span; at += max(span/12, time.Second).Round(time.Second) {
		c.Seconds = append(c.Seconds, mark{X: c.x(run.History.Start + at), Text: at.String()})
	}
	return page.Execute(to, c)
}

func (c *chart) x(at time.Duration) float64 {
	return math.Round(min(float64(at-c.History.Start)/float64(c.History.End-c.History.Start), 1) * width)
}

func y(latency time.Duration) float64 {
	return math.Round(height * (1 - min(max(math.Log10(latency.Seconds())+4, 0)/decades, 1)))
}

// plotCalls draws each dot position once, so that the page's size does not grow with the run. Waits are left out.
func (c *chart) plotCalls() {
	places, epochs := map[string]map[string]bool{"ok": {}, "refused": {}, "unknown": {}}, map[uint64]*history.Op{}
	c.Dots, c.Counts = map[string]string{}, map[string]int{}
	for _, op := range c.History.Ops {
		if epoch := op.Header().GetEpoch(); op.Err == nil && (epochs[epoch] == nil || op.End < epochs[epoch].End) {
			epochs[epoch] = op
		}
		if op.Process == history.Final || slices.Contains([]string{"Watch", "Take", "VerifyReplicas"}, op.Name()) {
			continue
		}
		outcome := "ok"
		if op.Unknown() {
			outcome = "unknown"
		} else if op.Err != nil {
			outcome = "refused"
		}
		c.Counts[outcome]++
		places[outcome][fmt.Sprintf("M%d %dh0", int(c.x(op.Start))/dot*dot, int(y(op.End-op.Start))/dot*dot)] = true
	}
	for outcome, all := range places {
		c.Dots[outcome] = strings.Join(slices.Sorted(maps.Keys(all)), "")
	}
	for i, epoch := range slices.Sorted(maps.Keys(epochs)) {
		op := epochs[epoch]
		c.Epochs = append(c.Epochs, mark{X: c.x(op.End), Y: float64(-6 - 12*(i%2)), Text: fmt.Sprint(epoch, " ", op.Header().GetCoordinator())})
	}
}

// plotWindows gives each fault the first lane that has room for it and its name.
func (c *chart) plotWindows() {
	var laneEnds []float64
	byStart := func(a, b history.Window) int { return int(a.Start - b.Start) }
	for _, w := range slices.SortedFunc(slices.Values(c.History.Windows), byStart) {
		from, span := c.x(w.Start), max(c.x(w.End)-c.x(w.Start), 2)
		lane := slices.IndexFunc(laneEnds, func(end float64) bool { return end < from })
		if lane < 0 {
			lane, laneEnds = len(laneEnds), append(laneEnds, 0)
		}
		laneEnds[lane] = from + max(span, float64(7*len(w.Fault)))
		c.Windows = append(c.Windows, mark{
			X: from, Y: float64(height + 26 + laneHeight*lane), Width: span, Text: w.Fault,
			Title: fmt.Sprintf("%.1fs to %.1fs: %s", (w.Start - c.History.Start).Seconds(), (w.End - c.History.Start).Seconds(), w.Detail),
		})
	}
	c.Bottom = height + 66 + laneHeight*len(laneEnds)
}
