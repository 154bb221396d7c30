package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	nodeMemoryCap = 2 << 30
	// caseTimeout ends a case that is stuck.
	caseTimeout  = 10 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// heavyCase is something that one swarm may do, and that must not disturb another.
type heavyCase struct {
	name string
	// title has a %s for the size.
	title string
	size  int
	// run sets the case up, does it, and fails if any answer is wrong.
	run func(*heavyRun, context.Context) error
}

var heavyCases = []heavyCase{
	{"revoke", "Revoke an agent with %s unread messages", 800_000, (*heavyRun).revoke},
	{"fetch", "Send 1 MiB to %s agents that wait in Fetch", 1_000, (*heavyRun).fetch},
	{"after", "Commit half as many sends after 10 broadcasts to %s agents", 2_000, (*heavyRun).sendAfterBroadcasts},
	{"claims", "Release one of %s glob claims, with a fifth as many waiters", 5_000, (*heavyRun).releaseClaim},
	{"cancel", "Cancel a queue of %s", 800_000, (*heavyRun).cancelQueue},
	{"remove", "Remove a swarm with %s messages", 800_000, (*heavyRun).removeSwarm},
	{"drop", "Retention drops a job of %s", 800_000, (*heavyRun).dropJob},
	{"purge", "Purge a job of %s", 800_000, (*heavyRun).purgeJob},
	{"bodies", "Queue %s tasks of 1 MiB, then take them", 2_000, (*heavyRun).queueLargeBodies},
	{"attachments", "Four agents each attach %s KiB, and download it", 102_400, (*heavyRun).attach},
	{"requeue", "Fail, requeue and complete a task with %s dependants", 100_000, (*heavyRun).requeue},
	{"lease", "Take over and close a lease with %s holdings", 10_000, (*heavyRun).takeOverLease},
	{"broadcasts", "%s callers each send to 10,000 agents", 50, (*heavyRun).broadcast},
	{"commits", "%s callers each send a commit that is over budget", 100, (*heavyRun).commitOverBudget},
	{"unread", "%s callers never read their 1 MiB replies", 1_000, (*heavyRun).leaveUnreadAtCoordinator},
	{"unread-follower", "%s callers never read them, through a follower", 1_000, (*heavyRun).leaveUnreadAtFollower},
	{"reads", "%s callers make costly reads", 1_000, (*heavyRun).readCostly},
	{"stale-reads", "%s callers make costly stale reads", 1_000, (*heavyRun).readStale},
	{"watchers", "%s watchers follow 2,000 writes", 1_000, (*heavyRun).watchWrites},
}

func (b *bench) neighbourCommand() *cobra.Command {
	var only, sizes choice
	var known []string
	for _, c := range heavyCases {
		known = append(known, c.name)
	}
	cmd := &cobra.Command{
		Use:   "neighbour",
		Short: "Make one swarm do heavy things, while an agent of another renews its lease",
		Long: `Runs each heavy case at a tenth of its size and at all of it, on nodes capped at 2 GiB, and
prints a Markdown table. It fails if an answer is wrong, a renewal waits over 500 ms, there is an
election, or a node passes 1 GiB. --quick makes all sizes a hundredth.`,
		Args: cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			if err := cmp.Or(only.check("only", known), sizes.check("sizes", []string{"tenth", "full"})); err != nil {
				return nil, err
			}
			return b.neighbour(ctx, only, sizes)
		}),
	}
	cmd.Flags().StringSliceVar((*[]string)(&only), "only", nil, "`cases` to run: "+strings.Join(known, ", "))
	cmd.Flags().StringSliceVar((*[]string)(&sizes), "sizes", nil, "`sizes` to run: tenth, full")
	return cmd
}

