package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

const (
	fullHistory = 5_000_000
	// The two clusters take so many turns under load, and a follower of each is restarted after every few.
	historyTurns    = 15
	turnsPerRestart = 5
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
	RestartMs float64 `json:"restart_ms"`
	PerSecond float64 `json:"tasks_per_second"`
	AgentMs   float64 `json:"search_by_agent_ms"`
	JobMs     float64 `json:"search_by_job_ms"`
	TimeMs    float64 `json:"search_by_time_ms"`
	// These count the turns in which some node took a snapshot, and give the longest pause in those and in the others.
	SnapshotTurns   int     `json:"snapshot_turns"`
	SnapshotPauseMs float64 `json:"snapshot_pause_ms"`
	OtherPauseMs    float64 `json:"other_pause_ms"`
}

func (b *bench) historyCommand() *cobra.Command {
	var tasks int
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Measure Ruche with five million finished tasks and their receipts, and with a tenth of that",
		Long: `Measures memory, restarts, throughput, searches and the pauses of snapshots, and fails if
any misses its goal. It takes about ten minutes and 12 GB of disk.`,
		Args: cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			tasks := cmp.Or(tasks, b.quickCount(fullHistory))
			if tasks < 10*tasksInJob || tasks%(10*tasksInJob) != 0 {
				return nil, fmt.Errorf("--tasks must be a positive multiple of %d", 10*tasksInJob)
			}
			r := &historyReport{Setting: b.setting(ctx), Tenth: historyFigures{Tasks: tasks / 10}, Full: historyFigures{Tasks: tasks}}
			return r, b.withRuche(ctx, func(small *ruche) error {
				return b.withRuche(ctx, func(large *ruche) error {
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
	forBoth(func(c *archiveCluster) error { return c.search(ctx) })
	for i := range turns {
		forBoth(func(c *archiveCluster) error { return c.takeTurn(ctx, turn) })
		if (i+1)%turnsPerRestart == 0 {
			forBoth(func(c *archiveCluster) error { return c.restart(ctx) })
		}
	}
	forBoth(func(c *archiveCluster) error { return cmp.Or(c.load.check(ctx), c.past.check(ctx), c.notePeak()) })
	return inOrder(steps...)
}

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
	f, before := c.figures, c.snapshotsOf("*")
	got, err := c.load.runFor(ctx, turn)
	resident, failure := c.residentBytes()
	c.awaitSnapshots(ctx)
	c.total = sample{calls: c.total.calls + got.calls, took: c.total.took + got.took}
	f.PerSecond, f.LoadedMiB = c.total.rate(), max(f.LoadedMiB, resident/(1<<20))
	if c.snapshotsOf("*") != before {
		f.SnapshotTurns, f.SnapshotPauseMs = f.SnapshotTurns+1, max(f.SnapshotPauseMs, milliseconds(got.pause))
	} else {
		f.OtherPauseMs = max(f.OtherPauseMs, milliseconds(got.pause))
	}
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
	miss(max(tenth.SnapshotPauseMs, full.SnapshotPauseMs) > 100, "writes paused for over 100 ms in a turn with a snapshot")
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
	row("Restart, ms", func(f historyFigures) float64 { return f.RestartMs })
	row("Keyed tasks a second", func(f historyFigures) float64 { return f.PerSecond })
	row("Search by agent, ms", func(f historyFigures) float64 { return f.AgentMs })
	row("Search by job, ms", func(f historyFigures) float64 { return f.JobMs })
	row("Search by time, ms", func(f historyFigures) float64 { return f.TimeMs })
	row("Turns with a snapshot", func(f historyFigures) float64 { return float64(f.SnapshotTurns) })
	row("Longest pause in those, ms", func(f historyFigures) float64 { return f.SnapshotPauseMs })
	row("Longest pause in the others, ms", func(f historyFigures) float64 { return f.OtherPauseMs })
}
