package fsm

import (
	"cmp"

	"github.com/tidwall/btree"
)

// index keeps, for each owner, a list of record ids ordered by rank and then
// id. It is derived from tables, so it is in no snapshot and needs no undo.
type index[O comparable] struct {
	lists map[O]*list
	meter *meter
}

func newIndex[O comparable](meter *meter) index[O] {
	return index[O]{map[O]*list{}, meter}
}

// place is where a record stands in an index. With id 0, it is not in it.
type place[O comparable] struct {
	owner O
	ranked
}

func at[O comparable](owner O, rank, id uint64) place[O] {
	return place[O]{owner, ranked{rank, id}}
}

// when keeps the place only if the record belongs in the index.
func (p place[O]) when(belongs bool) place[O] {
	if !belongs {
		return place[O]{}
	}
	return p
}

// everyone is the owner in an index that has only one list.
type everyone struct{}

// indexed returns a new index over a table.
func indexed[O comparable, K cmp.Ordered, R any](t *table[K, R], placeOf func(*R) place[O]) index[O] {
	x := newIndex[O](t.meter)
	addToIndex(x, t, placeOf)
	return x
}

func addToIndex[O comparable, K cmp.Ordered, R any](x index[O], t *table[K, R], placeOf func(*R) place[O]) {
	t.follow(indexHook(x, placeOf))
}

// indexHook returns what keeps an index in step with a table.
func indexHook[O comparable, R any](x index[O], placeOf func(*R) place[O]) func(old, next *R) {
	return func(old, next *R) {
		var from, to place[O]
		if old != nil {
			from = placeOf(old)
		}
		if next != nil {
			to = placeOf(next)
		}
		if from != to {
			x.add(to)
			x.remove(from)
		}
	}
}

func (x index[O]) add(p place[O]) {
	if p.id == 0 {
		return
	}
	l := x.lists[p.owner]
	if l == nil {
		l = &list{}
		x.lists[p.owner] = l
	}
	l.add(p.ranked)
}

func (x index[O]) remove(p place[O]) {
	if p.id == 0 {
		return
	}
	list := x.lists[p.owner]
	if list.remove(p.ranked); list.count == 0 {
		delete(x.lists, p.owner)
	}
}

func (x index[O]) count(owner O) int {
	if list := x.lists[owner]; list != nil {
		return list.count
	}
	return 0
}

// first returns the zero value if the owner's list is empty.
func (x index[O]) first(owner O) (first ranked) {
	if list := x.lists[owner]; list != nil {
		first = list.runs[0][0]
	}
	return first
}

// ascend visits an owner's list from a rank on, until visit returns false. It
// must not change the tables behind the index.
func (x index[O]) ascend(owner O, fromRank uint64, visit func(ranked) bool) {
	if list := x.lists[owner]; list != nil {
		list.ascend(ranked{rank: fromRank}, func(r ranked) bool {
			x.meter.charge(stepCost)
			return visit(r)
		})
	}
}

// from returns the first of an owner's list from a rank on, or the zero value.
func (x index[O]) from(owner O, rank uint64) (first ranked) {
	x.ascend(owner, rank, func(r ranked) bool {
		first = r
		return false
	})
	return first
}

// ids copies an owner's list, for a caller that goes on to change it.
func (x index[O]) ids(owner O) []uint64 {
	ids := make([]uint64, 0, x.count(owner))
	x.ascend(owner, 0, func(r ranked) bool {
		ids = append(ids, r.id)
		return true
	})
	return ids
}

// lookup returns a map that finds a table's records by another unique key.
// Records for which keyOf returns the zero key are left out.
func lookup[L comparable, K cmp.Ordered, R any](t *table[K, R], keyOf func(*R) L) map[L]*R {
	return mapped(t, keyOf, func(record *R) *R { return record })
}

// lookupKeys is lookup for a table that is packed, whose records must not be held.
func lookupKeys[L comparable, K cmp.Ordered, R any](t *table[K, R], keyOf func(*R) L) map[L]K {
	return mapped(t, keyOf, t.keyOf)
}

func mapped[L comparable, K cmp.Ordered, R, V any](t *table[K, R], keyOf func(*R) L, valueOf func(*R) V) map[L]V {
	var none L
	values := map[L]V{}
	t.follow(func(old, next *R) {
		var from, to L
		if old != nil {
			from = keyOf(old)
		}
		if next != nil {
			to = keyOf(next)
		}
		if from != none && from != to {
			delete(values, from)
		}
		if to != none {
			values[to] = valueOf(next)
		}
	})
	return values
}

// sortedSet is an index of strings.
type sortedSet struct {
	btree.Set[string]
	meter *meter
}

// ascend visits the strings from one on, until visit returns false.
func (s *sortedSet) ascend(from string, visit func(string) bool) {
	s.meter.charge(readCost + len(from)/bytesPerUnit)
	s.Ascend(from, func(text string) bool {
		s.meter.charge(stepCost)
		return visit(text)
	})
}

// descend visits the strings from one back, until visit returns false.
func (s *sortedSet) descend(from string, visit func(string) bool) {
	s.meter.charge(readCost + len(from)/bytesPerUnit)
	s.Descend(from, func(text string) bool {
		s.meter.charge(stepCost)
		return visit(text)
	})
}

// atOrAfter returns "" if there is no such string.
func (s *sortedSet) atOrAfter(from string) (found string) {
	s.ascend(from, func(text string) bool {
		found = text
		return false
	})
	return found
}

// atOrBefore returns "" if there is no such string.
func (s *sortedSet) atOrBefore(from string) (found string) {
	s.descend(from, func(text string) bool {
		found = text
		return false
	})
	return found
}
