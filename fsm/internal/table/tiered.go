package table

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ruchehq/ruche/internal/archive"
)

// maxRank is the highest rank that a tiered index can hold. A page token can ask for a higher one.
const maxRank = math.MaxInt64

// listed is the value of an index's entry in the archive, whose key says everything.
var listed = []byte{}

// archivedLists is the part of an index that is in the archive.
type archivedLists[O comparable] struct {
	archive *archive.Archive
	space   archive.Space
	nameOf  func(O) string
}

// Tiered returns an index that has x's lists in memory, and further items in a space of the archive. It cannot count
// them. nameOf must give each owner a name of its own. Maintain the index with [TieredHook].
func (x *Index[O]) Tiered(a *archive.Archive, space archive.Space, nameOf func(O) string) *Index[O] {
	return &Index[O]{lists: x.lists, meter: x.meter, archived: &archivedLists[O]{a, space, nameOf}}
}

// TieredHook is IndexHook for a tiered index. A record's item is in the archive whenever the record is.
func TieredHook[O comparable, K cmp.Ordered, R any](x *Index[O], t *Table[K, R], positionOf func(*R) Position[O]) Hook[R] {
	return IndexHook(x, func(record *R) Position[O] {
		p := positionOf(record)
		return p.InArchive(p.ID != 0 && t.IsArchived(record))
	})
}

// TieredMultiHook is TieredHook for records that have any number of positions, all different.
func TieredMultiHook[O comparable, K cmp.Ordered, R any](x *Index[O], t *Table[K, R], positionsOf func(*R) []Position[O]) Hook[R] {
	placed := func(record *R) []Position[O] {
		if record == nil {
			return nil
		}
		positions := positionsOf(record)
		for i := range positions {
			positions[i].isArchived = t.IsArchived(record)
		}
		return positions
	}
	return func(old, next *R) {
		from, to := placed(old), placed(next)
		for _, p := range from {
			if !slices.Contains(to, p) {
				x.Remove(p)
			}
		}
		for _, p := range to {
			if !slices.Contains(from, p) {
				x.Add(p)
			}
		}
	}
}

// keyOf puts a name's length before it, so that no owner is a prefix of another.
func (a *archivedLists[O]) keyOf(owner O, item Item) archive.Key {
	name := a.nameOf(owner)
	encoded := append(binary.AppendUvarint(make([]byte, 0, 64), uint64(len(name))), name...)
	return archive.Key{Owner: string(encoded), Rank: item.Rank, ID: item.ID}
}

// atOrAfter returns the zero item if there is none.
func (a *archivedLists[O]) atOrAfter(from archive.Key) Item {
	e, _ := a.archive.AtOrAfter(a.space, from.Owner, from)
	return Item{e.Rank, e.ID}
}

func (a *archivedLists[O]) atOrBefore(owner O, rank uint64) Item {
	e, _ := a.archive.AtOrBefore(a.space, a.keyOf(owner, Item{rank, math.MaxUint64}))
	return Item{e.Rank, e.ID}
}

// ascend merges an owner's list in memory, which may be nil, with its list in the archive.
func (a *archivedLists[O]) ascend(owner O, live *list, from Item, visit func(Item) bool) {
	key := a.keyOf(owner, from)
	next, more := a.atOrAfter(key), true
	visitNext := func() {
		more = visit(next)
		if more {
			key.Rank, key.ID = next.Rank, next.ID+1
			next = a.atOrAfter(key)
		}
	}
	live.ascend(from, func(item Item) bool {
		for more && next.ID != 0 && next.Before(item) {
			visitNext()
		}
		more = more && visit(item)
		return more
	})
	for more && next.ID != 0 {
		visitNext()
	}
}
