//go:build !linux

package child

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

func becomeSubreaper(program *syscall.SysProcAttr) *syscall.SysProcAttr { return program }
