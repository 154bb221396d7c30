package archivedb

import (
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/ruchehq/ruche/internal/archive"
)

const (
	// cachedRuns is how many runs each space keeps, since a search goes through several lists at once.
	cachedRuns = 4
	// A run of names ends at either limit.
	maxRunNames = 32
	maxRunBytes = 32 << 10
)

// base implements archive.Base. Its iterators keep the view of the database that they were made with.
type base struct {
	db      *DB
	summary summary
	// ranges has bounds set for each seek. points has none, so that it can use the Bloom filters.
	ranges, points *pebble.Iterator
	runs           [archive.Spaces][cachedRuns]*run
	lower, upper   []byte
}

// run is all the entries that have a prefix, from a key up to its last entry. If it is empty, there is none from that key on.
type run struct {
	prefix  string
	from    archive.Key
	entries []archive.Entry
}

func (r *run) covers(prefix string, key archive.Key) bool {
	return r != nil && r.prefix == prefix && r.from.Compare(key) <= 0 &&
		(len(r.entries) == 0 || key.Compare(r.entries[len(r.entries)-1].Key) <= 0)
}

func (d *DB) newBase() (*base, error) {
	ranges, err := d.db.NewIter(nil)
	if err != nil {
		return nil, err
	}
	return d.baseOn(ranges, d.summary)
}

func (d *DB) baseOn(ranges *pebble.Iterator, s summary) (*base, error) {
	points, err := ranges.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{}})
	if err != nil {
		return nil, err
	}
	d.users.Add(1)
	return &base{db: d, summary: s, ranges: ranges, points: points}, nil
}

func (b *base) Clone() archive.Base {
	ranges, err := b.points.Clone(pebble.CloneOptions{})
	b.check(err)
	cloned, err := b.db.baseOn(ranges, b.summary)
	b.check(err)
	return cloned
}

// Close may be repeated.
func (b *base) Close() {
	if b.ranges == nil {
		return
	}
	// An iterator's error has been reported by the read that met it.
	_, _ = b.ranges.Close(), b.points.Close()
	b.ranges, b.points = nil, nil
	b.db.users.Done()
}

func (b *base) check(err error) {
	if err != nil {
		b.db.abort(fmt.Errorf("cannot read the archive: %w", err))
	}
}

func (b *base) Totals() archive.Totals {
	return b.summary.Totals
}

// isPastEnd reports whether a space is known to have nothing from a key on, in the key's list or at all.
func (b *base) isPastEnd(space archive.Space, key archive.Key) bool {
	return b.summary.Totals.Count[space] == 0 || space >= archive.FirstList && key.Rank > b.summary.MaxRank[space]
}

func (b *base) Get(space archive.Space, key archive.Key) []byte {
	if b.isPastEnd(space, key) {
		return nil
	}
	if space >= archive.FirstList {
		if e, found := b.AtOrAfter(space, key.Owner, key); found && e.Key == key {
			return e.Value
		}
		return nil
	}
	b.lower = appendKey(b.lower[:0], space, key)
	if !b.points.SeekPrefixGE(b.lower) {
		b.check(b.points.Error())
		return nil
	}
	return b.valueAt(b.points)
}

// valueAt returns a copy of an iterator's value, which is never nil.
func (b *base) valueAt(it *pebble.Iterator) []byte {
	value, err := it.ValueAndErr()
	b.check(err)
	return append([]byte{}, value...)
}

func (b *base) AtOrAfter(space archive.Space, prefix string, from archive.Key) (archive.Entry, bool) {
	entries := b.runFrom(space, prefix, from)
	if i, _ := slices.BinarySearchFunc(entries, from, compareWithKey); i < len(entries) {
		return entries[i], true
	}
	return archive.Entry{}, false
}

func (b *base) AtOrBefore(space archive.Space, from archive.Key) (archive.Entry, bool) {
	entries := b.pageFor(space, from)
	if len(entries) == 0 || entries[0].Compare(from) > 0 {
		entries = b.pageBefore(space, from)
	}
	i, exact := slices.BinarySearchFunc(entries, from, compareWithKey)
	switch {
	case exact:
		return entries[i], true
	case i > 0:
		return entries[i-1], true
	}
	return archive.Entry{}, false
}

// pageFor returns the first page of a key's list that reaches the key, or nil.
func (b *base) pageFor(space archive.Space, key archive.Key) []archive.Entry {
	return b.runFrom(space, key.Owner, key)
}

// pageBefore returns the last page of a key's list that ends before the key, or nil.
func (b *base) pageBefore(space archive.Space, key archive.Key) []archive.Entry {
	if b.summary.Totals.Count[space] == 0 {
		return nil
	}
	b.bound(space, key.Owner)
	if !b.ranges.SeekLT(appendKey(b.lower[:0], space, key)) {
		b.check(b.ranges.Error())
		return nil
	}
	entries := b.decodeAt(nil)
	b.remember(space, &run{key.Owner, entries[0].Key, entries})
	return entries
}

// runFrom returns a page, or some names, that include the first entry from a key on. It returns nil if there is no such entry.
func (b *base) runFrom(space archive.Space, prefix string, from archive.Key) (entries []archive.Entry) {
	if b.isPastEnd(space, from) {
		return nil
	}
	for _, r := range &b.runs[space] {
		if r.covers(prefix, from) {
			return r.entries
		}
	}
	b.bound(space, prefix)
	size := 0
	for valid := b.ranges.SeekGE(appendKey(b.lower[:0], space, from)); valid; valid = b.ranges.Next() {
		entries = b.decodeAt(entries)
		size += len(entries[len(entries)-1].Value)
		if space >= archive.FirstList || len(entries) == maxRunNames || size >= maxRunBytes {
			break
		}
	}
	b.check(b.ranges.Error())
	if len(entries) > 0 && entries[0].Compare(from) < 0 {
		from = entries[0].Key
	}
	b.remember(space, &run{prefix, from, entries})
	return entries
}

// bound keeps a seek from passing over the deletions of other owners.
func (b *base) bound(space archive.Space, prefix string) {
	b.lower = append(append(b.lower[:0], byte(space)), prefix...)
	b.upper = append(append(b.upper[:0], b.lower...), archive.PastPrefix...)
	b.ranges.SetBounds(b.lower, b.upper)
}

func (b *base) decodeAt(entries []archive.Entry) []archive.Entry {
	entries, err := decode(entries, b.ranges.Key(), b.valueAt(b.ranges))
	b.check(err)
	return entries
}

func (b *base) remember(space archive.Space, r *run) {
	runs := b.runs[space][:]
	copy(runs[1:], runs)
	runs[0] = r
}
