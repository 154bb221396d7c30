package table

import (
	"math"
	"slices"
	"sort"
)

const maxRun = 256

// list is a sorted set, stored as slices of up to maxRun items. Most additions are at its end and most removals at its
// start, where a B-tree would search each time and leave its nodes half empty.
type list struct {
	// No run is empty.
	runs  [][]Item
	count int
}

// Item is an element of an index: a record's id, and the number that it is sorted by.
type Item struct {
	Rank, ID uint64
}

// Before reports whether r sorts before other.
func (r Item) Before(other Item) bool {
	return r.Rank < other.Rank || r.Rank == other.Rank && r.ID < other.ID
}

// search returns the position of the first element that is not before r. If there is none, run is len(l.runs).
func (l *list) search(r Item) (run, i int) {
	if l.count == 0 || !l.runs[0][0].Before(r) {
		return 0, 0
	}
	reaches := func(run int) bool { return !l.runs[run][len(l.runs[run])-1].Before(r) }
	if !reaches(len(l.runs) - 1) {
		return len(l.runs), 0
	}
	run = sort.Search(len(l.runs)-1, reaches)
	elements := l.runs[run]
	return run, sort.Search(len(elements), func(i int) bool { return !elements[i].Before(r) })
}

func (l *list) add(r Item) {
	switch run, i := l.search(r); {
	case run < len(l.runs) && l.runs[run][i] == r:
		return
	case run < len(l.runs):
		elements := slices.Insert(l.runs[run], i, r)
		l.runs[run] = elements
		if len(elements) > maxRun {
			l.runs = slices.Replace(l.runs, run, run+1, slices.Clone(elements[:maxRun/2]), slices.Clone(elements[maxRun/2:]))
		}
	case run == 0:
		l.runs = append(l.runs, []Item{r})
	case len(l.runs[run-1]) < maxRun:
		l.runs[run-1] = append(l.runs[run-1], r)
	default:
		l.runs = append(l.runs, append(make([]Item, 0, maxRun), r))
	}
	l.count++
}

func (l *list) remove(r Item) {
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

// atOrBefore returns the last item up to a rank, or the zero item. The list may be nil.
func (l *list) atOrBefore(rank uint64) Item {
	if l == nil {
		return Item{}
	}
	switch run, i := l.search(Item{rank, math.MaxUint64}); {
	case i > 0:
		return l.runs[run][i-1]
	case run > 0:
		return l.runs[run-1][len(l.runs[run-1])-1]
	}
	return Item{}
}

// ascend accepts a nil list.
func (l *list) ascend(from Item, visit func(Item) bool) {
	if l == nil {
		return
	}
	for run, i := l.search(from); run < len(l.runs); run, i = run+1, 0 {
		for _, r := range l.runs[run][i:] {
			if !visit(r) {
				return
			}
		}
	}
}
