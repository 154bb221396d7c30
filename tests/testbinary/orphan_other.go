//go:build !linux

package testbinary

import "syscall"

// DieWithTests works only on Linux.
func DieWithTests() *syscall.SysProcAttr { return nil }
