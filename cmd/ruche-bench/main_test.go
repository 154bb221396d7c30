//go:build system

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/tests/testbinary"
)

// These check that the program measures what it says. No figure is held to a goal.

var binary string

func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) != "" {
		main()
		return
	}
	// The binary is built in the product's module, whose versions of libraries may differ from this one's.
	if err := os.Chdir("../.."); err != nil {
		panic(err)
	}
	testbinary.Use(func(path string) {
		binary = path
		m.Run()
	})
}

func run(t *testing.T, args ...string) ([]byte, error) {
	cmd, dir := root(), t.TempDir()
	var out bytes.Buffer
	cmd.SetArgs(append([]string{"--binary", binary, "--dir", dir, "--quick", "--json"}, args...))
	cmd.SetOut(&out)
	cmd.SetErr(t.Output())
	err := cmd.ExecuteContext(t.Context())
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the run left %v", left)
	}
	return out.Bytes(), err
}

// measure also checks that the report's text mentions something.
func measure[R report](t *testing.T, into R, mention string, args ...string) R {
	t.Helper()
	out, err := run(t, args...)
	if err != nil {
		t.Fatal(err)
	} else if err := json.Unmarshal(out, into); err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	into.print(&text)
	if !strings.Contains(text.String(), mention) {
		t.Errorf("it prints:\n%s", &text)
	}
	return into
}

func TestAComparisonGivesEveryRatio(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	r := measure(t, &comparisonReport{}, "Whole task", "--rounds", "1", "--duration", "100ms", "--chart", chart)
	for _, key := range []string{"cas_vs_etcd", "cas_vs_nats", "send_vs_nats", "task_vs_nats"} {
		if r.Ratios[key] <= 0 {
			t.Errorf("%s is %v", key, r.Ratios[key])
		}
	}
	if len(r.Targets) != len(targets) {
		t.Errorf("the targets are %v", r.Targets)
	}
	var drawn struct {
		Bars []struct{} `xml:"rect"`
	}
	if svg, err := os.ReadFile(chart); err != nil || xml.Unmarshal(svg, &drawn) != nil || len(drawn.Bars) != 1+6 {
		t.Errorf("the chart is %s (%v)", svg, err)
	}
}

func TestScaleMeasuresBothSizes(t *testing.T) {
	r := measure(t, &scaleReport{}, "catch_up_ms", "scale", "--only", "deliveries,agents")
	rates := 0
	for _, f := range r.Figures {
		if f.Name == "calls_per_second" && f.Tenth > 0 && f.Full > 0 {
			rates++
		}
	}
	if rates != 2 {
		t.Errorf("the figures are %v", r.Figures)
	}
}

func TestHistoryMeasuresBothSizesAndNamesEachMiss(t *testing.T) {
	out, err := run(t, "history", "--tasks", "10000")
	r := &historyReport{}
	// On a busy machine a run may miss its goals, and then must fail.
	if json.Unmarshal(out, r) != nil || (err == nil) != (r.failure() == nil) {
		t.Fatalf("it gave %v, and printed %s", err, out)
	}
	for _, f := range []historyFigures{r.Tenth, r.Full} {
		if min(f.PeakMiB, f.LoadedMiB, f.DiskMiB, f.RestartMs, f.PerSecond, f.AgentMs, f.JobMs, f.TimeMs) <= 0 {
			t.Errorf("got %+v", f)
		}
	}
	good := historyFigures{LoadedMiB: 100, PerSecond: 100}
	for want, spoil := range map[string]func(*historyFigures){
		"500 MiB":  func(f *historyFigures) { f.PeakMiB = 500 },
		"25%":      func(f *historyFigures) { f.LoadedMiB = 126 },
		"restart":  func(f *historyFigures) { f.RestartMs = 3000 },
		"15%":      func(f *historyFigures) { f.PerSecond = 84 },
		"search":   func(f *historyFigures) { f.JobMs = 100 },
		"snapshot": func(f *historyFigures) { f.SnapshotPauseMs = 101 },
	} {
		r := &historyReport{Tenth: good, Full: good}
		passed := r.failure() == nil
		spoil(&r.Full)
		if err := r.failure(); !passed || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", r.Full, err)
		}
	}
}

func TestOverloadAndSteadyRuns(t *testing.T) {
	if r := measure(t, &overloadReport{}, "OVERLOADED", "overload"); r.Accepted <= 0 || r.ResidentLateMiB <= 0 {
		t.Errorf("got %+v", r)
	}
	if r := measure(t, &steadyReport{}, "PEAK DISK", "steady", "--duration", "2s"); r.Tasks == 0 || r.Peaks[steadyParts-1].DiskMiB <= 0 {
		t.Errorf("got %+v", r)
	}
}

