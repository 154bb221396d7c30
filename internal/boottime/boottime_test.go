package boottime

import (
	"testing"
	"time"
)

func TestASuspendBringsADeadlineCloser(t *testing.T) {
	deadline := Now().Add(3 * time.Hour)
	if back := FromStd(deadline.Std()); time.Duration(back-deadline).Abs() > time.Minute {
		t.Errorf("the deadline %d came back as %d", deadline, back)
	}
	woke, stop := Wakes()
	defer stop()
	SimulateSuspend(2 * time.Hour)
	select {
	case <-woke:
	case <-time.After(time.Minute):
		t.Fatal("the suspend went unnoticed")
	}
	// Round drops the monotonic reading, which leaves the wall clock's.
	for _, left := range []time.Duration{Until(deadline), time.Until(deadline.Std()), time.Until(deadline.Std().Round(0))} {
		if (left - time.Hour).Abs() > time.Minute {
			t.Errorf("%v is left, want an hour", left)
		}
	}
}
