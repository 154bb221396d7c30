package child

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable names this very program, even after an upgrade has replaced its file.
func executable() (string, error) {
	const self = "/proc/self/exe"
	_, err := os.Stat(self)
	return self, err
}

// becomeSubreaper makes the program die with the watchdog, and its orphans pass to the
// watchdog: in a container nothing else may reap them, and the group would never empty.
func becomeSubreaper(program *syscall.SysProcAttr) *syscall.SysProcAttr {
	// Without it, only the wait for an empty group is longer.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	program.Pdeathsig = syscall.SIGKILL
	return program
}
