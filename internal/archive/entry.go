package archive

import (
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Space is one ordered set of entries, such as a table or an index.
//
// In a space below FirstList, an owner is a name with one entry, whose rank and id are 0. From FirstList on, an owner has
// a list of entries, which the disk stores many to a page. There, no owner may be a prefix of another.
type Space uint8

const (
	// FirstList is the first space of lists.
	FirstList Space = 16
	// Spaces is how many spaces there can be.
	Spaces = 64
)

// PastPrefix is put after a prefix that is searched, to sort after every owner with that prefix. So no owner may continue such
// a prefix with this byte, and no rank may begin with it. UTF-8 never holds it.
const PastPrefix = "\xff"

// Key orders the entries of a space.
type Key struct {
	Owner    string
	Rank, ID uint64
}

// Compare orders keys by owner, then rank, then id.
func (k Key) Compare(other Key) int {
	switch {
	case k.Owner != other.Owner:
		return strings.Compare(k.Owner, other.Owner)
	case k.Rank != other.Rank:
		return cmp.Compare(k.Rank, other.Rank)
	}
	return cmp.Compare(k.ID, other.ID)
}

// Next returns the lowest key after k.
func (k Key) Next() Key {
	k.ID++
	return k
}

// Entry is a key and its value. In a layer, a nil value marks a deletion.
type Entry struct {
	Key
	Value []byte
}

// Hash returns an entry's part of the sum in [Totals]. It must be the same on every replica.
type Hash func(Space, Entry) uint64

// HashEntry is the Hash that covers all of an entry.
func HashEntry(space Space, e Entry) uint64 {
	head := append(make([]byte, 0, 128), byte(space))
	head = binary.LittleEndian.AppendUint64(head, e.Rank)
	head = binary.LittleEndian.AppendUint64(head, e.ID)
	head = binary.LittleEndian.AppendUint64(head, xxhash.Sum64(e.Value))
	return xxhash.Sum64(append(head, e.Owner...))
}

// Totals describes a set of entries. It is kept up to date with each change, so it never takes a scan.
type Totals struct {
	// Sum adds up the entries' hashes, so it does not depend on the order in which they were written.
	Sum uint64
	// Count and Bytes are the number of entries in each space, and the size of their values.
	Count, Bytes [Spaces]int64
}

// Add counts an entry.
func (t *Totals) Add(space Space, e Entry, hash Hash) {
	t.Sum += hash(space, e)
	t.Count[space]++
	t.Bytes[space] += int64(len(e.Value))
}

// Remove undoes Add.
func (t *Totals) Remove(space Space, e Entry, hash Hash) {
	t.Sum -= hash(space, e)
	t.Count[space]--
	t.Bytes[space] -= int64(len(e.Value))
}

// Size is a measure of all the entries, in bytes, by which to show progress.
func (t *Totals) Size() (size int64) {
	const keyBytes = 8
	for space := range Spaces {
		size += keyBytes*t.Count[space] + t.Bytes[space]
	}
	return size
}
