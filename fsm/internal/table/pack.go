package table

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/tidwall/btree"
)

// A table that grows to millions of records keeps most of them encoded, many to one allocation, called a pack.
// That takes a third of the memory, and gives the garbage collector no pointers to follow.

const (
	packBytes = 4 << 10
	// A record over maxPackedBytes is not encoded, so that no change or read has to copy a large body.
	maxPackedBytes = 1 << 10
)

// storable has the methods that vtprotobuf generates.
type storable interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVTUnsafe([]byte) error
}

// AppendRecord appends a record's protobuf encoding.
func AppendRecord(to []byte, record any) []byte {
	size := record.(storable).SizeVT()
	to = slices.Grow(to, size)[:len(to)+size]
	writeRecord(to[len(to)-size:], record)
	return to
}

func writeRecord(buffer []byte, record any) {
	if _, err := record.(storable).MarshalToSizedBufferVT(buffer); err != nil {
		panic(fmt.Sprintf("table: encode %T: %v", record, err))
	}
}

// DecodeRecord decodes what AppendRecord wrote. The record's strings point into a copy of data,
// since they would otherwise keep a whole pack alive. Data that is larger than a pack is not copied, and must never change.
func DecodeRecord[R any](data []byte) *R {
	if len(data) <= packBytes {
		data = bytes.Clone(data)
	}
	record := new(R)
	if err := any(record).(storable).UnmarshalVTUnsafe(data); err != nil {
		panic(fmt.Sprintf("table: decode %T: %v", record, err))
	}
	return record
}

// pack is a run of encoded records, or one large record. It never changes.
type pack[K cmp.Ordered, R any] struct {
	keys []K
	// ends says where each record ends in data.
	ends  []uint16
	data  []byte
	large *R
}

func (p *pack[K, R]) row(i int) row[K, R] {
	if p.large != nil {
		return row[K, R]{key: p.keys[0], record: p.large}
	}
	var start uint16
	if i > 0 {
		start = p.ends[i-1]
	}
	return row[K, R]{key: p.keys[i], data: p.data[start:p.ends[i]]}
}

// packs is a table's packs, whose key ranges do not overlap.
type packs[K cmp.Ordered, R any] struct {
	byFirstKey *btree.Map[K, *pack[K, R]]
	// maxKey is at or above every key, so that a new id needs no search.
	maxKey K
}

func (ps *packs[K, R]) mayHold(key K) bool {
	return ps.byFirstKey.Len() > 0 && key <= ps.maxKey
}

// at returns the last pack that starts at or before a key, or nil.
func (ps *packs[K, R]) at(key K) (found *pack[K, R]) {
	ps.byFirstKey.Descend(key, func(_ K, p *pack[K, R]) bool {
		found = p
		return false
	})
	return found
}

// after returns the first pack that starts past a key, or nil.
func (ps *packs[K, R]) after(key K) (found *pack[K, R]) {
	ps.byFirstKey.Ascend(key, func(first K, p *pack[K, R]) bool {
		if first > key {
			found = p
		}
		return found == nil
	})
	return found
}

func (ps *packs[K, R]) find(key K) row[K, R] {
	if !ps.mayHold(key) {
		return row[K, R]{}
	}
	if p := ps.at(key); p != nil {
		if i, found := slices.BinarySearch(p.keys, key); found {
			return p.row(i)
		}
	}
	return row[K, R]{}
}

// cursor is a position among packed rows. Past the last row, pack is nil.
type cursor[K cmp.Ordered, R any] struct {
	in   packs[K, R]
	pack *pack[K, R]
	i    int
}

func (ps *packs[K, R]) seek(from K) cursor[K, R] {
	if !ps.mayHold(from) {
		return cursor[K, R]{}
	}
	if p := ps.at(from); p != nil {
		if i, _ := slices.BinarySearch(p.keys, from); i < len(p.keys) {
			return cursor[K, R]{*ps, p, i}
		}
	}
	return cursor[K, R]{*ps, ps.after(from), 0}
}

func (c *cursor[K, R]) key() K {
	return c.pack.keys[c.i]
}

func (c *cursor[K, R]) row() row[K, R] {
	return c.pack.row(c.i)
}

func (c *cursor[K, R]) next() {
	c.i++
	if c.i == len(c.pack.keys) {
		c.pack, c.i = c.in.after(c.pack.keys[0]), 0
	}
}

// apply rewrites each pack that the changes touch. The changes are in key order, and one with no record is a removal.
func (ps *packs[K, R]) apply(changes []row[K, R]) {
	var merged []row[K, R]
	for len(changes) > 0 {
		old, count := ps.at(changes[0].key), len(changes)
		if next := ps.after(changes[0].key); next != nil {
			count = sort.Search(count, func(i int) bool { return changes[i].key >= next.keys[0] })
		}
		if old != nil {
			ps.byFirstKey.Delete(old.keys[0])
		} else {
			old = &pack[K, R]{}
		}
		merged = old.merge(slices.Grow(merged[:0], len(old.keys)+count), changes[:count])
		ps.add(merged)
		changes = changes[count:]
	}
}

// merge appends the pack's rows, with these changes made.
func (p *pack[K, R]) merge(merged, changes []row[K, R]) []row[K, R] {
	kept := 0
	for _, change := range changes {
		for ; kept < len(p.keys) && p.keys[kept] <= change.key; kept++ {
			if p.keys[kept] != change.key {
				merged = append(merged, p.row(kept))
			}
		}
		if change.record != nil {
			merged = append(merged, change)
		}
	}
	for ; kept < len(p.keys); kept++ {
		merged = append(merged, p.row(kept))
	}
	return merged
}

// add divides rows into packs. The last two get equal sizes, or each insertion into a full pack would split off a tiny one.
func (ps *packs[K, R]) add(rows []row[K, R]) {
	sizes, left := make([]int, len(rows)), 0
	for i, r := range rows {
		sizes[i] = len(r.data)
		if r.record != nil {
			sizes[i] = any(r.record).(storable).SizeVT()
		}
		left += sizes[i]
	}
	for len(rows) > 0 {
		target := packBytes
		if packBytes < left && left < 2*packBytes {
			target = left/2 + maxPackedBytes/2
		}
		count, size := 1, sizes[0]
		for ; count < len(rows) && max(sizes[0], sizes[count]) <= maxPackedBytes && size+sizes[count] <= min(target, packBytes); count++ {
			size += sizes[count]
		}
		ps.byFirstKey.Set(rows[0].key, newPack(rows[:count], sizes, size))
		ps.maxKey = max(ps.maxKey, rows[count-1].key)
		rows, sizes, left = rows[count:], sizes[count:], left-size
	}
}

func newPack[K cmp.Ordered, R any](rows []row[K, R], sizes []int, total int) *pack[K, R] {
	if sizes[0] > maxPackedBytes {
		return &pack[K, R]{keys: []K{rows[0].key}, large: rows[0].record}
	}
	p := &pack[K, R]{keys: make([]K, len(rows)), ends: make([]uint16, len(rows)), data: make([]byte, total)}
	end := 0
	for i, r := range rows {
		buffer := p.data[end : end+sizes[i]]
		copy(buffer, r.data)
		if r.record != nil {
			writeRecord(buffer, r.record)
		}
		end += sizes[i]
		p.keys[i], p.ends[i] = r.key, uint16(end)
	}
	return p
}
