package archivedb

import (
	"encoding/binary"
	"errors"

	"github.com/ruchehq/ruche/internal/archive"
)

// A name is stored under its space and its owner. A list is stored in pages, which makes a write to Pebble for every
// few dozen records, not for each. A page is stored under its space, its owner, and the rank and id of its last entry,
// so a seek for any key finds the page that would hold it.
//
// In a page, each entry is its rank and id as differences from the last entry's, the length of its value, and its value.

const (
	pageBytes = 4 << 10
	// entryBytes is counted for each entry beside its value, so that a page of an index holds about 128.
	entryBytes  = 32
	suffixBytes = 8 + 8
)

var errBadPage = errors.New("a page of the archive cannot be decoded")

// appendKey appends the Pebble key at which a search for a key begins.
func appendKey(to []byte, space archive.Space, key archive.Key) []byte {
	to = append(append(to, byte(space)), key.Owner...)
	switch {
	case space >= archive.FirstList:
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(to, key.Rank), key.ID)
	case key.Rank != 0 || key.ID != 0:
		// This sorts just after the name's one entry.
		return append(to, 0)
	}
	return to
}

func appendPage(to []byte, entries []archive.Entry) []byte {
	var last archive.Key
	for _, e := range entries {
		to = binary.AppendUvarint(to, e.Rank-last.Rank)
		to = binary.AppendVarint(to, int64(e.ID-last.ID))
		to = binary.AppendUvarint(to, uint64(len(e.Value)))
		to = append(to, e.Value...)
		last = e.Key
	}
	return to
}

// decode appends the entries of one Pebble key and value. They point into value.
func decode(entries []archive.Entry, key, value []byte) ([]archive.Entry, error) {
	if archive.Space(key[0]) < archive.FirstList {
		return append(entries, archive.Entry{Key: archive.Key{Owner: string(key[1:])}, Value: value}), nil
	}
	if len(key) <= suffixBytes || len(value) == 0 {
		return nil, errBadPage
	}
	last := archive.Key{Owner: string(key[1 : len(key)-suffixBytes])}
	for len(value) > 0 {
		rank, a := binary.Uvarint(value)
		id, b := binary.Varint(value[max(a, 0):])
		size, c := binary.Uvarint(value[max(a, 0)+max(b, 0):])
		if min(a, b, c) <= 0 || size > uint64(len(value)-a-b-c) {
			return nil, errBadPage
		}
		value = value[a+b+c:]
		last.Rank, last.ID = last.Rank+rank, last.ID+uint64(id)
		entries = append(entries, archive.Entry{Key: last, Value: value[:size:size]})
		value = value[size:]
	}
	return entries, nil
}

// pageLength returns how many entries go in the next page. A large entry gets a page to itself, so that reading its
// neighbours does not copy it. A small remainder joins the last page, or each insertion would split off a tiny one.
func pageLength(entries []archive.Entry) int {
	full, size := 0, 0
	for i, e := range entries {
		if len(e.Value) > pageBytes {
			return max(i, 1)
		}
		size += entryBytes + len(e.Value)
		if full == 0 && size >= pageBytes {
			full = i + 1
		}
		if size >= 2*pageBytes {
			return full
		}
	}
	return len(entries)
}
