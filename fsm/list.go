package fsm

import (
	"slices"
	"sort"
)

const maxRun = 256

// list is a sorted set, in runs. Most additions are at its end and most removals at its
// start, where a B-tree would search each time and leave its nodes half empty.
type list struct {
	// No run is empty.
	runs  [][]ranked
	count int
}

type ranked struct {
	rank, id uint64
}

func (r ranked) before(other ranked) bool {
	return r.rank < other.rank || r.rank == other.rank && r.id < other.id
}

// search returns the place of the first element that is not before r. Past them all, run is len(l.runs).
func (l *list) search(r ranked) (run, i int) {
	if l.count == 0 || !l.runs[0][0].before(r) {
		return 0, 0
	}
	reaches := func(run int) bool { return !l.runs[run][len(l.runs[run])-1].before(r) }
	if !reaches(len(l.runs) - 1) {
		return len(l.runs), 0
	}
	run = sort.Search(len(l.runs)-1, reaches)
	elements := l.runs[run]
	return run, sort.Search(len(elements), func(i int) bool { return !elements[i].before(r) })
}

func (l *list) add(r ranked) {
	switch run, i := l.search(r); {
	case run < len(l.runs) && l.runs[run][i] == r:
		return
	case run < len(l.runs):
		elements := slices.Insert(l.runs[run], i, r)
		if l.runs[run] = elements; len(elements) > maxRun {
			l.runs = slices.Replace(l.runs, run, run+1, slices.Clone(elements[:maxRun/2]), slices.Clone(elements[maxRun/2:]))
		}
	case run == 0:
		l.runs = append(l.runs, []ranked{r})
	case len(l.runs[run-1]) < maxRun:
		l.runs[run-1] = append(l.runs[run-1], r)
	default:
		l.runs = append(l.runs, append(make([]ranked, 0, maxRun), r))
	}
	l.count++
}

func (l *list) remove(r ranked) {
	run, i := l.search(r)
	if run == len(l.runs) || l.runs[run][i] != r {
		return
	}
	l.count--
	switch elements := l.runs[run]; {
	case len(elements) == 1 && run == 0:
		l.runs[0], l.runs = nil, l.runs[1:]
	case len(elements) == 1:
		l.runs = slices.Delete(l.runs, run, run+1)
	case i == 0:
		l.runs[run] = elements[1:]
	default:
		l.runs[run] = slices.Delete(elements, i, i+1)
	}
}

func (l *list) ascend(from ranked, visit func(ranked) bool) {
	for run, i := l.search(from); run < len(l.runs); run, i = run+1, 0 {
		for _, r := range l.runs[run][i:] {
			if !visit(r) {
				return
			}
		}
	}
}
