// Package nemesis brings on faults by a seeded schedule, and undoes them. The seed fixes which
// faults come, together with which, and for how long. Whom they hit also depends on who leads.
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

// Fault is one way to hurt a cluster.
type Fault struct {
	Name, About string
	// family keeps apart faults that would undo each other. A fault with none comes alone.
	family string
	// lacks returns what the rig would need for it, or "".
	lacks func(*rig.Rig) string
	// bring returns once the fault has come and gone. It says whom it hit, or "" if it could hit nobody.
	bring func(*scene) (string, error)
}

// Faults lists them all.
var Faults = slices.Concat(processFaults, networkFaults, diskFaults, memberFaults, otherFaults)

// Choose returns the faults with these names, or all. It leaves out, and explains, those that the rig cannot have.
func Choose(r *rig.Rig, names []string) (chosen []Fault, leftOut []string) {
	for _, f := range Faults {
		if len(names) > 0 && !slices.Contains(names, f.Name) {
			continue
		}
		if f.lacks == nil || f.lacks(r) == "" {
			chosen = append(chosen, f)
		} else {
			leftOut = append(leftOut, f.Name+" needs "+f.lacks(r))
		}
	}
	return chosen, leftOut
}

// scene is what one fault has to work with.
type scene struct {
	*rig.Rig
	ctx    context.Context
	load   *workload.Workload
	random *rand.Rand
	span   time.Duration
	// members has the coordinator first, and the rest shuffled.
	members []*rig.Node
}

// last lets the fault do its harm.
func (s *scene) last() {
	sleep.For(s.ctx, s.span)
}

// some returns so many members. The coordinator is among them at least half the time.
func (s *scene) some(count int) []*rig.Node {
	if s.random.IntN(2) == 0 {
		return s.members[:count]
	}
	return s.members[len(s.members)-count:]
}

func (s *scene) one() []*rig.Node      { return s.some(1) }
func (s *scene) most() []*rig.Node     { return s.some(len(s.members)/2 + 1) }
func (s *scene) all() []*rig.Node      { return s.members }
func (s *scene) minority() []*rig.Node { return s.some((len(s.members) - 1) / 2) }

// any returns from one to all.
func (s *scene) any() []*rig.Node { return s.some(1 + s.random.IntN(len(s.members))) }

func slots(nodes []*rig.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Slot
	}
	return strings.Join(names, " ")
}

// upon makes a fault that does the same to each of some nodes, and undoes it.
func upon(whom func(*scene) []*rig.Node, do func(*scene, *rig.Node) (undo func() error, err error)) func(*scene) (string, error) {
	return func(s *scene) (_ string, err error) {
		nodes := whom(s)
		var undos []func() error
		for _, n := range nodes {
			undo, failure := do(s, n)
			err, undos = errors.Join(err, failure), append(undos, undo)
		}
		s.last()
		for _, undo := range undos {
			err = errors.Join(err, undo())
		}
		return slots(nodes), err
	}
}

// ErrStuck marks a cluster that did not recover once a fault had ended. Any other error is the runner's own.
var ErrStuck = errors.New("the cluster did not recover")

// Run brings on faults, up to three at a time, until the duration is over and they are undone.
func Run(ctx context.Context, r *rig.Rig, load *workload.Workload, faults []Fault, seed uint64, duration time.Duration) error {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	// Drawing from a deck gives every fault its turn.
	var deck []Fault
	for end := time.Now().Add(duration); sleep.For(ctx, between(400*time.Millisecond, 1200*time.Millisecond)) && time.Now().Before(end); {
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
			s := &scene{
				Rig: r, ctx: ctx, load: load, members: r.Members(),
				random: rand.New(rand.NewPCG(seed, random.Uint64())), span: between(300*time.Millisecond, 2500*time.Millisecond),
			}
			// The later ones start in the middle of the first.
			delay := time.Duration(i) * between(0, 500*time.Millisecond)
			running.Go(func() {
				sleep.For(ctx, delay)
				failures[i] = s.play(f)
			})
		}
		running.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
		if err := r.Mend(ctx); err != nil {
			return fmt.Errorf("%w: %w", ErrStuck, err)
		}
	}
	return ctx.Err()
}

// draw takes the first fault of a deck, and up to count in all that can go with it.
func draw(deck []Fault, count int) (drawn, rest []Fault) {
	for _, f := range deck {
		clashes := slices.ContainsFunc(drawn, func(other Fault) bool { return other.family == f.family || other.family == "" || f.family == "" })
		if len(drawn) < count && !clashes {
			drawn = append(drawn, f)
		} else {
			rest = append(rest, f)
		}
	}
	return drawn, rest
}

func (s *scene) play(f Fault) error {
	followers := s.members[1:]
	s.random.Shuffle(len(followers), func(i, j int) { followers[i], followers[j] = followers[j], followers[i] })
	start := history.Now()
	detail, err := f.bring(s)
	if detail != "" {
		s.History.Add(history.Record{Window: &history.Window{Fault: f.Name, Detail: detail, Start: start, End: history.Now()}})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}
