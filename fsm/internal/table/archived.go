package table

import (
	"cmp"

	"github.com/ruchehq/ruche/internal/archive"
)

// archived is the part of a table that is in the archive.
type archived[K cmp.Ordered, R any] struct {
	archive *archive.Archive
	space   archive.Space
	belongs func(*R) bool
	// cached is the record last read or written, with its encoding, since a command reads one record many times.
	cached row[K, R]
}

// seeker is an archive, or a view of one.
type seeker interface {
	AtOrAfter(space archive.Space, prefix string, from archive.Key) (archive.Entry, bool)
}

// ArchiveWhen keeps the records for which belongs is true in a space of the archive, and only the others in memory.
// The space must be one of lists if the table's keys are numbers, and one of names if they are strings.
//
// A snapshot may leave the archive out, and the hooks do not then see its records again. So a hook must keep whatever
// it derives from such a record in the archive too, through [TieredHook], [LookupBy] or a [Tally].
func (t *Table[K, R]) ArchiveWhen(a *archive.Archive, space archive.Space, belongs func(*R) bool) {
	t.archived = &archived[K, R]{archive: a, space: space, belongs: belongs}
}

// IsArchived reports whether a record belongs in the archive.
func (t *Table[K, R]) IsArchived(record *R) bool {
	return record != nil && t.archived != nil && t.archived.belongs(record)
}

// ArchivedSize returns how many of the records are in the archive, and the size of their encodings.
func (t *Table[K, R]) ArchivedSize() (count, bytes int64) {
	if t.archived == nil {
		return 0, 0
	}
	totals := t.archived.archive.Totals()
	return totals.Count[t.archived.space], totals.Bytes[t.archived.space]
}

func toArchiveKey[K cmp.Ordered](key K) archive.Key {
	if text, isText := any(key).(string); isText {
		return archive.Key{Owner: text}
	}
	return archive.Key{Rank: any(key).(uint64)}
}

func fromArchiveKey[K cmp.Ordered](key archive.Key) (converted K) {
	switch to := any(&converted).(type) {
	case *string:
		*to = key.Owner
	case *uint64:
		*to = key.Rank
	}
	return converted
}

// get returns the zero row if there is no such record.
func (a *archived[K, R]) get(key K) row[K, R] {
	var none K
	if a == nil || key == none {
		return row[K, R]{}
	}
	if a.cached.key != key {
		found := row[K, R]{key: key, data: a.archive.Get(a.space, toArchiveKey(key))}
		found.record = found.decoded()
		a.cached = found
	}
	return a.cached
}

// set replaces the record that was encoded as old. A nil record is a removal.
func (a *archived[K, R]) set(key K, old []byte, record *R) {
	a.cached = row[K, R]{key: key, record: record}
	if record != nil {
		a.cached.data = AppendRecord(nil, record)
	}
	a.archive.Set(a.space, toArchiveKey(key), old, a.cached.data)
}

// walkWith merges the rows in memory with those in a space of the archive whose keys begin with prefix.
func (r rows[K, R]) walkWith(in seeker, space archive.Space, prefix string, from K, visit func(row[K, R]) bool) {
	next, found := in.AtOrAfter(space, prefix, toArchiveKey(from))
	more := true
	visitNext := func() {
		more = visit(row[K, R]{key: fromArchiveKey[K](next.Key), data: next.Value})
		if more {
			next, found = in.AtOrAfter(space, prefix, next.Next())
		}
	}
	r.walk(from, func(live row[K, R]) bool {
		for more && found && fromArchiveKey[K](next.Key) < live.key {
			visitNext()
		}
		more = more && visit(live)
		return more
	})
	for more && found {
		visitNext()
	}
}
