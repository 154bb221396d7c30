package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/internal/sleep"
)

// comparison measures the three systems side by side.
type comparison struct {
	*bench
	only, systems choice
	rounds        int
	duration      time.Duration
	chart         string
	samples       map[cell][]sample
}

func (b *bench) compareCommand() *cobra.Command {
	c := &comparison{bench: b, samples: map[cell][]sample{}}
	cmd := &cobra.Command{
		Use:   "ruche-bench",
		Short: "Measure Ruche beside etcd and NATS JetStream",
		Long: `Starts three-node clusters of Ruche, etcd and NATS JetStream on loopback, all with
fsync on, drives them in turn, and reads back what they did. A run takes about
ten minutes, or two with --quick. A missed target is reported, and is no error.`,
		Example: "  ruche-bench --binary ./ruche --quick\n  ruche-bench --binary ./ruche --only cas,task --systems ruche --json",
		Args:    cobra.NoArgs,
		RunE:    b.runE(c.run),
	}
	flags := cmd.Flags()
	flags.StringSliceVar((*[]string)(&c.only), "only", nil, "`works` to measure: cas, send, task, read, http, failover")
	flags.StringSliceVar((*[]string)(&c.systems), "systems", nil, "`systems` to measure: ruche, etcd, nats")
	flags.IntVar(&c.rounds, "rounds", 0, "`count` of rounds, each on new clusters (default 5, or 3 with --quick)")
	flags.DurationVar(&c.duration, "duration", 0, "time of each measurement (default 3s, or 1.5s with --quick)")
	flags.StringVar(&c.chart, "chart", "", "also draw the ratios in this SVG `file`")
	return cmd
}

func (c *comparison) run(ctx context.Context) (report, error) {
	if err := cmp.Or(c.only.check("only", workloads), c.systems.check("systems", systems)); err != nil {
		return nil, err
	} else if c.rounds < 0 || c.duration < 0 {
		return nil, errors.New("--rounds and --duration must not be negative")
	}
	if c.quick {
		c.rounds, c.duration = cmp.Or(c.rounds, 3), cmp.Or(c.duration, 1500*time.Millisecond)
	}
	c.rounds, c.duration = cmp.Or(c.rounds, 5), cmp.Or(c.duration, 3*time.Second)
	plan := c.plan(c.quick)
	if len(plan) == 0 {
		return nil, errors.New("none of --systems does any of --only")
	}
	for round := range c.rounds {
		if err := c.round(ctx, round, plan); err != nil {
			return nil, err
		}
	}
	result := c.summarise(ctx, slices.Concat(plan...))
	if c.chart != "" {
		// The figures took long to get, and are still printed.
		if err := os.WriteFile(c.chart, result.draw(), 0o644); err != nil {
			c.logf("warning: --chart: %v", err)
		}
	}
	return result, nil
}

// round starts new clusters, and rotates which system goes first.
func (c *comparison) round(ctx context.Context, round int, plan [][]cell) error {
	clusters := map[string]system{systemRuche: &ruche{}, systemEtcd: &etcd{}, systemNATS: &jetStream{}}
	for _, name := range systems {
		if slices.ContainsFunc(slices.Concat(plan...), func(c cell) bool { return c.System == name }) {
			if err := c.launch(ctx, clusters[name]); err != nil {
				return fmt.Errorf("starting %s: %w", name, err)
			}
			defer clusters[name].close()
		}
	}
	for _, group := range plan {
		for i := range group {
			this := group[(i+round)%len(group)]
			s, err := c.measure(ctx, clusters[this.System], this)
			if err != nil {
				err = fmt.Errorf("%s on %s with %d callers: %w", this.Work, this.System, this.Callers, err)
				return clusters[this.System].explain(err)
			}
			c.samples[this] = append(c.samples[this], s)
			c.logf("round %d/%d  %-8s %-5s %3d callers  %7.0f/s  median %.2f ms",
				round+1, c.rounds, this.Work, this.System, this.Callers, s.rate(), s.quantileMs(0.5))
		}
	}
	return nil
}

func (c *comparison) measure(ctx context.Context, s system, this cell) (sample, error) {
	tag := fmt.Sprint(this.Work, this.Callers)
	if this.Work == workFailover {
		took, err := failover(ctx, s.(singleLeader), tag)
		return sample{calls: 1, took: took, latencies: []time.Duration{took}}, err
	}
	if _, err := awaitLeader(ctx, s); err != nil {
		return sample{}, err
	}
	j, err := s.job(ctx, this.Work, tag, this.Callers)
	if err != nil {
		return sample{}, err
	}
	l := newLoad(j, this.Callers)
	if _, err := l.runFor(ctx, c.duration/5); err != nil {
		return sample{}, err
	}
	measured, err := l.runFor(ctx, c.duration)
	if err == nil {
		err = l.check(ctx)
	}
	// Work left in the background must not be charged to the next system.
	if r, ok := s.(*ruche); ok {
		r.awaitSnapshots(ctx)
	}
	sleep.For(ctx, c.duration/10)
	return measured, err
}
