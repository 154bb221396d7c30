package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	fullHistory = 5_000_000
	// The two clusters take so many turns under load, and a follower of each is restarted after every few.
	historyTurns    = 15
	turnsPerRestart = 5
	// A snapshot's pause is measured with few callers. With many, each waits about as long for the others.
	pauseCallers   = 32
	pauseSnapshots = 3
)

type historyReport struct {
	Setting setting        `json:"setting"`
	Tenth   historyFigures `json:"tenth"`
	Full    historyFigures `json:"full"`
}

// historyFigures are those of one cluster. Memory and disk are the largest node's, and each time is the longest.
type historyFigures struct {
	Tasks int `json:"tasks"`
	// PeakMiB covers the whole run, and LoadedMiB the ends of the turns.
	PeakMiB   float64 `json:"peak_resident_mib"`
	LoadedMiB float64 `json:"loaded_resident_mib"`
	DiskMiB   float64 `json:"archive_mib"`
	JoinMs    float64 `json:"join_ms"`
	RestartMs float64 `json:"restart_ms"`
	PerSecond float64 `json:"tasks_per_second"`
	AgentMs   float64 `json:"search_by_agent_ms"`
	JobMs     float64 `json:"search_by_job_ms"`
	TimeMs    float64 `json:"search_by_time_ms"`
	// A pause is a time in which no call is answered.
	SnapshotPauseMs float64 `json:"snapshot_pause_ms"`
	FullLoadPauseMs float64 `json:"full_load_pause_ms"`
}

func (b *bench) historyCommand() *cobra.Command {
	var tasks int
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Measure Ruche with five million finished tasks and their receipts, and with a tenth of that",
		Long: `Measures memory, restarts, throughput, searches and the pauses of snapshots, and fails if
any misses its goal. It takes about ten minutes and 8 GB of disk.`,
		Args: cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			tasks := cmp.Or(tasks, b.quickCount(fullHistory))
			if tasks < 10*tasksInJob || tasks%(10*tasksInJob) != 0 {
				return nil, fmt.Errorf("--tasks must be a positive multiple of %d", 10*tasksInJob)
			}
			r := &historyReport{Setting: b.setting(ctx), Tenth: historyFigures{Tasks: tasks / 10}, Full: historyFigures{Tasks: tasks}}
			return r, b.with(ctx, &ruche{alone: true}, func(small *ruche) error {
				return b.with(ctx, &ruche{alone: true}, func(large *ruche) error {
					return b.measureHistory(ctx, &archiveCluster{ruche: small, figures: &r.Tenth}, &archiveCluster{ruche: large, figures: &r.Full})
				})
			})
		}),
	}
	cmd.Flags().IntVar(&tasks, "tasks", 0, "the larger `count` of finished tasks (default 5000000, or 50000 with --quick)")
	return cmd
}

// archiveCluster is a cluster that is filled with finished tasks.
type archiveCluster struct {
	*ruche
	figures *historyFigures
	past    *past
	load    *load
	total   sample
}

// measureHistory loads the clusters in turns, since the machine's speed drifts.
func (b *bench) measureHistory(ctx context.Context, clusters ...*archiveCluster) error {
	var steps []func() error
	forBoth := func(step func(*archiveCluster) error) {
		for _, c := range clusters {
			steps = append(steps, func() error { return step(c) })
		}
	}
	turns, turn := historyTurns, 2*time.Second
	if b.quick {
		turns, turn = turnsPerRestart, 50*time.Millisecond
	}
	forBoth(func(c *archiveCluster) error { return c.fill(ctx, b) })
	forBoth(func(c *archiveCluster) error { return c.join(ctx) })
	forBoth(func(c *archiveCluster) error { return c.search(ctx) })
	if !b.quick {
		forBoth(func(c *archiveCluster) error { return c.runThroughSnapshots(ctx) })
	}
	for i := range turns {
		forBoth(func(c *archiveCluster) error { return c.takeTurn(ctx, turn) })
		if (i+1)%turnsPerRestart == 0 {
			forBoth(func(c *archiveCluster) error { return c.restart(ctx) })
		}
	}
	forBoth(func(c *archiveCluster) error { return cmp.Or(c.load.check(ctx), c.past.check(ctx), c.notePeak()) })
	return inOrder(steps...)
}

// fill works on a single node, which is more than twice as fast.
func (c *archiveCluster) fill(ctx context.Context, b *bench) (err error) {
	c.past, err = newPast(ctx, c.ruche)
	for began := time.Now(); err == nil && c.past.tasks < c.figures.Tasks; {
		err = c.past.add(ctx, min(tasksInRound, c.figures.Tasks-c.past.tasks))
		if c.past.tasks%(25*tasksInRound) == 0 {
			b.logf("%d of %d tasks after %.0f s", c.past.tasks, c.figures.Tasks, time.Since(began).Seconds())
		}
	}
	if err != nil {
		return err
	}
	c.awaitSnapshots(ctx)
	disk, err := c.gauge(ctx, c.leader, "ruche_archive_bytes")
	c.figures.DiskMiB = disk / (1 << 20)
	j, failure := c.defaultAgent.taskJob(ctx, maxCallers, taskOptions{keyed: true})
	c.load = newLoad(j, maxCallers)
	return cmp.Or(err, failure)
}

// join times two new nodes, until both have the archive and a vote.
func (c *archiveCluster) join(ctx context.Context) error {
	began := time.Now()
	if err := c.growToSize(ctx); err != nil {
		return err
	}
	_, err := awaitLeader(ctx, c.ruche)
	c.figures.JoinMs = milliseconds(time.Since(began))
	return err
}

