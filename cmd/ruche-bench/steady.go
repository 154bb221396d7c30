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

// footprint is the most that any node took.
type footprint struct {
	ResidentMiB float64 `json:"resident_mib"`
	DiskMiB     float64 `json:"disk_mib"`
}

// watched is how a cluster fared during some work.
type watched struct {
	footprints []footprint
	elections  uint64
}

func (r *ruche) watch(ctx context.Context, every time.Duration, work func() error) (w watched, err error) {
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
		w.footprints, err = append(w.footprints, now), cmp.Or(err, failure)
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
func (w watched) part(i, of int) (peak footprint) {
	from := i * len(w.footprints) / of
	for _, f := range w.footprints[from:max(from+1, (i+1)*len(w.footprints)/of)] {
		peak = footprint{max(peak.ResidentMiB, f.ResidentMiB), max(peak.DiskMiB, f.DiskMiB)}
	}
	return peak
}

func (r *ruche) retainFor(ctx context.Context, span time.Duration) error {
	_, err := r.operator.SetLimits(ctx, &api.SetLimitsRequest{Limits: &api.Limits{
		Retention: durationpb.New(span), ReceiptRetention: durationpb.New(span),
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
	var span time.Duration
	cmd := &cobra.Command{
		Use:   "steady",
		Short: "Run tasks at full load with short retention, and watch memory, disk and elections",
		Args:  cobra.NoArgs,
		RunE: b.running(func(ctx context.Context) (report, error) {
			if span < 0 {
				return nil, errors.New("--duration must not be negative")
			}
			s := &steadyReport{Setting: b.setting(ctx)}
			return s, b.withRuche(ctx, func(r *ruche) error { return s.measure(ctx, r, cmp.Or(span, b.scaled(20*time.Minute))) })
		}),
	}
	cmd.Flags().DurationVar(&span, "duration", 0, "how long to run (default 20m, or 1m with --quick); retention is a fortieth of it")
	return cmd
}

func (s *steadyReport) measure(ctx context.Context, r *ruche, span time.Duration) error {
	retention := max(span/40, time.Second)
	if err := r.retainFor(ctx, retention); err != nil {
		return err
	}
	j, err := r.spare.taskJob(ctx, fullCrowd, taskOptions{keyed: true, forgetful: true})
	if err != nil {
		return err
	}
	l := newLoad(j, fullCrowd)
	var got sample
	w, err := r.watch(ctx, span/(100*steadyParts), func() (err error) {
		got, err = l.runFor(ctx, span)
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
