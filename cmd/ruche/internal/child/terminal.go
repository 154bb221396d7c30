package child

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// terminal lends the wrapper's terminal to the program's group, but only once the
// system has suspended the program for using it. Until then, Ctrl-C reaches the
// script around the wrapper, and a pager later in its pipeline keeps the keyboard.
// It is nil if there is no terminal.
type terminal struct {
	device           *os.File
	wrapper, program int
	nested, wanted   bool
}

// openTerminal must follow the program's start, which would inherit the ignored signal.
func openTerminal(program int, nested bool) *terminal {
	wrapper, err := unix.Getpgid(os.Getppid())
	if err != nil {
		return nil
	}
	device, err := os.Open("/dev/tty")
	if err != nil {
		return nil
	}
	// A background process must ignore SIGTTOU in order to set the foreground group.
	signal.Ignore(syscall.SIGTTOU)
	return &terminal{device: device, wrapper: wrapper, program: program, nested: nested}
}

// suspended handles a signal that has suspended the program.
func (t *terminal) suspended(cause syscall.Signal) {
	switch {
	case t == nil:
	case cause == syscall.SIGTTIN || cause == syscall.SIGTTOU:
		t.wanted = true
		if t.nested && !t.isWith(t.wrapper) {
			// The wrapper is another watchdog's program. Suspending it makes that watchdog lend it the terminal.
			_ = syscall.Kill(-t.wrapper, cause)
		}
	case cause == syscall.SIGTSTP && t.isWith(t.program):
		// The user's shell would never learn of it, and the terminal would hang.
		_ = syscall.Kill(-t.program, syscall.SIGCONT)
	}
}

// lend reports false while the program must wait for the wrapper to come to the foreground.
func (t *terminal) lend() bool {
	if t == nil || !t.wanted {
		return true
	}
	if !t.pass(t.wrapper, t.program) {
		return false
	}
	t.wanted = false
	_ = syscall.Kill(-t.program, syscall.SIGCONT)
	return true
}

func (t *terminal) takeBack() {
	if t != nil {
		t.pass(t.program, t.wrapper)
	}
}

func (t *terminal) pass(from, to int) bool {
	return t.isWith(from) && unix.IoctlSetPointerInt(int(t.device.Fd()), unix.TIOCSPGRP, to) == nil
}

func (t *terminal) isWith(group int) bool {
	foreground, err := unix.IoctlGetInt(int(t.device.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == group
}
