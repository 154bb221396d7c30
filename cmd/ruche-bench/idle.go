package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	idleWorkers = 100
	idleTasks   = 1000
	// idleTime is twice the longest wait of a Take, so that it includes the workers' repeated Takes.
	idleTime = 2 * time.Minute
	// idleTTL is a worker's default.
	idleTTL = 15 * time.Second
)

type idleReport struct {
	Setting setting   `json:"setting"`
	Rows    []idleRow `json:"rows"`
}

type idleRow struct {
	Workers  int     `json:"workers"`
	Renewals float64 `json:"renewals_per_minute"`
	Entries  float64 `json:"entries_per_minute"`
	// WrittenKiB is the mean of the nodes.
	WrittenKiB float64 `json:"written_kib_per_minute"`
}

func (b *bench) idleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "idle",
		Short: "Count what an idle cluster writes, by itself and with 100 waiting workers (Linux only)",
		Args:  cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			i := &idleReport{Setting: b.setting(ctx)}
			return i, b.withRuche(ctx, func(r *ruche) error { return i.measure(ctx, b, r) })
		}),
	}
}

func (i *idleReport) measure(ctx context.Context, b *bench, r *ruche) error {
	duration, ttl := idleTime, idleTTL
	if b.quick {
		duration, ttl = 2*time.Second, 3*time.Second
	}
	if err := r.defaultAgent.finishJob(ctx, b.quickCount(idleTasks)); err != nil {
		return err
	}
	if err := i.observe(ctx, r, 0, duration); err != nil {
		return err
	}

	f, err := r.newFleet(ctx, idleWorkers)
	defer f.close()
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	failures := make([]error, len(f))
	for n, c := range f {
		// Workers that started together would renew together, and share their entries.
		sleep.For(ctx, ttl/3/idleWorkers)
		workers.Go(func() { failures[n] = c.Work(working, client.Worker{Queue: heavyQueue, TTL: ttl}, doNothing) })
	}
	err = i.observe(ctx, r, len(f), duration)
	stop()
	workers.Wait()
	return cmp.Or(errors.Join(failures...), err)
}

func doNothing(context.Context, *client.Task) (string, error) { return "", nil }

// finishJob leaves a job whose tasks have all completed, and no lease.
func (a *agent) finishJob(ctx context.Context, tasks int) error {
	if err := a.sendAll(ctx, tasks, &api.SendRequest{To: toHeavyQueue(), Job: heavyJob}); err != nil {
		return err
	}
	return forEach(ctx, tasks, 64, func(ctx context.Context, _ int) error {
		task, err := a.takeOne(ctx, &api.TakeRequest{Queue: heavyQueue})
		if err != nil {
			return err
		}
		_, err = a.Finish(ctx, completion(task))
		return err
	})
}

func (i *idleReport) observe(ctx context.Context, r *ruche, workers int, duration time.Duration) error {
	// The last of the set-up reaches the followers' disks meanwhile.
	sleep.For(ctx, duration/10)
	start := time.Now()
	entries, written, err := r.writes(ctx)
	if err != nil {
		return err
	}
	renewed, err := r.countRenewals(ctx, workers, duration)
	if err != nil {
		return err
	}
	laterEntries, laterWritten, err := r.writes(ctx)
	minutes := time.Since(start).Minutes()
	i.Rows = append(i.Rows, idleRow{
		Workers: workers, Renewals: float64(renewed) / minutes,
		Entries: (laterEntries - entries) / minutes, WrittenKiB: (laterWritten - written) / 1024 / minutes,
	})
	return err
}

// writes returns the log's length, and the bytes that the average node has sent to its disk.
func (r *ruche) writes(ctx context.Context) (entries, bytes float64, err error) {
	for _, s := range r.servers {
		written, err := s.procField("io", "write_bytes")
		if err != nil {
			return 0, 0, fmt.Errorf("this needs Linux's count of the bytes that a process writes: %w", err)
		}
		bytes += written / clusterSize
	}
	entries, err = r.applied(ctx, r.leader)
	return entries, bytes, err
}

// countRenewals counts each time that a lease has more time left than at the previous poll. Polling adds no log entries.
func (r *ruche) countRenewals(ctx context.Context, leases int, duration time.Duration) (count int, err error) {
	left := map[uint64]time.Duration{}
	for start := time.Now(); time.Since(start) < duration; sleep.For(ctx, duration/100) {
		listed, err := r.operator.ListLeases(ctx, &api.ListLeasesRequest{Limit: 1000})
		if err != nil {
			return 0, err
		}
		for _, lease := range listed.Leases {
			before, known := left[lease.Id]
			left[lease.Id] = lease.Remaining.AsDuration()
			if known && left[lease.Id] > before {
				count++
			}
		}
	}
	return count, expect("the count of leases", len(left), leases)
}

func (i *idleReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v\n\n", i.Setting)
	fmt.Fprintln(w, "| Waiting workers | Renewals a minute | Log entries a minute | KiB that a node writes a minute |")
	fmt.Fprintln(w, "|---|---|---|---|")
	for _, row := range i.Rows {
		whole := func(value float64) string { return withCommas(int(math.Round(value))) }
		fmt.Fprintln(w, markdownRow(fmt.Sprint(row.Workers), whole(row.Renewals), whole(row.Entries), whole(row.WrittenKiB)))
	}
}
