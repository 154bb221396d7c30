package demo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// stepTimeout bounds each wait. It is far more than any takes.
	stepTimeout = 20 * time.Second
	maxStarts   = 3
)

// summary is what a demo that passed prints for --json.
type summary struct {
	Tasks       int     `json:"tasks"`
	Primes      int     `json:"primes"`
	EpochBefore uint64  `json:"epochBefore,string"`
	EpochAfter  uint64  `json:"epochAfter,string"`
	Seconds     float64 `json:"seconds"`
}

// run starts over if another program takes a port between its choice and its use.
func run(ctx context.Context, out *screen) (result summary, err error) {
	defer out.clear()
	out.Line("Four workers count the primes up to 1,000,000, in %d tasks.", taskCount)
	out.Line("Partway, the coordinator and a worker get kill -9. Does each task count once?")
	out.BlankLine()
	for range maxStarts {
		result, err = runOnce(ctx, out)
		if !errors.Is(err, errPortTaken) {
			break
		}
		out.narrate(plain, "Another program took one of the ports.")
	}
	return result, err
}

func runOnce(outer context.Context, out *screen) (_ summary, err error) {
	ctx, abort := context.WithCancelCause(outer)
	defer abort(nil)
	janitor, err := startJanitor()
	if err != nil {
		return summary{}, err
	}
	c := &cluster{children: &children{janitor: janitor, running: map[string]*child{}, abort: abort}}
	s := &scenario{cluster: c, out: out, tokens: map[string]string{}}
	s.stallTimer = time.AfterFunc(2*stepTimeout, func() { abort(errors.New("the demo is stuck: nothing has moved for too long")) })
	defer func() {
		// Once ctx has ended, its cause explains more than the error of whichever call failed.
		if err != nil && outer.Err() != nil {
			err = outer.Err()
		} else if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("with %d of %d tasks done: %w", s.done, taskCount, context.Cause(ctx))
		}
		s.close()
		err = errors.Join(err, c.children.close())
	}()
	if err := s.play(ctx); err != nil {
		return summary{}, err
	}
	found, err := s.readBack(ctx)
	if err != nil {
		return summary{}, fmt.Errorf("read back: %w", err)
	}
	return report(out, found)
}

// report shows each check, and fails if any did.
func report(out *screen, found *evidence) (summary, error) {
	out.clear()
	out.BlankLine()
	out.Line("Read back from the cluster:")
	var failures []string
	for _, v := range check(found) {
		out.verdict(v)
		if len(v.faults) > 0 {
			failures = append(failures, v.faults[0])
		}
	}
	out.BlankLine()
	if len(failures) > 0 {
		return summary{}, fmt.Errorf("the demo failed: %s", strings.Join(failures, "; "))
	}
	result := summary{taskCount, found.primes(), found.epochBefore, found.status.Epoch, out.elapsed().Seconds()}
	out.Line("There are %d primes up to 1,000,000. Every task completed exactly once, in %.1fs.", result.Primes, result.Seconds)
	out.Line("To run a cluster of your own: ruche up")
	return result, nil
}
