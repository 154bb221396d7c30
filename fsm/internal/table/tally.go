package table

import (
	"encoding/binary"

	"github.com/ruchehq/ruche/internal/archive"
)

// maxCachedSums bounds the owners that a tally keeps in memory once they have been saved.
const maxCachedSums = 4096

// Sums are the numbers that a tally keeps for one owner. What each means is up to the caller.
type Sums [8]int64

// Tally keeps sums over archived records in the archive, for each owner whose sums are not all zero. Hooks maintain it,
// and it is not charged. Changes gather in memory, and reach the archive at the next Save.
type Tally[O comparable] struct {
	archive *archive.Archive
	space   archive.Space
	nameOf  func(O) string
	cached  map[O]*tallyRow
	changed []*tallyRow
}

type tallyRow struct {
	key       archive.Key
	sums      Sums
	saved     []byte
	isChanged bool
}

// NewTally returns the tally that is in a space of names.
func NewTally[O comparable](a *archive.Archive, space archive.Space, nameOf func(O) string) *Tally[O] {
	return &Tally[O]{archive: a, space: space, nameOf: nameOf, cached: map[O]*tallyRow{}}
}

func (t *Tally[O]) rowOf(owner O) *tallyRow {
	if r := t.cached[owner]; r != nil {
		return r
	}
	if len(t.cached) >= maxCachedSums {
		t.Save()
		clear(t.cached)
	}
	r := &tallyRow{key: archive.Key{Owner: t.nameOf(owner)}}
	r.saved = t.archive.Get(t.space, r.key)
	rest := r.saved
	for i := range r.sums {
		sum, size := binary.Varint(rest)
		r.sums[i], rest = sum, rest[max(size, 0):]
	}
	t.cached[owner] = r
	return r
}

// Get returns an owner's sums.
func (t *Tally[O]) Get(owner O) Sums {
	return t.rowOf(owner).sums
}

// Add changes one of an owner's sums.
func (t *Tally[O]) Add(owner O, which int, amount int64) {
	r := t.rowOf(owner)
	r.sums[which] += amount
	if !r.isChanged {
		r.isChanged = true
		t.changed = append(t.changed, r)
	}
}

// Save writes the changes to the archive. Call it before the archive is frozen, viewed or summed.
func (t *Tally[O]) Save() {
	for _, r := range t.changed {
		var encoded []byte
		if r.sums != (Sums{}) {
			encoded = make([]byte, 0, 2*len(r.sums))
			for _, sum := range r.sums {
				encoded = binary.AppendVarint(encoded, sum)
			}
		}
		if r.saved != nil || encoded != nil {
			t.archive.Set(t.space, r.key, r.saved, encoded)
		}
		r.saved, r.isChanged = encoded, false
	}
	clear(t.changed)
	t.changed = t.changed[:0]
}

// NameAtOrAfter returns the first name, from one on, that begins with prefix and has sums. It returns "" if there is none.
func (t *Tally[O]) NameAtOrAfter(prefix, from string) string {
	t.Save()
	e, _ := t.archive.AtOrAfter(t.space, prefix, archive.Key{Owner: from})
	return e.Owner
}
