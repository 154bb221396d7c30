package fsm

import "slices"

// undoLog reverses the changes made to any table since it was last cleared.
type undoLog struct {
	steps []undoStep
}

// undoStep is what has changed. It is settled once for each change, the latest first.
type undoStep interface {
	settle(undo bool)
}

// undoFunc reverses a change that is not a table's.
type undoFunc func()

func (f undoFunc) settle(undo bool) {
	if undo {
		f()
	}
}

func (u *undoLog) clear() {
	u.settle(false)
}

func (u *undoLog) rollBack() {
	u.settle(true)
}

func (u *undoLog) settle(undo bool) {
	for _, step := range slices.Backward(u.steps) {
		step.settle(undo)
	}
	u.steps = u.steps[:0]
}
