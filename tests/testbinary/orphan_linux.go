package testbinary

import "syscall"

// DieWithTests returns the attributes of a process that must end if the test binary times out or is killed, and so runs no cleanup.
func DieWithTests() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
