package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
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
	// idleCPUTime is how long the nodes' CPU time is measured for.
	idleCPUTime = time.Minute
	// idleTTL is a worker's default.
	idleTTL = 15 * time.Second
)

type idleReport struct {
	Setting setting   `json:"setting"`
	Rows    []idleRow `json:"rows"`
	// CPU is measured first, while nothing calls the cluster.
	CPU []idleCPU `json:"cpu"`
}

type idleCPU struct {
	Nodes int `json:"nodes"`
	// Percent is of one core, for all the nodes together.
	Percent float64 `json:"percent_of_a_core"`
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
		Short: "Measure an idle cluster's CPU time, and what it writes by itself and with 100 waiting workers (Linux only)",
		Args:  cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			i := &idleReport{Setting: b.setting(ctx)}
			for _, r := range []*ruche{{alone: true}, {}} {
				if err := b.with(ctx, r, func(r *ruche) error { return i.measureCPU(ctx, b, r) }); err != nil {
					return nil, err
				}
			}
			return i, b.withRuche(ctx, func(r *ruche) error { return i.measure(ctx, b, r) })
		}),
	}
}

func (i *idleReport) measureCPU(ctx context.Context, b *bench, r *ruche) error {
	duration := idleCPUTime
	if b.quick {
		duration = time.Second
	}
	if err := r.defaultAgent.finishJob(ctx, b.quickCount(idleTasks)); err != nil {
		return err
	}
	// A client that stays connected pings its node.
	for _, c := range r.clients {
		c.Close()
	}
	r.clients = nil
	// The nodes close their own unused connections after half a minute.
	sleep.For(ctx, duration*2/3)
	start := time.Now()
	before, err := r.cpuTime()
	if err != nil {
		return err
	}
	sleep.For(ctx, duration)
	after, err := r.cpuTime()
	i.CPU = append(i.CPU, idleCPU{Nodes: len(r.servers), Percent: 100 * (after - before).Seconds() / time.Since(start).Seconds()})
	return err
}

// cpuTime returns how long the nodes' threads have run, in the kernel and out of it.
func (all servers) cpuTime() (total time.Duration, err error) {
	for _, s := range all {
		// The pattern is well formed. These files count nanoseconds, where the process's stat file counts hundredths of a second.
		threads, _ := filepath.Glob(fmt.Sprint("/proc/", s.cmd.Process.Pid, "/task/*/schedstat"))
		if len(threads) == 0 {
			return 0, errors.New("this needs Linux's count of the time that a thread has run")
		}
		for _, path := range threads {
			text, err := os.ReadFile(path)
			if err != nil {
				return 0, err
			}
			var ran time.Duration
			if _, err := fmt.Sscan(string(text), &ran); err != nil {
				return 0, fmt.Errorf("read %s: %w", path, err)
			}
			total += ran
		}
	}
	return total, nil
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
	fmt.Fprintln(w, "| Idle nodes | Share of one core, in all |")
	fmt.Fprintln(w, "|---|---|")
	for _, row := range i.CPU {
		fmt.Fprintln(w, markdownRow(fmt.Sprint(row.Nodes), fmt.Sprintf("%.2f%%", row.Percent)))
	}
	fmt.Fprintln(w)
	fmt.Fprintln(w, "| Waiting workers | Renewals a minute | Log entries a minute | KiB that a node writes a minute |")
	fmt.Fprintln(w, "|---|---|---|---|")
	for _, row := range i.Rows {
		whole := func(value float64) string { return withCommas(int(math.Round(value))) }
		fmt.Fprintln(w, markdownRow(fmt.Sprint(row.Workers), whole(row.Renewals), whole(row.Entries), whole(row.WrittenKiB)))
	}
}
