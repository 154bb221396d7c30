package demo

import (
	"os"
	"syscall"
)

// inGroup puts a child in the process group of leader, or with 0 in a new one.
// Ctrl-C then reaches only the demo, which ends the rest in order.
func inGroup(leader int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: leader}
}

// killOwnGroup kills the group that this process leads, and so this process too.
func killOwnGroup() error {
	return syscall.Kill(-os.Getpid(), syscall.SIGKILL)
}
