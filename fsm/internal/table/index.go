package table

import "cmp"

// Index is a secondary index. For each owner, it keeps a list of record ids that is ordered by rank and then by id.
// Iterating is charged. Count, First and changes are not.
type Index[O comparable] struct {
	lists map[O]*list
	meter *Meter
}

// Position is where a record belongs in an index. A position with ID 0 means that it is not in the index.
type Position[O comparable] struct {
	Owner O
	Item
}

// At returns a position.
func At[O comparable](owner O, rank, id uint64) Position[O] {
	return Position[O]{owner, Item{rank, id}}
}

// When returns the position if the record belongs in the index, and the zero position if not.
func (p Position[O]) When(belongs bool) Position[O] {
	if !belongs {
		return Position[O]{}
	}
	return p
}

// NewIndex returns an empty index, for the caller to maintain from hooks.
func NewIndex[O comparable](meter *Meter) *Index[O] {
	return &Index[O]{map[O]*list{}, meter}
}

// IndexBy returns a new index that follows every change to a table.
func IndexBy[O comparable, K cmp.Ordered, R any](t *Table[K, R], positionOf func(*R) Position[O]) *Index[O] {
	x := NewIndex[O](t.meter)
	t.OnChange(IndexHook(x, positionOf))
	return x
}

// IndexHook returns a hook that keeps each record of a table at its position in an index.
func IndexHook[O comparable, R any](x *Index[O], positionOf func(*R) Position[O]) Hook[R] {
	return func(old, next *R) {
		var from, to Position[O]
		if old != nil {
			from = positionOf(old)
		}
		if next != nil {
			to = positionOf(next)
		}
		if from != to {
			x.Add(to)
			x.Remove(from)
		}
	}
}

// Add inserts a position, unless its ID is 0.
func (x *Index[O]) Add(p Position[O]) {
	if p.ID == 0 {
		return
	}
	l := x.lists[p.Owner]
	if l == nil {
		l = &list{}
		x.lists[p.Owner] = l
	}
	l.add(p.Item)
}

// Remove removes a position that was added.
func (x *Index[O]) Remove(p Position[O]) {
	if p.ID == 0 {
		return
	}
	l := x.lists[p.Owner]
	l.remove(p.Item)
	if l.count == 0 {
		delete(x.lists, p.Owner)
	}
}

// Count returns the length of an owner's list.
func (x *Index[O]) Count(owner O) int {
	if l := x.lists[owner]; l != nil {
		return l.count
	}
	return 0
}

// First returns the first item of an owner's list, or the zero item.
func (x *Index[O]) First(owner O) Item {
	if l := x.lists[owner]; l != nil {
		return l.runs[0][0]
	}
	return Item{}
}

// Ascend visits an owner's list from a rank on, until visit returns false.
func (x *Index[O]) Ascend(owner O, fromRank uint64, visit func(Item) bool) {
	if l := x.lists[owner]; l != nil {
		l.ascend(Item{Rank: fromRank}, func(item Item) bool {
			x.meter.Charge(StepCost)
			return visit(item)
		})
	}
}

// AtOrAfter returns the first item of an owner's list from a rank on, or the zero item.
func (x *Index[O]) AtOrAfter(owner O, rank uint64) (first Item) {
	x.Ascend(owner, rank, func(item Item) bool {
		first = item
		return false
	})
	return first
}

// IDs returns a copy of an owner's list, so that the caller can change the table while it goes through them.
func (x *Index[O]) IDs(owner O) []uint64 {
	ids := make([]uint64, 0, x.Count(owner))
	x.Ascend(owner, 0, func(item Item) bool {
		ids = append(ids, item.ID)
		return true
	})
	return ids
}

// UniqueIndex returns a map from a second unique key to the record, which follows every change to the table.
// A record whose second key is the zero value is left out. The caller must not write to the map.
func UniqueIndex[U comparable, K cmp.Ordered, R any](t *Table[K, R], uniqueKeyOf func(*R) U) map[U]*R {
	return uniqueIndex(t, uniqueKeyOf, func(record *R) *R { return record })
}

// UniqueKeyIndex is like UniqueIndex, but maps to the primary key. Use it for a table that is packed,
// where holding the records would keep them all in memory.
func UniqueKeyIndex[U comparable, K cmp.Ordered, R any](t *Table[K, R], uniqueKeyOf func(*R) U) map[U]K {
	return uniqueIndex(t, uniqueKeyOf, t.keyOf)
}

func uniqueIndex[U comparable, K cmp.Ordered, R, V any](t *Table[K, R], uniqueKeyOf func(*R) U, valueOf func(*R) V) map[U]V {
	values := map[U]V{}
	t.OnChange(func(old, next *R) {
		var from, to, none U
		if old != nil {
			from = uniqueKeyOf(old)
		}
		if next != nil {
			to = uniqueKeyOf(next)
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
