package table

import (
	"iter"

	"github.com/tidwall/btree"
)

// Strings is a table whose rows are strings that begin with their own key. It suits records that are written
// in random order, where a Table would copy a whole pack for each write. Each row is one allocation with no pointers.
// "" stands for no row.
type Strings struct {
	rows  btree.Map[string, string]
	hooks []func(key, old, next string)
	undo  *UndoLog
	meter *Meter
	// replaced holds the previous row of each uncommitted change.
	replaced []struct{ key, row string }
}

// NewStrings returns an empty table.
func NewStrings(undo *UndoLog, meter *Meter) *Strings {
	return &Strings{undo: undo, meter: meter}
}

// OnChange adds a hook, which is called after each change.
func (t *Strings) OnChange(hook func(key, old, next string)) {
	t.hooks = append(t.hooks, hook)
}

// Len returns the number of rows.
func (t *Strings) Len() int {
	return t.rows.Len()
}

// Get returns the row with a key.
func (t *Strings) Get(key string) string {
	t.meter.Charge(ReadCost)
	row, _ := t.rows.Get(key)
	return row
}

// Put inserts or replaces a row, or removes it if row is "".
func (t *Strings) Put(key, row string) {
	t.meter.Charge(WriteCost + len(row)/BytesPerUnit)
	old := t.set(key, row)
	t.replaced = append(t.replaced, struct{ key, row string }{key, old})
	t.undo.changes = append(t.undo.changes, t)
}

// Ascend visits the rows in order from a key on, until visit returns false.
func (t *Strings) Ascend(from string, visit func(key, row string) bool) {
	t.rows.Ascend(from, func(key, row string) bool {
		t.meter.Charge(ReadCost)
		return visit(key, row)
	})
}

// Snapshot captures the table in constant time, and returns an iterator over its keys and rows.
func (t *Strings) Snapshot() iter.Seq2[string, string] {
	return t.rows.Copy().Scan
}

// Load inserts a row from a snapshot. It runs the hooks, but charges nothing and cannot be undone.
func (t *Strings) Load(key, row string) {
	t.set(key, row)
}

func (t *Strings) popChange(revert bool) {
	last := len(t.replaced) - 1
	if revert {
		t.set(t.replaced[last].key, t.replaced[last].row)
	}
	clear(t.replaced[last:])
	t.replaced = t.replaced[:last]
}

func (t *Strings) set(key, row string) (old string) {
	if row == "" {
		old, _ = t.rows.Delete(key)
	} else {
		// The tree's key is a slice of this row, so that it keeps no other row alive.
		old, _ = t.rows.Set(row[:len(key)], row)
	}
	for _, hook := range t.hooks {
		hook(key, old, row)
	}
	return old
}
