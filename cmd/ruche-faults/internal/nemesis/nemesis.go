// Package nemesis injects faults on a seeded schedule, and undoes them. The seed fixes which faults occur, in which
// combinations, and for how long. Which nodes they hit also depends on which one leads.
package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
	"github.com/ruchehq/ruche/internal/sleep"
)

// Fault is one kind of failure to inject.
type Fault struct {
	Name, About string
	// family keeps apart faults that would undo each other. A fault with no family runs alone.
	family string
	// missing returns the prerequisite that the rig lacks for this fault, or "".
	missing func(*rig.Rig) string
	// inject returns once the fault has been injected and undone. It returns the targets, or "" if there were none.
	inject func(*injection) (string, error)
}

// Faults lists them all.
var Faults = slices.Concat(processFaults, networkFaults, diskFaults, memberFaults, otherFaults)

// Choose returns the faults with these names, or all. It leaves out, and explains, those that the rig does not support.
func Choose(r *rig.Rig, names []string) (chosen []Fault, leftOut []string) {
	for _, f := range Faults {
		if len(names) > 0 && !slices.Contains(names, f.Name) {
			continue
		}
		if f.missing == nil || f.missing(r) == "" {
			chosen = append(chosen, f)
		} else {
			leftOut = append(leftOut, f.Name+" needs "+f.missing(r))
		}
	}
	return chosen, leftOut
}

// injection is the context of one fault while it runs.
type injection struct {
	*rig.Rig
	ctx      context.Context
	load     *workload.Workload
	random   *rand.Rand
	duration time.Duration
	// members has the coordinator first, and the rest shuffled.
	members []*rig.Node
}

// wait keeps the fault active for its duration.
func (s *injection) wait() {
	sleep.For(s.ctx, s.duration)
}

// some returns so many members. The coordinator is among them at least half the time.
func (s *injection) some(count int) []*rig.Node {
	if s.random.IntN(2) == 0 {
		return s.members[:count]
	}
	return s.members[len(s.members)-count:]
}

func (s *injection) one() []*rig.Node      { return s.some(1) }
func (s *injection) majority() []*rig.Node { return s.some(len(s.members)/2 + 1) }
func (s *injection) all() []*rig.Node      { return s.members }
func (s *injection) minority() []*rig.Node { return s.some((len(s.members) - 1) / 2) }

// any returns from one to all.
func (s *injection) any() []*rig.Node { return s.some(1 + s.random.IntN(len(s.members))) }

func slots(nodes []*rig.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Slot
	}
	return strings.Join(names, " ")
}

// onNodes makes a fault that applies do to each selected node, waits, and undoes it.
func onNodes(
	targets func(*injection) []*rig.Node, do func(*injection, *rig.Node) (undo func() error, err error),
) func(*injection) (string, error) {
	return func(s *injection) (_ string, err error) {
		nodes := targets(s)
		var undos []func() error
		for _, n := range nodes {
			undo, failure := do(s, n)
			err = errors.Join(err, failure)
			undos = append(undos, undo)
		}
		s.wait()
		for _, undo := range undos {
			err = errors.Join(err, undo())
		}
		return slots(nodes), err
	}
}

// ErrStuck marks a cluster that did not recover once a fault had ended. Any other error is the runner's own.
var ErrStuck = errors.New("the cluster did not recover")

// Run injects faults, up to three at a time, until the duration is over and they are undone.
func Run(ctx context.Context, r *rig.Rig, load *workload.Workload, faults []Fault, seed uint64, duration time.Duration) error {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	// Drawing from a deck gives every fault its turn.
	var deck []Fault
	end := time.Now().Add(duration)
	for sleep.For(ctx, between(400*time.Millisecond, 1200*time.Millisecond)) && time.Now().Before(end) {
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		var together []Fault
		together, deck = draw(deck, 1+random.IntN(3))
		var (
			running  sync.WaitGroup
			failures = make([]error, len(together))
		)
		for i, f := range together {
			s := &injection{
				Rig: r, ctx: ctx, load: load, members: r.Members(),
				random: rand.New(rand.NewPCG(seed, random.Uint64())), duration: between(300*time.Millisecond, 2500*time.Millisecond),
			}
			// The later ones start in the middle of the first.
			delay := time.Duration(i) * between(0, 500*time.Millisecond)
			running.Go(func() {
				sleep.For(ctx, delay)
				failures[i] = s.run(f)
			})
		}
		running.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
		if err := r.Repair(ctx); err != nil {
			return fmt.Errorf("%w: %w", ErrStuck, err)
		}
	}
	return ctx.Err()
}

// draw takes the first fault of a deck, and up to count in all that can go with it.
func draw(deck []Fault, count int) (drawn, rest []Fault) {
	for _, f := range deck {
		clashes := slices.ContainsFunc(drawn, func(other Fault) bool {
			return other.family == f.family || other.family == "" || f.family == ""
		})
		if len(drawn) < count && !clashes {
			drawn = append(drawn, f)
		} else {
			rest = append(rest, f)
		}
	}
	return drawn, rest
}

func (s *injection) run(f Fault) error {
	followers := s.members[1:]
	s.random.Shuffle(len(followers), func(i, j int) { followers[i], followers[j] = followers[j], followers[i] })
	start := history.Now()
	detail, err := f.inject(s)
	if detail != "" {
		s.History.Add(history.Record{Window: &history.Window{Fault: f.Name, Detail: detail, Start: start, End: history.Now()}})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}
