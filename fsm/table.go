package fsm

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"
)

// table holds one kind of record, in key order. A record is never changed once
// it is in a table: write a copy. That is what makes snapshots and undo cheap.
type table[K cmp.Ordered, R any] struct {
	rows  btree.Map[K, *R]
	keyOf func(*R) K
	// followers keep derived state in step. Either record may be nil.
	followers []func(old, next *R)
	undo      *undoLog
}

func newTable[K cmp.Ordered, R any](undo *undoLog, keyOf func(*R) K) *table[K, R] {
	return &table[K, R]{keyOf: keyOf, undo: undo}
}

// get returns nil if there is no such record.
func (t *table[K, R]) get(key K) *R {
	record, _ := t.rows.Get(key)
	return record
}

func (t *table[K, R]) put(record *R) {
	t.change(t.keyOf(record), record)
}

func (t *table[K, R]) remove(record *R) {
	t.change(t.keyOf(record), nil)
}

func (t *table[K, R]) clear() {
	for _, record := range t.rows.Values() {
		t.remove(record)
	}
}

// ascend visits records from a key on, until visit returns false. It must not change the table.
func (t *table[K, R]) ascend(from K, visit func(*R) bool) {
	t.rows.Ascend(from, func(_ K, record *R) bool { return visit(record) })
}

func (t *table[K, R]) first() *R {
	_, record, _ := t.rows.Min()
	return record
}

func (t *table[K, R]) follow(follower func(old, next *R)) {
	t.followers = append(t.followers, follower)
}

func (t *table[K, R]) change(key K, next *R) {
	old := t.swap(key, next)
	t.undo.steps = append(t.undo.steps, func() { t.swap(key, old) })
}

func (t *table[K, R]) swap(key K, next *R) (old *R) {
	if next == nil {
		old, _ = t.rows.Delete(key)
	} else {
		old, _ = t.rows.Set(key, next)
	}
	for _, follower := range t.followers {
		follower(old, next)
	}
	return old
}

// undoLog reverses the changes made to any table since it was last cleared.
type undoLog struct {
	steps []func()
}

func (u *undoLog) clear() {
	clear(u.steps)
	u.steps = u.steps[:0]
}

func (u *undoLog) rollBack() {
	for _, step := range slices.Backward(u.steps) {
		step()
	}
	u.clear()
}
