//go:build unix

package child

import (
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// The watchdog's ends of its two pipes. Down one go a Program and then orders, and up the other reports.
const (
	commandsFD = 3
	reportsFD  = 4
)

// command is the wrapper's word to its watchdog. Each repeats the deadline.
type command struct {
	Deadline bootTime
	Signal   syscall.Signal
	Stop     bool
}

// report is the watchdog's word to its wrapper: first the group, then the end. Or else only a failure.
type report struct {
	Group   int
	Ended   bool
	End     Exit
	Failure string
}

// bootTime is a reading of the system's boot clock, which processes share and which counts a suspend.
// A time left would grow stale in the pipe, and a wall clock can be set back.
type bootTime time.Duration

func now() bootTime {
	return bootTime(boottime.Now())
}

// bootTimeOf reads the shared clock first, so that a pause between the two readings errs early.
func bootTimeOf(t time.Time) bootTime {
	from := now()
	return from + bootTime(max(time.Until(t), 0))
}

// after returns the moment after this span.
func after(span time.Duration) bootTime {
	return now() + bootTime(span)
}

func (m bootTime) left() time.Duration {
	return time.Duration(m - now())
}
