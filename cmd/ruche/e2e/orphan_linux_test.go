//go:build system

package e2e

import "syscall"

// dieWithTests covers a test binary that times out or is killed, and so runs no cleanup.
func dieWithTests() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
