package check

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

// searchLimit bounds Porcupine's search of one group.
const searchLimit = time.Minute

// pair is the values of a group's two keys. Each value is written once, so it also identifies its revision.
type pair [2]string

type groupState struct {
	pair
	// ended is set by a step that comes after all others.
	ended bool
}

type stepKind int

const (
	read stepKind = iota
	won
	lost
	unknown
	end
)

// step is one op in the model's terms.
type step struct {
	kind stepKind
	// touches says which keys it reads or writes. saw holds the values that it read, or those at the parent revisions that
	// it named.
	touches [2]bool
	saw     pair
	value   string
}

// apply lets a write of unknown outcome take effect at any time after it was sent, or do nothing after the end step.
// Letting it do nothing earlier would allow no more orderings, and would double the search.
func (s step) apply(state groupState) (bool, groupState) {
	fits := (!s.touches[0] || state.pair[0] == s.saw[0]) && (!s.touches[1] || state.pair[1] == s.saw[1])
	switch {
	case s.kind == end, state.ended:
		return true, groupState{ended: true}
	case s.kind == read:
		return fits, state
	case s.kind == lost:
		return !fits, state
	}
	for i, touched := range s.touches {
		if touched {
			state.pair[i] = s.value
		}
	}
	return fits, state
}

func (s step) String() string {
	var keys []string
	for i, touched := range s.touches {
		if touched {
			keys = append(keys, fmt.Sprintf("%c=%s", 'a'+i, s.saw[i]))
		}
	}
	text := strings.Join(keys, " ")
	return [...]string{
		read: "read " + text, won: text + " → " + s.value, lost: "lost: " + text + " → " + s.value,
		unknown: "unknown: " + text + " → " + s.value, end: "end",
	}[s.kind]
}

var model = porcupine.Model{
	Init:              func() any { return groupState{} },
	Step:              func(state, input, _ any) (bool, any) { return input.(step).apply(state.(groupState)) },
	DescribeOperation: func(input, _ any) string { return input.(step).String() },
	DescribeState:     func(state any) string { return fmt.Sprint(state.(groupState).pair) },
}

// groups holds the steps of each pair of registers.
type groups struct {
	steps map[string][]porcupine.Operation
	lanes map[string]int
	// values maps a register's revision to what was written at it.
	values map[uint64]string
}

func splitKey(key string) (group string, i int, ok bool) {
	if !strings.HasPrefix(key, workload.RegisterPrefix) {
		return "", 0, false
	}
	return key[:len(key)-1], int(key[len(key)-1] - 'a'), true
}

func (g *groups) add(group, lane string, s step, start, end time.Duration) {
	if _, known := g.lanes[lane]; !known {
		g.lanes[lane] = len(g.lanes)
	}
	g.steps[group] = append(g.steps[group], porcupine.Operation{ClientId: g.lanes[lane], Input: s, Call: int64(start), Return: int64(end)})
}

func (g *groups) learn(r *Result, op *history.Op, entry *api.Entry, value string) {
	known, seen := g.values[entry.Revision]
	r.require(!seen || known == value, "revision %d was %s, and %s for %s", entry.Revision, known, value, op)
	g.values[entry.Revision] = value
}

func (g *groups) addRead(r *Result, op *history.Op) {
	s, group := step{kind: read}, ""
	if get, ok := op.Request.(*api.GetRequest); ok && (op.Err == nil || op.Err.Reason == api.ReasonNotFound) {
		var i int
		group, i, _ = splitKey(get.Key)
		s.touches[i] = true
	} else if list, ok := op.Request.(*api.ListKeysRequest); ok && op.Err == nil {
		group, s.touches = list.Prefix, [2]bool{true, true}
	}
	for _, entry := range readBy(op) {
		own, i, ok := splitKey(entry.Key)
		if !ok {
			continue
		}
		g.learn(r, op, entry, entry.Value)
		if own == group {
			s.saw[i] = entry.Value
		}
	}
	if group != "" {
		g.add(group, op.Process, s, op.Start, op.End)
	}
}

func (g *groups) addWrite(w *intent) {
	s, group := step{kind: unknown, value: w.marker}, ""
	for _, put := range w.puts {
		var i int
		group, i, _ = splitKey(put.Key)
		s.touches[i], s.saw[i] = true, g.values[put.GetParent()]
	}
	first := slices.MinFunc(w.attempts, func(a, b *history.Op) int { return cmp.Compare(a.Start, b.Start) })
	switch {
	case group == "":
	case w.won != nil:
		s.kind = won
		g.add(group, first.Process, s, first.Start, w.won.End)
	case w.lost != nil:
		s.kind = lost
		g.add(group, first.Process, s, first.Start, w.lost.End)
	case w.unknown:
		g.add(group, w.marker, s, first.Start, math.MaxInt64)
	}
}

func stepsOf(r *Result, e *index) *groups {
	g := &groups{steps: map[string][]porcupine.Operation{}, lanes: map[string]int{}, values: map[uint64]string{}}
	var last time.Duration
	for _, op := range e.Ops {
		g.addRead(r, op)
		for _, entry := range writtenBy(op) {
			g.learn(r, op, entry, putsOf(op.Request)[0].Value)
		}
		last = max(last, op.End)
	}
	for _, w := range e.intents {
		g.addWrite(w)
	}
	for group := range g.steps {
		if e.hasFinal {
			final := pair{e.keys[group+"a"].GetValue(), e.keys[group+"b"].GetValue()}
			g.add(group, history.Final, step{kind: read, touches: [2]bool{true, true}, saw: final}, last+1, last+2)
		}
		g.add(group, history.Final, step{kind: end}, last+3, last+4)
	}
	return g
}

func linearizable(r *Result, e *index) {
	g := stepsOf(r, e)
	for _, group := range slices.Sorted(maps.Keys(g.steps)) {
		verdict, info := porcupine.CheckOperationsVerbose(model, g.steps[group], searchLimit)
		r.Checked += len(g.steps[group])
		r.require(verdict != porcupine.Illegal, "no order explains the calls on %s", group)
		if verdict == porcupine.Unknown {
			r.Unfinished = fmt.Sprintf("the search of %s took over %v", group, searchLimit)
			return
		}
		if verdict == porcupine.Illegal && r.View == "" {
			var view strings.Builder
			if err := porcupine.Visualize(model, info, &view); err == nil {
				r.View = view.String()
			}
		}
	}
	var revisions []observation
	for _, op := range e.Ops {
		// A watch's page may have waited in a buffer.
		if op.Err == nil && op.Name() != "Watch" {
			revisions = append(revisions, observation{op, op.Header().GetRevision()})
		}
	}
	r.requireIncreasing("the latest revision", revisions, true)
}
