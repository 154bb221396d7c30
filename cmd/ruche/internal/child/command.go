package child

import (
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// The watchdog's file descriptors. It reads a Program and then commands from the first, and writes reports to the second.
const (
	commandsFD = 3
	reportsFD  = 4
)

// command is a message from the wrapper to its watchdog. Each one carries the present deadline.
type command struct {
	Deadline bootTime
	Signal   syscall.Signal
	Stop     bool
}

// report is a message from the watchdog to its wrapper: first the group's id and then the exit, or else only a failure.
type report struct {
	Group   int
	Ended   bool
	End     Exit
	Failure string
}

// bootTime is a reading of the system's boot clock, which processes share and which counts time in
// suspend. A duration would grow stale in the pipe, and the wall clock can be set back.
type bootTime time.Duration

func now() bootTime {
	return bootTime(boottime.Now())
}

// bootTimeOf reads the boot clock first, so that a pause between the two readings makes the deadline earlier, never later.
func bootTimeOf(t time.Time) bootTime {
	from := now()
	return from + bootTime(max(time.Until(t), 0))
}

// after returns the boot time that is this far from now.
func after(span time.Duration) bootTime {
	return now() + bootTime(span)
}

func (m bootTime) left() time.Duration {
	return time.Duration(m - now())
}