func (b *bench) neighbour(ctx context.Context, only, sizes choice) (report, error) {
	limit := newMemoryCap(nodeMemoryCap)
	r := &neighbourReport{Setting: b.setting(ctx), CappedBy: limit.method()}
	for _, c := range heavyCases {
		for i, name := range []string{"tenth", "full"} {
			if !only.has(c.name) || !sizes.has(name) {
				continue
			}
			size := b.quickCount([]int{c.size / 10, c.size}[i])
			h := &heavyRun{bench: b, ruche: &ruche{confine: limit.confine, timeout: caseTimeout}, size: size}
			h.row = neighbourRow{Case: c.name, Title: fmt.Sprintf(c.title, withCommas(size)), Size: size}
			if err := errors.Join(h.measure(ctx, c), limit.release(), ctx.Err()); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			b.logf("%s", h.row.markdown())
			r.Rows = append(r.Rows, h.row)
		}
	}
	return r, nil
}

// quickCount returns a count, or less for a quick run.
func (b *bench) quickCount(count int) int {
	if b.quick {
		return max(count/quickDivisor, 2)
	}
	return count
}

// heavyRun is one case at one size, on a cluster of its own. The case has the default swarm.
type heavyRun struct {
	*ruche
	bench *bench
	size  int
	row   neighbourRow
	// began is when the set-up ended.
	began time.Time
}

// measure fails only if the run could not be carried out. The case's own failures go in the row.
func (h *heavyRun) measure(ctx context.Context, c heavyCase) error {
	if err := h.bench.launch(ctx, h.ruche); err != nil {
		return err
	}
	defer h.close()
	firstEpoch, err := h.epoch(ctx)
	if err != nil {
		return err
	}
	neighbour, err := h.startNeighbour(ctx)
	if err != nil {
		return err
	}

	limited, cancel := context.WithTimeout(ctx, caseTimeout)
	defer cancel()
	running, stop := context.WithCancelCause(limited)
	var watching sync.WaitGroup
	watching.Go(func() { stop(h.watchMemory(running)) })
	wrong := c.run(h, running)
	for _, node := range h.servers {
		wrong = cmp.Or(wrong, h.awaitCaughtUp(running, node))
	}
	wrong = cmp.Or(context.Cause(running), wrong)
	stop(nil)
	watching.Wait()

	renewals, lost := neighbour.stop()
	h.row.RenewalMs = milliseconds(renewals.Longest)
	h.row.RenewalInSetUp = renewals.LongestEnded.Before(h.began)
	h.row.Forwarded = renewals.Forwarded
	h.row.Renewals = renewals.Count
	asking, cancel := context.WithTimeout(ctx, neighbourTTL)
	defer cancel()
	lastEpoch, unanswered := h.epoch(asking)
	h.row.Elections = max(lastEpoch, firstEpoch) - firstEpoch
	wrong = cmp.Or(wrong, lost, unanswered)
	if wrong != nil {
		h.row.Wrong = wrong.Error()
		h.bench.logf("%v", h.explain(wrong))
	}
	return nil
}

// watchMemory notes each node's peak until ctx ends, or a node dies. It lists the coordinator first.
func (h *heavyRun) watchMemory(ctx context.Context) error {
	nodes := h.leaderFirst()
	h.row.PeakMiB = make([]float64, len(nodes))
	for last := false; !last; {
		last = !sleep.For(ctx, pollInterval)
		for i, node := range nodes {
			peak, err := node.peakBytes()
			if peak == 0 {
				return errors.Join(fmt.Errorf("%s has died", node.name), err)
			}
			h.row.PeakMiB[i] = max(h.row.PeakMiB[i], peak/(1<<20))
		}
	}
	return nil
}

func (r *ruche) leaderFirst() (nodes servers) {
	for _, s := range r.servers {
		if s.name == r.leader {
			nodes = append(servers{s}, nodes...)
		} else {
			nodes = append(nodes, s)
		}
	}
	return nodes
}

// operation adds the time of a heavy call to the row.
func (h *heavyRun) operation(do func() error) error {
	start := time.Now()
	if h.began.IsZero() {
		h.began = start
	}
	err := do()
	h.row.OperationMs += milliseconds(time.Since(start))
	return err
}

// cleanup adds to the row the time until a check passes.
func (h *heavyRun) cleanup(ctx context.Context, check func() error) error {
	start := time.Now()
	err := poll(ctx, check)
	h.row.CleanupMs += milliseconds(time.Since(start))
	return err
}

// poll repeats a check until it passes or ctx ends.
func poll(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil || !sleep.For(ctx, pollInterval) {
			return err
		}
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
