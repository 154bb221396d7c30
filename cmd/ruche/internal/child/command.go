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
	// Deadline is on the boot clock, which processes share. A duration would grow stale in the pipe.
	Deadline boottime.Time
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

// bootTimeOf reads the boot clock first, so that a pause between the two readings makes the deadline earlier, never later.
func bootTimeOf(t time.Time) boottime.Time {
	from := boottime.Now()
	return from.Add(max(time.Until(t), 0))
}
