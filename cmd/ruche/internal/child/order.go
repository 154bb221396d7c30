//go:build unix

package child

import (
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// The watchdog's ends of its two pipes. Down one go a Program and then orders, and up the other reports.
const (
	ordersFD  = 3
	reportsFD = 4
)

// order is the wrapper's word to its watchdog. Each repeats the deadline.
type order struct {
	Deadline moment
	Signal   syscall.Signal
	Stop     bool
}

// report is the watchdog's word to its wrapper: first the group, then the end. Or else only a failure.
type report struct {
	Group   int
	Ended   bool
	End     End
	Failure string
}

// moment is a reading of the system's boot clock, which processes share and which counts a suspend.
// A time left would grow stale in the pipe, and a wall clock can be set back.
type moment time.Duration

func now() moment {
	return moment(boottime.Now())
}

// momentOf reads the shared clock first, so that a pause between the two readings errs early.
func momentOf(t time.Time) moment {
	from := now()
	return from + moment(max(time.Until(t), 0))
}

// in returns the moment after this span.
func in(span time.Duration) moment {
	return now() + moment(span)
}

func (m moment) left() time.Duration {
	return time.Duration(m - now())
}
