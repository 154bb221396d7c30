package table

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/internal/archive"
)

// Table holds one kind of record, in key order. *R must have the methods that vtprotobuf generates.
type Table[K cmp.Ordered, R any] struct {
	// Parts, if set, counts the parts of a record that its hooks go through. A write is charged PartCost for each.
	Parts func(*R) int
	// Bytes, if set, measures the large parts of a record that is in the archive. A read is charged for them.
	Bytes func(*R) int

	rows[K, R]
	// archived is nil if all the records are in memory.
	archived *archived[K, R]
	keyOf    func(*R) K
	// count is of the records in memory.
	count int
	// floor is at or below the lowest key. Starting there lets First skip the tombstones below it.
	floor K
	hooks []Hook[R]
	undo  *UndoLog
	meter *Meter
	// replaced holds the previous row of each uncommitted change.
	replaced []row[K, R]
	// cached is the record last decoded from a pack, since a command reads one record many times.
	cached row[K, R]
}

// Hook is called after each change. old is nil for an insertion, and next is nil for a removal.
type Hook[R any] = func(old, next *R)

// rows are a table's records, in two layers. Writes go to recent, and Pack moves them to packs.
type rows[K cmp.Ordered, R any] struct {
	// recent hides what packs holds under the same key. A nil record is a tombstone.
	recent *btree.Map[K, *R]
	packs  packs[K, R]
}

// row has either a record or its encoding. If it has neither, the key has no record.
type row[K cmp.Ordered, R any] struct {
	key    K
	record *R
	data   []byte
}

func (r row[K, R]) decoded() *R {
	if r.data != nil {
		return DecodeRecord[R](r.data)
	}
	return r.record
}

// New returns an empty table whose primary key is given by keyOf.
func New[K cmp.Ordered, R any](undo *UndoLog, meter *Meter, keyOf func(*R) K) *Table[K, R] {
	empty := rows[K, R]{&btree.Map[K, *R]{}, packs[K, R]{byFirstKey: &btree.Map[K, *pack[K, R]]{}}}
	return &Table[K, R]{rows: empty, keyOf: keyOf, undo: undo, meter: meter}
}

// OnChange adds a hook. Hooks run in the order in which they were added. Add them while the table is empty.
func (t *Table[K, R]) OnChange(hook Hook[R]) {
	t.hooks = append(t.hooks, hook)
}

// Len returns the number of records.
func (t *Table[K, R]) Len() int {
	archived, _ := t.ArchivedSize()
	return t.count + int(archived)
}

// Get returns nil if there is no such record.
func (t *Table[K, R]) Get(key K) *R {
	t.meter.Charge(ReadCost)
	return t.chargeBytes(t.Peek(key))
}

func (t *Table[K, R]) chargeBytes(record *R) *R {
	if t.Bytes != nil && t.IsArchived(record) {
		t.meter.Charge(t.Bytes(record) / BytesPerUnit)
	}
	return record
}

// Peek is Get without the charge, for use in hooks.
func (t *Table[K, R]) Peek(key K) *R {
	if record := t.getLive(key); record != nil {
		return record
	}
	return t.archived.get(key).record
}

func (t *Table[K, R]) getLive(key K) *R {
	if record, found := t.recent.Get(key); found {
		return record
	}
	return t.getPacked(key)
}

func (t *Table[K, R]) getPacked(key K) *R {
	if t.cached.record != nil && t.cached.key == key {
		return t.cached.record
	}
	record := t.packs.find(key).decoded()
	if record != nil {
		t.cached = row[K, R]{key: key, record: record}
	}
	return record
}

// Put inserts a record, or replaces the one with the same key.
func (t *Table[K, R]) Put(record *R) {
	t.write(record, record)
}

// Remove removes the record with this record's key.
func (t *Table[K, R]) Remove(record *R) {
	t.write(record, nil)
}

// RemoveFirst removes the record that First returned, and keeps the next call of First cheap.
func (t *Table[K, R]) RemoveFirst(record *R) {
	t.Remove(record)
	t.floor = t.keyOf(record)
}

// Clear removes every record.
func (t *Table[K, R]) Clear() {
	for _, record := range t.Values() {
		t.Remove(record)
	}
}

// Ascend visits the records in order from a key on, until visit returns false.
func (t *Table[K, R]) Ascend(from K, visit func(*R) bool) {
	t.AscendPrefix("", from, visit)
}

// AscendPrefix is Ascend for the keys that begin with prefix, as from must. It is for a table whose keys are strings, and
// whose records are all in the archive. There, a search with no end could pass over the deletions of any other keys.
func (t *Table[K, R]) AscendPrefix(prefix string, from K, visit func(*R) bool) {
	t.walkAll(prefix, from, func(r row[K, R]) bool {
		t.meter.Charge(ReadCost)
		return visit(t.chargeBytes(r.decoded()))
	})
}

func (t *Table[K, R]) walkAll(prefix string, from K, visit func(row[K, R]) bool) {
	if t.archived == nil {
		t.walk(from, visit)
	} else {
		t.walkWith(t.archived.archive, t.archived.space, prefix, from, visit)
	}
}