// runThroughSnapshots notes the longest pause until every node has taken several snapshots.
func (c *archiveCluster) runThroughSnapshots(ctx context.Context) error {
	a, err := c.newAgent(ctx, "steady")
	if err != nil {
		return err
	}
	j, err := a.taskJob(ctx, pauseCallers, taskOptions{keyed: true})
	if err != nil {
		return err
	}
	var over atomic.Bool
	go func() {
		defer over.Store(true)
		seen := map[string]bool{}
		for len(seen) < (1+pauseSnapshots)*clusterSize && !over.Load() && sleep.For(ctx, 200*time.Millisecond) {
			for _, snapshot := range strings.Fields(c.snapshotsOf("*")) {
				seen[snapshot] = true
			}
		}
	}()
	defer over.Store(true)
	l := newLoad(j, pauseCallers)
	got, err := l.runUntil(ctx, over.Load)
	c.figures.SnapshotPauseMs = milliseconds(got.pause)
	if err != nil {
		return err
	}
	return l.check(ctx)
}

// search times searches at places that are spread over the whole history, and checks each answer.
func (c *archiveCluster) search(ctx context.Context) error {
	const places = 20
	for i := range places {
		for longest, search := range map[*float64]func(context.Context, int) error{
			&c.figures.AgentMs: c.past.searchByAgent, &c.figures.JobMs: c.past.searchByJob, &c.figures.TimeMs: c.past.searchByTime,
		} {
			began := time.Now()
			if err := search(ctx, i*c.past.tasks/places); err != nil {
				return err
			}
			*longest = max(*longest, milliseconds(time.Since(began)))
		}
	}
	return nil
}

func (c *archiveCluster) takeTurn(ctx context.Context, turn time.Duration) error {
	f := c.figures
	got, err := c.load.runFor(ctx, turn)
	resident, failure := c.residentBytes()
	c.awaitSnapshots(ctx)
	c.total = sample{calls: c.total.calls + got.calls, took: c.total.took + got.took}
	f.PerSecond, f.LoadedMiB = c.total.rate(), max(f.LoadedMiB, resident/(1<<20))
	f.FullLoadPauseMs = max(f.FullLoadPauseMs, milliseconds(got.pause))
	return cmp.Or(err, failure)
}

func (c *archiveCluster) notePeak() error {
	for _, s := range c.servers {
		peak, err := s.peakBytes()
		if err != nil {
			return err
		}
		c.figures.PeakMiB = max(c.figures.PeakMiB, peak/(1<<20))
	}
	return nil
}

// restart kills a follower, and times it from its start until it has applied a write that it missed.
func (c *archiveCluster) restart(ctx context.Context) error {
	follower := c.follower()
	if err := c.notePeak(); err != nil {
		return err
	}
	follower.kill()
	_, err := c.defaultAgent.swap(ctx, fmt.Sprint("restart-", c.total.calls), "", 0)
	began := time.Now()
	if err := errors.Join(err, follower.start()); err != nil {
		return err
	}
	err = c.awaitCaughtUp(ctx, follower)
	c.figures.RestartMs = max(c.figures.RestartMs, milliseconds(time.Since(began)))
	return err
}

func (r *historyReport) failure() (err error) {
	miss := func(missed bool, text string) {
		if missed {
			err = errors.Join(err, errors.New(text))
		}
	}
	tenth, full := r.Tenth, r.Full
	miss(max(tenth.PeakMiB, full.PeakMiB) >= 500, "a node reached 500 MiB")
	miss(full.LoadedMiB > 1.25*tenth.LoadedMiB, "memory grew by more than 25%")
	miss(max(tenth.RestartMs, full.RestartMs) >= 3000, "a restart took 3 seconds or more")
	miss(full.PerSecond < 0.85*tenth.PerSecond, "throughput fell by more than 15%")
	miss(slices.Max([]float64{tenth.AgentMs, tenth.JobMs, tenth.TimeMs, full.AgentMs, full.JobMs, full.TimeMs}) >= 100,
		"a search took 100 ms or more")
	miss(max(tenth.SnapshotPauseMs, full.SnapshotPauseMs) > 100, "writes paused for over 100 ms while snapshots were taken")
	return err
}

func (r *historyReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v\n\n| Finished tasks | %s | %s | Ratio |\n|---|---|---|---|\n", r.Setting, withCommas(r.Tenth.Tasks), withCommas(r.Full.Tasks))
	row := func(title string, of func(historyFigures) float64) {
		tenth, full, ratio := of(r.Tenth), of(r.Full), "-"
		if tenth > 0 {
			ratio = fmt.Sprintf("%.2f", full/tenth)
		}
		fmt.Fprintln(w, markdownRow(title, withCommas(int(tenth+0.5)), withCommas(int(full+0.5)), ratio))
	}
	row("Resident under load, MiB", func(f historyFigures) float64 { return f.LoadedMiB })
	row("Peak resident, MiB", func(f historyFigures) float64 { return f.PeakMiB })
	row("Archive on disk, MiB", func(f historyFigures) float64 { return f.DiskMiB })
	row("Two new nodes join, ms", func(f historyFigures) float64 { return f.JoinMs })
	row("Restart, ms", func(f historyFigures) float64 { return f.RestartMs })
	row("Keyed tasks a second", func(f historyFigures) float64 { return f.PerSecond })
	row("Search by agent, ms", func(f historyFigures) float64 { return f.AgentMs })
	row("Search by job, ms", func(f historyFigures) float64 { return f.JobMs })
	row("Search by time, ms", func(f historyFigures) float64 { return f.TimeMs })
	row("Longest pause through snapshots, 32 callers, ms", func(f historyFigures) float64 { return f.SnapshotPauseMs })
	row("Longest pause, 256 callers, ms", func(f historyFigures) float64 { return f.FullLoadPauseMs })
}
