package table

import "cmp"

// Index is a secondary index. For each owner, it keeps a list of record ids that is ordered by rank and then by id.
// Iterating is charged. Has, Count, First and changes are not.
type Index[O comparable] struct {
	lists map[O]*list
	meter *Meter
	// archived is nil unless the index is tiered.
	archived *archivedLists[O]
}

// Position is where a record belongs in an index. A position with ID 0 means that it is not in the index.
type Position[O comparable] struct {
	Owner O
	Item
	isArchived bool
}

// At returns a position.
func At[O comparable](owner O, rank, id uint64) Position[O] {
	return Position[O]{Owner: owner, Item: Item{rank, id}}
}

// When returns the position if the record belongs in the index, and the zero position if not.
func (p Position[O]) When(belongs bool) Position[O] {
	if !belongs {
		return Position[O]{}
	}
	return p
}

// InArchive says whether the position's record is in the archive, for a hook that changes a tiered index itself.
func (p Position[O]) InArchive(archived bool) Position[O] {
	p.isArchived = archived && p.ID != 0
	return p
}

// NewIndex returns an empty index, for the caller to maintain from hooks.
func NewIndex[O comparable](meter *Meter) *Index[O] {
	return &Index[O]{lists: map[O]*list{}, meter: meter}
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
	if p.isArchived {
		x.archived.archive.Set(x.archived.space, x.archived.keyOf(p.Owner, p.Item), nil, listed)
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
	if p.isArchived {
		x.archived.archive.Set(x.archived.space, x.archived.keyOf(p.Owner, p.Item), listed, nil)
		return
	}
	l := x.lists[p.Owner]
	l.remove(p.Item)
	if l.count == 0 {
		delete(x.lists, p.Owner)
	}
}

// Has reports whether an owner's list has any item.
func (x *Index[O]) Has(owner O) bool {
	return x.lists[owner] != nil || x.First(owner).ID != 0
}

// Count returns the length of an owner's list. The index must not be tiered.
func (x *Index[O]) Count(owner O) int {
	if x.archived != nil {
		panic("table: a tiered index cannot count")
	}
	if l := x.lists[owner]; l != nil {
		return l.count
	}
	return 0
}

// First returns the first item of an owner's list, or the zero item.
func (x *Index[O]) First(owner O) (first Item) {
	if l := x.lists[owner]; l != nil {
		first = l.runs[0][0]
	}
	if x.archived == nil {
		return first
	}
	if archived := x.archived.atOrAfter(x.archived.keyOf(owner, Item{})); first.ID == 0 || archived.ID != 0 && archived.Before(first) {
		return archived
	}
	return first
}

// Ascend visits an owner's list from a rank on, until visit returns false.
func (x *Index[O]) Ascend(owner O, fromRank uint64, visit func(Item) bool) {
	charged := func(item Item) bool {
		x.meter.Charge(StepCost)
		return visit(item)
	}
	if x.archived == nil {
		x.lists[owner].ascend(Item{Rank: fromRank}, charged)
	} else if fromRank <= maxRank {
		x.archived.ascend(owner, x.lists[owner], Item{Rank: fromRank}, charged)
	}
}

// AtOrBefore returns the last item of an owner's list up to a rank, or the zero item.
func (x *Index[O]) AtOrBefore(owner O, rank uint64) Item {
	x.meter.Charge(StepCost)
	last := x.lists[owner].atOrBefore(rank)
	if x.archived == nil {
		return last
	}
	if archived := x.archived.atOrBefore(owner, min(rank, maxRank)); last.Before(archived) {
		return archived
	}
	return last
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
func (x *Index[O]) IDs(owner O) (ids []uint64) {
	x.Ascend(owner, 0, func(item Item) bool {
		ids = append(ids, item.ID)
		return true
	})
	return ids
}

// UniqueIndex returns a map from a second unique key to the record, which follows every change to the table.
// A record whose second key is the zero value is left out. The caller must not write to the map.
func UniqueIndex[U comparable, K cmp.Ordered, R any](t *Table[K, R], uniqueKeyOf func(*R) U) map[U]*R {
	values := map[U]*R{}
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
			values[to] = next
		}
	})
	return values
}
