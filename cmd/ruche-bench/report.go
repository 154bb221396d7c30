package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"
)

// spread summarises one metric over the rounds.
type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	last := len(sorted) - 1
	return spread{(sorted[last/2] + sorted[(last+1)/2]) / 2, sorted[0], sorted[last]}
}

func metrics(samples []sample, metric func(sample) float64) (values []float64) {
	for _, s := range samples {
		values = append(values, metric(s))
	}
	return values
}

func medianMs(s sample) float64 { return s.quantileMs(0.5) }
func p99Ms(s sample) float64    { return s.quantileMs(0.99) }

// setting describes the machine and the versions that a run used.
type setting struct {
	Processor string            `json:"processor"`
	Cores     int               `json:"cores"`
	System    string            `json:"system"`
	Versions  map[string]string `json:"versions"`
}

func (b *bench) setting(ctx context.Context) setting {
	s := setting{Processor: runtime.GOARCH, Cores: runtime.NumCPU(), System: runtime.GOOS, Versions: map[string]string{"go": runtime.Version()}}
	// What cannot be learned is left out.
	info, _ := os.ReadFile("/proc/cpuinfo")
	if found := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); found != nil {
		s.Processor = string(found[1])
	}
	said, _ := exec.CommandContext(ctx, b.binary, "version").Output()
	if words := strings.Fields(string(said)); len(words) > 1 {
		s.Versions[systemRuche] = words[1]
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		peers := map[string]string{"go.etcd.io/etcd/server/v3": systemEtcd, "github.com/nats-io/nats-server/v2": systemNATS}
		for _, module := range build.Deps {
			if name := peers[module.Path]; name != "" {
				s.Versions[name] = module.Version
			}
		}
	}
	return s
}

func (s setting) String() string {
	return fmt.Sprintf("%d cores of %s, %s; ruche %s", s.Cores, s.Processor, s.System, s.Versions[systemRuche])
}

type result struct {
	cell
	PerSecond spread `json:"per_second"`
	MedianMs  spread `json:"median_ms"`
	P99Ms     spread `json:"p99_ms"`
}

type verdict struct {
	Key   string `json:"key"`
	Title string `json:"title"`
	Peer  string `json:"peer"`
	// Ratio is taken within each round, since the machine's speed drifts.
	Ratio  spread  `json:"ratio"`
	Goal   float64 `json:"goal"`
	AtMost bool    `json:"at_most"`
	Met    bool    `json:"met"`
}

type comparisonReport struct {
	Setting     setting            `json:"setting"`
	Rounds      int                `json:"rounds"`
	Seconds     float64            `json:"seconds"`
	Ratios      map[string]float64 `json:"ratios"`
	Targets     []verdict          `json:"targets"`
	Results     []result           `json:"results"`
	NATSRetries int64              `json:"nats_retries"`
}

func (c *comparison) summarise(ctx context.Context, cells []cell) *comparisonReport {
	r := &comparisonReport{
		Setting: c.setting(ctx), Rounds: c.rounds, Seconds: c.duration.Seconds(), NATSRetries: natsRetries.Load(),
		Ratios: map[string]float64{}, Targets: []verdict{},
	}
	for _, this := range cells {
		over := func(metric func(sample) float64) spread { return spreadOf(metrics(c.samples[this], metric)) }
		r.Results = append(r.Results, result{this, over(sample.rate), over(medianMs), over(p99Ms)})
	}
	for _, t := range targets {
		if ours, theirs := c.samples[t.ours], c.samples[t.theirs]; ours != nil && theirs != nil {
			v := t.evaluate(ours, theirs)
			r.Targets = append(r.Targets, v)
			if slices.Contains(headlines, t.key) {
				r.Ratios[t.key] = v.Ratio.Median
			}
		}
	}
	return r
}

func (t target) evaluate(ours, theirs []sample) verdict {
	metric := sample.rate
	if t.byTime {
		metric = medianMs
	}
	ratios := metrics(ours, metric)
	for round := range ratios {
		ratios[round] /= metric(theirs[round])
	}
	v := verdict{Key: t.key, Title: t.title, Peer: t.theirs.System, Ratio: spreadOf(ratios), Goal: t.goal, AtMost: t.byTime}
	v.Met = t.byTime && v.Ratio.Median <= t.goal || !t.byTime && v.Ratio.Median >= t.goal
	return v
}

// table prints rows whose columns are separated by tabs.
func table(w io.Writer, rows ...string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, strings.Join(rows, "\n"))
	// A write error means that the reader has gone, so there is nobody to tell.
	_ = columns.Flush()
}

func (r *comparisonReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v, etcd %s, NATS %s\nMedians of %d rounds of %g s, with their range\n\n",
		r.Setting, r.Setting.Versions[systemEtcd], r.Setting.Versions[systemNATS], r.Rounds, r.Seconds)
	rows := []string{"WORK\tCALLERS\tSYSTEM\tPER SECOND\tRANGE\tMEDIAN MS\t99% MS"}
	for _, x := range r.Results {
		rate := fmt.Sprintf("%.0f\t%.0f-%.0f", x.PerSecond.Median, x.PerSecond.Min, x.PerSecond.Max)
		if x.Work == workFailover {
			rate = fmt.Sprintf("-\t%.0f-%.0f ms", x.MedianMs.Min, x.MedianMs.Max)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s\t%.2f\t%.2f", x.Work, x.Callers, x.System, rate, x.MedianMs.Median, x.P99Ms.Median))
	}
	table(w, rows...)
	rows = []string{"\nTARGET\tAGAINST\tRATIO\tRANGE\tGOAL\t"}
	for _, v := range r.Targets {
		bound, met := "at least", "missed"
		if v.AtMost {
			bound = "at most"
		}
		if v.Met {
			met = "met"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%.2f\t%.2f-%.2f\t%s %g\t%s",
			v.Title, v.Peer, v.Ratio.Median, v.Ratio.Min, v.Ratio.Max, bound, v.Goal, met))
	}
	if len(r.Targets) > 0 {
		table(w, rows...)
	}
	if r.NATSRetries > 0 {
		fmt.Fprintf(w, "\nNATS refused %d uncontended updates with code %d; they were retried.\n", r.NATSRetries, codeInFlight)
	}
}
