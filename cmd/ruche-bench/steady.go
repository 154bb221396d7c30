package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

const steadyParts = 10

// footprint is the largest memory and disk use of any node.
type footprint struct {
	ResidentMiB float64 `json:"resident_mib"`
	DiskMiB     float64 `json:"disk_mib"`
}

// usage is a cluster's memory and disk use during some work, and the number of elections.
type usage struct {
	footprints []footprint
	elections  uint64
}

func (r *ruche) watch(ctx context.Context, every time.Duration, work func() error) (w usage, err error) {
	before, err := r.epoch(ctx)
	if err != nil {
		return w, err
	}
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		resident, failure := r.residentBytes()
		now := footprint{ResidentMiB: resident / (1 << 20)}
		for _, s := range r.servers {
			now.DiskMiB = max(now.DiskMiB, s.diskBytes()/(1<<20))
		}
		w.footprints = append(w.footprints, now)
		err = cmp.Or(err, failure)
		select {
		case outcome := <-done:
			after, failure := r.epoch(ctx)
			w.elections = after - before
			return w, cmp.Or(outcome, err, failure)
		case <-time.After(every):
		}
	}
}

// part returns the peak in one of so many equal parts of the time.
func (w usage) part(i, of int) (peak footprint) {
	from := i * len(w.footprints) / of
	for _, f := range w.footprints[from:max(from+1, (i+1)*len(w.footprints)/of)] {
		peak = footprint{max(peak.ResidentMiB, f.ResidentMiB), max(peak.DiskMiB, f.DiskMiB)}
	}
	return peak
}

func (r *ruche) retainFor(ctx context.Context, duration time.Duration) error {
	_, err := r.operator.SetLimits(ctx, &api.SetLimitsRequest{Limits: &api.Limits{
		Retention: durationpb.New(duration), ReceiptRetention: durationpb.New(duration),
	}})
	return err
}

type steadyReport struct {
	Setting          setting     `json:"setting"`
	Seconds          float64     `json:"seconds"`
	RetentionSeconds float64     `json:"retention_seconds"`
	Tasks            int         `json:"tasks"`
	PerSecond        float64     `json:"per_second"`
	LongestPauseMs   float64     `json:"longest_pause_ms"`
	Elections        uint64      `json:"elections"`
	Peaks            []footprint `json:"peaks"`
}

func (b *bench) steadyCommand() *cobra.Command {
	var duration time.Duration
	cmd := &cobra.Command{
		Use:   "steady",
		Short: "Run tasks at full load with short retention, and watch memory, disk and elections",
		Args:  cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			if duration < 0 {
				return nil, errors.New("--duration must not be negative")
			}
			s := &steadyReport{Setting: b.setting(ctx)}
			return s, b.withRuche(ctx, func(r *ruche) error { return s.measure(ctx, r, cmp.Or(duration, b.quickDuration(20*time.Minute))) })
		}),
	}
	cmd.Flags().DurationVar(&duration, "duration", 0, "how long to run (default 20m, or 1m with --quick); retention is a fortieth of it")
	return cmd
}

func (s *steadyReport) measure(ctx context.Context, r *ruche, duration time.Duration) error {
	retention := max(duration/40, time.Second)
	if err := r.retainFor(ctx, retention); err != nil {
		return err
	}
	j, err := r.defaultAgent.taskJob(ctx, maxCallers, taskOptions{keyed: true, dropsFinished: true})
	if err != nil {
		return err
	}
	l := newLoad(j, maxCallers)
	var got sample
	w, err := r.watch(ctx, duration/(100*steadyParts), func() (err error) {
		got, err = l.runFor(ctx, duration)
		if err != nil {
			return err
		}
		return l.check(ctx)
	})
	if err != nil {
		return err
	}
	s.Seconds, s.RetentionSeconds, s.Tasks, s.PerSecond = got.took.Seconds(), retention.Seconds(), got.calls, got.rate()
	s.LongestPauseMs, s.Elections = milliseconds(got.pause), w.elections
	for i := range steadyParts {
		s.Peaks = append(s.Peaks, w.part(i, steadyParts))
	}
	return nil
}

func (s *steadyReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v\n%d tasks in %.0f s (%.0f a second), kept for %.0f s; longest pause %.0f ms; %d elections\n\n",
		s.Setting, s.Tasks, s.Seconds, s.PerSecond, s.RetentionSeconds, s.LongestPauseMs, s.Elections)
	rows := []string{"UNTIL SECOND\tPEAK RESIDENT MIB\tPEAK DISK MIB"}
	for i, peak := range s.Peaks {
		rows = append(rows, fmt.Sprintf("%.0f\t%.0f\t%.0f", s.Seconds*float64(i+1)/steadyParts, peak.ResidentMiB, peak.DiskMiB))
	}
	table(w, rows...)
}