func TestEveryHeavyCaseGivesTheRightAnswer(t *testing.T) {
	out, err := run(t, "neighbour", "--sizes", "tenth")
	r := &neighbourReport{}
	// On a busy machine a run may miss its goals, and then must fail.
	if json.Unmarshal(out, r) != nil || len(r.Rows) != len(heavyCases) || (err == nil) != (r.failure() == nil) {
		t.Fatalf("it gave %v, and printed %s", err, out)
	}
	for _, row := range r.Rows {
		if row.Wrong != "" || row.Renewals == 0 || row.RenewalMs <= 0 || row.OperationMs <= 0 || slices.Min(row.PeakMiB) <= 0 {
			t.Errorf("got %+v", row)
		}
	}
}

func TestEachMissedGoalFailsTheRunAndShowsInBold(t *testing.T) {
	for want, row := range map[string]neighbourRow{
		"":           {RenewalMs: 500, PeakMiB: []float64{1024}},
		"**501 ms**": {RenewalMs: 501, PeakMiB: []float64{1}},
		"**1**":      {Elections: 1, PeakMiB: []float64{2}},
		"**1025**":   {PeakMiB: []float64{1, 1025, 1}},
		"**Wrong**":  {Wrong: "a node has died", PeakMiB: []float64{1}},
	} {
		r := &neighbourReport{Rows: []neighbourRow{row}}
		var text strings.Builder
		r.print(&text)
		missed := want != ""
		if (r.failure() != nil) != missed || strings.Contains(text.String(), "**") != missed || !strings.Contains(text.String(), want) {
			t.Errorf("%+v gave %v, and printed:\n%s", row, r.failure(), &text)
		}
	}
}

func TestIdleCountsRenewalsAndEntries(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts the bytes that a process writes")
	}
	r := measure(t, &idleReport{}, "| 100 |", "idle")
	if r.Rows[0].Renewals != 0 || r.Rows[1].Renewals <= 0 || r.Rows[1].Entries <= 0 {
		t.Errorf("got %+v", r.Rows)
	}
	if len(r.CPU) != 2 || r.CPU[0].Nodes != 1 || r.CPU[1].Nodes != clusterSize || r.CPU[0].Percent <= 0 || r.CPU[1].Percent <= 0 {
		t.Errorf("got %+v", r.CPU)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--only swap":                `--only has "swap"; choose from cas`,
		"--systems redis":            `--systems has "redis"`,
		"--only send --systems etcd": "none of --systems",
		"--rounds -1":                "must not be negative",
		"--binary ./missing":         "give a ruche as --binary",
		"scale --only cas":           "choose from deliveries",
		"neighbour --only cas":       "choose from revoke",
		"neighbour --sizes half":     "choose from tenth",
	} {
		if _, err := run(t, strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", args, err)
		}
	}
}

// lossyStore acknowledges each write, and keeps none.
type lossyStore struct{}

func (lossyStore) swap(_ context.Context, _, _ string, parent uint64) (uint64, error) {
	return parent + 1, nil
}

func (lossyStore) get(context.Context, string) (string, uint64, error) {
	return "", 0, nil
}

func TestWorkThatWasNotDoneIsNoResult(t *testing.T) {
	l := newLoad(swapJob(lossyStore{}, "k", 4), 4)
	if _, err := l.runFor(t.Context(), time.Millisecond); err != nil {
		t.Fatal(err)
	}
	if err := l.check(t.Context()); err == nil {
		t.Error("lost writes passed the check")
	}
	if checkBody(valueOf(3, 7)) != nil || checkBody(valueOf(3, 7)[:valueBytes-1]+"!") == nil {
		t.Error("bodies are not told apart")
	}
}

func TestRatiosAreTakenWithinEachRound(t *testing.T) {
	rounds := func(metrics ...int) (samples []sample) {
		for _, n := range metrics {
			samples = append(samples, sample{calls: n, took: time.Second, latencies: []time.Duration{time.Duration(n) * time.Millisecond}})
		}
		return samples
	}
	ours, theirs := rounds(40, 10, 30), rounds(10, 5, 30)
	if v := (target{goal: 2}).evaluate(ours, theirs); v.Ratio != (spread{Median: 2, Min: 1, Max: 4}) || !v.Met {
		t.Errorf("rates gave %+v", v)
	}
	if v := (target{goal: 1.1}).timed().evaluate(ours, theirs); v.Ratio.Median != 2 || v.Met {
		t.Errorf("times gave %+v", v)
	}
}