// All iterates over the keys and records, in order.
func (t *Table[K, R]) All(yield func(K, *R) bool) {
	t.Ascend(t.floor, func(record *R) bool { return yield(t.keyOf(record), record) })
}

// Keys returns all the keys, in order.
func (t *Table[K, R]) Keys() (keys []K) {
	for key := range t.All {
		keys = append(keys, key)
	}
	return keys
}

// Values returns all the records, in order.
func (t *Table[K, R]) Values() (records []*R) {
	for _, record := range t.All {
		records = append(records, record)
	}
	return records
}

// First returns the record with the lowest key, or nil.
func (t *Table[K, R]) First() (first *R) {
	t.walkAll("", t.floor, func(r row[K, R]) bool {
		first = t.Get(r.key)
		return false
	})
	return first
}

// Snapshot captures the table in constant time, and returns an iterator over its encoded records.
// Each encoding is valid only until the next one is yielded. With no view of the archive, it gives only those in memory.
func (t *Table[K, R]) Snapshot(view *archive.View) iter.Seq[[]byte] {
	frozen := rows[K, R]{t.recent.Copy(), packs[K, R]{t.packs.byFirstKey.Copy(), t.packs.maxKey}}
	return func(yield func([]byte) bool) {
		var (
			start  K
			buffer []byte
		)
		visit := func(r row[K, R]) bool {
			if r.record == nil {
				return yield(r.data)
			}
			buffer = AppendRecord(buffer[:0], r.record)
			return yield(buffer)
		}
		if view == nil || t.archived == nil {
			frozen.walk(start, visit)
		} else {
			frozen.walkWith(view, t.archived.space, "", start, visit)
		}
	}
}

// Load inserts a record from a snapshot. It runs the hooks, but charges nothing and cannot be undone.
func (t *Table[K, R]) Load(record *R) {
	t.set(t.keyOf(record), record)
}

// Pack saves memory by encoding records, until at most maxRecent are left unpacked. No result or cost depends on it.
// It takes the lowest keys, which are the oldest if keys are ids, and few more than it must, so that no call takes long.
func (t *Table[K, R]) Pack(maxRecent int) {
	if t.recent.Len() <= maxRecent {
		return
	}
	changes := make([]row[K, R], t.recent.Len()-maxRecent+maxRecent/16)
	for i := range changes {
		changes[i].key, changes[i].record, _ = t.recent.PopMin()
	}
	t.packs.apply(changes)
	t.cached = row[K, R]{}
}

// walk merges the two layers. It visits the rows that have a record, in order from a key on.
func (r rows[K, R]) walk(from K, visit func(row[K, R]) bool) {
	packed, more := r.packs.seek(from), true
	r.recent.Ascend(from, func(key K, record *R) bool {
		for ; more && packed.pack != nil && packed.key() <= key; packed.next() {
			more = packed.key() == key || visit(packed.row())
		}
		more = more && (record == nil || visit(row[K, R]{key: key, record: record}))
		return more
	})
	for ; more && packed.pack != nil; packed.next() {
		more = visit(packed.row())
	}
}

// write sets the row with this record's key to next, charges for it, and logs it for undo.
func (t *Table[K, R]) write(record, next *R) {
	cost := WriteCost
	if t.Parts != nil {
		cost += PartCost * t.Parts(record)
	}
	t.meter.Charge(cost)
	key := t.keyOf(record)
	old := t.set(key, next)
	t.replaced = append(t.replaced, row[K, R]{key: key, record: old})
	t.undo.changes = append(t.undo.changes, t)
}

func (t *Table[K, R]) popChange(revert bool) {
	last := len(t.replaced) - 1
	if revert {
		t.set(t.replaced[last].key, t.replaced[last].record)
	}
	t.replaced[last] = row[K, R]{}
	t.replaced = t.replaced[:last]
}

// set changes a row and runs the hooks. A nil record is a removal.
func (t *Table[K, R]) set(key K, next *R) (old *R) {
	if t.archived == nil {
		old = t.setLive(key, next)
	} else {
		old = t.setTiered(key, next)
	}
	if next != nil {
		t.floor = min(t.floor, key)
	}
	for _, hook := range t.hooks {
		hook(old, next)
	}
	return old
}

// setTiered puts a record where it belongs, and removes it from the other place.
func (t *Table[K, R]) setTiered(key K, next *R) (old *R) {
	var toArchive *R
	if t.IsArchived(next) {
		toArchive = next
	} else if next != nil {
		old = t.setLive(key, next)
	}
	if (next == nil || toArchive != nil) && t.getLive(key) != nil {
		old = t.setLive(key, nil)
	}
	var encoded []byte
	if old == nil {
		was := t.archived.get(key)
		old, encoded = was.record, was.data
	}
	if encoded != nil || toArchive != nil {
		t.archived.set(key, encoded, toArchive)
	}
	return old
}

func (t *Table[K, R]) setLive(key K, next *R) (old *R) {
	var found bool
	if next == nil && !t.packs.mayHold(key) {
		old, found = t.recent.Delete(key)
	} else {
		old, found = t.recent.Set(key, next)
	}
	if !found {
		old = t.getPacked(key)
	}
	if old != nil {
		t.count--
	}
	if next != nil {
		t.count++
	}
	return old
}
