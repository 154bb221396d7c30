// Package child runs a program that must not outlive a deadline, even if the process that started it
// (the wrapper) is frozen or killed. It knows nothing of clusters.
//
// Each program is started by a watchdog of its own: a second process of this executable, which has the deadline before
// the program exists. The wrapper extends the deadline over a pipe. The watchdog kills the program's process group when
// the deadline passes or the pipe closes. A process that leaves the group is not killed.
package child

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// WatchdogCommand is the argument with which this executable must call [Watchdog].
const WatchdogCommand = "watchdog"

// Program is what to run.
type Program struct {
	// Path comes from [Find]. Args begins with the program's name.
	Path      string
	Args, Env []string
	// Files maps the name of a variable to the content of a private file, whose
	// path the variable gets. The file lasts as long as the program.
	Files map[string]string
	// Returned names those of Files that the program may write to. [Exit.Files] has what they hold at the end.
	Returned []string
	// Folder, if set, is removed when the program ends, even if the wrapper has been killed.
	Folder string
	// Grace is the time from SIGTERM to SIGKILL.
	Grace time.Duration
	// Terminal lets the program use the wrapper's terminal. Otherwise it has none.
	Terminal bool
	// Nested says that the wrapper is itself a watchdog's program.
	Nested bool
}

// Control lets the wrapper extend a running program's deadline and send it signals.
type Control struct {
	// Deadline returns when the group must be dead. It is asked again and again, and
	// must answer with an earlier time after a suspend, which Go's clock does not count.
	Deadline func() time.Time
	// Signals, if set, are passed on to the group.
	Signals <-chan os.Signal
	// AfterStderr, if set, gives functions that [Pipe] calls once it has passed on all the standard error written so far.
	AfterStderr <-chan func()
}

// Exit is how a program ended.
type Exit struct {
	// Code is the exit code or, as in a shell, 128 plus the signal that ended it.
	Code   int
	Signal syscall.Signal
	// Stopped is set if it was asked to stop before it ended, and Overdue if the
	// deadline came first. Either way, its code says nothing of its work.
	Stopped, Overdue bool
	// Signalled is set if the watchdog itself got SIGTERM. A service manager sends that
	// to every process, so the program was probably asked to stop too.
	Signalled bool
	// Files has the content of each file of [Program.Returned] that still existed, up to MaxReturnedBytes.
	Files map[string]string
}

// MaxReturnedBytes is where a file in [Exit.Files] is cut.
const MaxReturnedBytes = 4 << 20

func (e Exit) String() string {
	if e.Signal != 0 {
		return fmt.Sprintf("signal %d (%v)", int(e.Signal), e.Signal)
	}
	return fmt.Sprint("exit code ", e.Code)
}
