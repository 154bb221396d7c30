package table

import "slices"

// UndoLog records the changes made to any table since the last commit or rollback. The zero value is empty.
type UndoLog struct {
	changes []undoer
}

// undoer is a table, or anything else that keeps a stack of its own uncommitted changes.
type undoer interface {
	// popChange forgets the latest change, and first reverts it if asked.
	popChange(revert bool)
}

type undoFunc func()

func (f undoFunc) popChange(revert bool) {
	if revert {
		f()
	}
}

// OnRollBack records a change that was made outside the tables, as the function that reverts it.
func (u *UndoLog) OnRollBack(revert func()) {
	u.changes = append(u.changes, undoFunc(revert))
}

// Len returns the number of uncommitted changes.
func (u *UndoLog) Len() int {
	return len(u.changes)
}

// Commit makes the changes permanent.
func (u *UndoLog) Commit() {
	u.popAll(false)
}

// RollBack reverts the changes, the latest first. It charges nothing.
func (u *UndoLog) RollBack() {
	u.popAll(true)
}

func (u *UndoLog) popAll(revert bool) {
	for _, change := range slices.Backward(u.changes) {
		change.popChange(revert)
	}
	u.changes = u.changes[:0]
}
