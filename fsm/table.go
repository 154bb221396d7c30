package fsm

import (
	"cmp"

	"github.com/tidwall/btree"
)

// table holds one kind of record, in key order. A record is never changed once
// it is in a table: write a copy. That is what makes snapshots and undo cheap.
type table[K cmp.Ordered, R any] struct {
	rows[K, R]
	keyOf func(*R) K
	count int
	// floor is at or below the lowest key, so that first need not pass over removals.
	floor K
	// followers keep derived state in step. Either record may be nil.
	followers []func(old, next *R)
	undo      *undoLog
	meter     *meter
	// parts, if set, counts the elements of a record that its hooks have to go through.
	parts    func(*R) int
	replaced []row[K, R]
	// unpacked is the record last read from a pack, since a command reads one many times.
	unpacked row[K, R]
}

// rows are a table's records. Those of a table that is packed move from recent to packs.
type rows[K cmp.Ordered, R any] struct {
	// recent hides what packs holds under the same key. A nil record is a removal.
	recent *btree.Map[K, *R]
	packs  packs[K, R]
}

// row has a record or its encoding. With neither, the key has no record.
type row[K cmp.Ordered, R any] struct {
	key    K
	record *R
	data   []byte
}

func (r row[K, R]) decoded() *R {
	if r.data != nil {
		return unpack[R](r.data)
	}
	return r.record
}

func newTable[K cmp.Ordered, R any](undo *undoLog, meter *meter, keyOf func(*R) K) *table[K, R] {
	empty := rows[K, R]{&btree.Map[K, *R]{}, packs[K, R]{byFirst: &btree.Map[K, *pack[K, R]]{}}}
	return &table[K, R]{rows: empty, keyOf: keyOf, undo: undo, meter: meter}
}

// get returns nil if there is no such record.
func (t *table[K, R]) get(key K) *R {
	t.meter.charge(readCost)
	if record, found := t.recent.Get(key); found {
		return record
	}
	return t.getPacked(key)
}

func (t *table[K, R]) getPacked(key K) *R {
	if t.unpacked.record != nil && t.unpacked.key == key {
		return t.unpacked.record
	}
	record := t.packs.find(key).decoded()
	if record != nil {
		t.unpacked = row[K, R]{key: key, record: record}
	}
	return record
}

func (t *table[K, R]) put(record *R) {
	t.chargeWrite(record)
	t.change(t.keyOf(record), record)
}

func (t *table[K, R]) remove(record *R) {
	t.chargeWrite(record)
	t.change(t.keyOf(record), nil)
}

func (t *table[K, R]) chargeWrite(record *R) {
	cost := writeCost
	if t.parts != nil {
		cost += partCost * t.parts(record)
	}
	t.meter.charge(cost)
}

// removeFirst removes what first returned.
func (t *table[K, R]) removeFirst(record *R) {
	t.remove(record)
	t.floor = t.keyOf(record)
}

func (t *table[K, R]) clear() {
	for _, record := range t.values() {
		t.remove(record)
	}
}

// ascend visits records from a key on, until visit returns false. It must not change the table.
func (t *table[K, R]) ascend(from K, visit func(*R) bool) {
	t.walk(from, func(r row[K, R]) bool {
		t.meter.charge(readCost)
		return visit(r.decoded())
	})
}

// scan is ascend from the start, as an iterator.
func (t *table[K, R]) scan(visit func(K, *R) bool) {
	t.ascend(t.floor, func(record *R) bool { return visit(t.keyOf(record), record) })
}

func (t *table[K, R]) keys() (keys []K) {
	for key := range t.scan {
		keys = append(keys, key)
	}
	return keys
}

func (t *table[K, R]) values() (records []*R) {
	for _, record := range t.scan {
		records = append(records, record)
	}
	return records
}

func (t *table[K, R]) first() (first *R) {
	t.walk(t.floor, func(r row[K, R]) bool {
		first = t.get(r.key)
		return false
	})
	return first
}

// walk visits the rows that have a record, in order from a key on.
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

// frozen returns rows that later changes leave alone. It copies none of them.
func (r rows[K, R]) frozen() rows[K, R] {
	return rows[K, R]{r.recent.Copy(), packs[K, R]{r.packs.byFirst.Copy(), r.packs.highest}}
}

// packAbove keeps the recent rows to so many. It packs a few at a time, so that no entry takes
// long, and the lowest keys, which as ids are the oldest. No result depends on when it runs.
func (t *table[K, R]) packAbove(count int) {
	if t.recent.Len() <= count {
		return
	}
	changes := make([]row[K, R], t.recent.Len()-count+count/16)
	for i := range changes {
		changes[i].key, changes[i].record, _ = t.recent.PopMin()
	}
	t.packs.absorb(changes)
	t.unpacked = row[K, R]{}
}

func (t *table[K, R]) follow(follower func(old, next *R)) {
	t.followers = append(t.followers, follower)
}

func (t *table[K, R]) change(key K, next *R) {
	t.replaced = append(t.replaced, row[K, R]{key: key, record: t.swap(key, next)})
	t.undo.steps = append(t.undo.steps, t)
}

func (t *table[K, R]) settle(undo bool) {
	last := len(t.replaced) - 1
	if undo {
		t.swap(t.replaced[last].key, t.replaced[last].record)
	}
	t.replaced[last] = row[K, R]{}
	t.replaced = t.replaced[:last]
}

func (t *table[K, R]) swap(key K, next *R) (old *R) {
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
		t.count, t.floor = t.count+1, min(t.floor, key)
	}
	for _, follower := range t.followers {
		follower(old, next)
	}
	return old
}
