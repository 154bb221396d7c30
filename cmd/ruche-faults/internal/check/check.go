// Package check verifies a history against the API's guarantees. It may not use any knowledge of how a node implements
// them.
package check

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// maxViolations bounds the violations that one check reports.
const maxViolations = 10

// Result is one check's verdict.
type Result struct {
	Name    string `json:"name"`
	Promise string `json:"promise"`
	// Checked counts the things that it looked at.
	Checked    int      `json:"checked"`
	Violations []string `json:"violations"`
	// Unfinished says why there is no verdict.
	Unfinished string `json:"unfinished,omitempty"`
	// View is a page that shows a violation.
	View string `json:"-"`

	start time.Duration
}

// Passed reports whether the check finished and found no violation.
func (r *Result) Passed() bool {
	return len(r.Violations) == 0 && r.Unfinished == ""
}

// require counts one assertion, and records a violation unless it holds.
func (r *Result) require(holds bool, format string, args ...any) {
	r.Checked++
	if holds || len(r.Violations) >= maxViolations {
		return
	}
	for i, arg := range args {
		if op, ok := arg.(*history.Op); ok {
			args[i] = fmt.Sprintf("%s's %s at %.3fs", op.Process, op.Name(), (op.Start - r.start).Seconds())
		}
	}
	r.Violations = append(r.Violations, fmt.Sprintf(format, args...))
}

var checks = []struct {
	name, promise string
	// needsFinal is set if it compares with the state at the end.
	needsFinal bool
	run        func(*Result, *index)
}{
	{"linearizable", "Reads, compare-and-swaps and commits fit one order, and revisions never go back.", false, linearizable},
	{"sends", "No acknowledged send is lost or doubled, for any recipient.", true, sends},
	{"inboxes", "States and cursors move only forward, and only by their recipient.", true, inboxes},
	{"completions", "Each task completes once, with its effect.", true, completions},
	{"fences", "Fences rise, and nothing is accepted under a dead one.", false, fences},
	{"deadlines", "No two holders' own deadlines overlap.", false, deadlines},
	{"epochs", "Each epoch has one coordinator, and an epoch that has ended is refused.", false, epochs},
	{"outcomes", "A call that was reported as not applied never applies, and an acknowledged write stays.", true, outcomes},
	{"conflicts", "Every write that lost has its conflict.", true, conflicts},
	{"watches", "A watch has every event, in order.", true, watches},
	{"clusters", "Every answer comes from one cluster.", false, clusters},
	{"digests", "Replicas have the same state at the same entry.", false, digests},
	{"crashes", "No process panics, or ends without cause.", false, (*Result).incidents},
	{"convergence", "Once the faults end, the cluster heals and finishes its work.", false, (*Result).incidents},
	{"progress", "Enough work succeeded, under some fault, for the rest to mean something.", false, progress},
}

// All runs every check.
func All(h *history.History) (results []*Result) {
	e := newIndex(h)
	for _, c := range checks {
		r := &Result{Name: c.name, Promise: c.promise, Violations: []string{}, start: h.Start}
		if c.needsFinal && !e.hasFinal {
			r.Unfinished = "the state at the end could not be read"
		} else {
			c.run(r, e)
		}
		results = append(results, r)
	}
	return results
}

// observation is a number that an op saw.
type observation struct {
	op    *history.Op
	value uint64
}

// requireIncreasing requires each observation to exceed all those that ended before it began. With orEqual, it may equal them.
func (r *Result) requireIncreasing(what string, observations []observation, orEqual bool) {
	slices.SortFunc(observations, func(a, b observation) int { return cmp.Compare(a.op.End, b.op.End) })
	highest := slices.Clone(observations)
	for i := 1; i < len(highest); i++ {
		if highest[i-1].value > highest[i].value {
			highest[i] = highest[i-1]
		}
	}
	for _, s := range observations {
		if before := sort.Search(len(observations), func(i int) bool { return observations[i].op.End >= s.op.Start }); before > 0 {
			top := highest[before-1]
			r.require(s.value > top.value || orEqual && s.value == top.value,
				"%s was %d for %s, and then %d for %s", what, top.value, top.op, s.value, s.op)
		}
	}
}
