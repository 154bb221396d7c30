package table

import (
	"encoding/binary"

	"github.com/ruchehq/ruche/internal/archive"
)

// Lookup maps a second unique key to a record's id, for a table that has records in the archive. It is not charged.
type Lookup[U comparable] struct {
	live    map[U]uint64
	archive *archive.Archive
	space   archive.Space
	nameOf  func(U) string
}

// LookupBy returns a lookup that follows every change to a table. It keeps the keys of archived records in a space of
// names. A record whose second key is the zero value is left out.
func LookupBy[U comparable, R any](t *Table[uint64, R], space archive.Space, nameOf func(U) string, uniqueKeyOf func(*R) U) *Lookup[U] {
	l := &Lookup[U]{map[U]uint64{}, t.archived.archive, space, nameOf}
	t.OnChange(func(old, next *R) {
		var from, to, none U
		if old != nil {
			from = uniqueKeyOf(old)
		}
		if next != nil {
			to = uniqueKeyOf(next)
		}
		wasArchived, isArchived := t.IsArchived(old), t.IsArchived(next)
		if from == to && wasArchived == isArchived {
			return
		}
		if from != none && wasArchived {
			l.archive.Set(space, archive.Key{Owner: nameOf(from)}, binary.AppendUvarint(nil, t.keyOf(old)), nil)
		} else if from != none {
			delete(l.live, from)
		}
		if to != none && isArchived {
			l.archive.Set(space, archive.Key{Owner: nameOf(to)}, nil, binary.AppendUvarint(nil, t.keyOf(next)))
		} else if to != none {
			l.live[to] = t.keyOf(next)
		}
	})
	return l
}

// Get returns 0 if no record has the key.
func (l *Lookup[U]) Get(key U) uint64 {
	if id := l.live[key]; id != 0 {
		return id
	}
	id, _ := binary.Uvarint(l.archive.Get(l.space, archive.Key{Owner: l.nameOf(key)}))
	return id
}
