//go:build !linux

package rig

import (
	"errors"
	"os/exec"
	"syscall"
)

// CanLimitFiles reports whether [Node.LimitFiles] works on this system.
const CanLimitFiles = false

var errLinuxOnly = errors.New("--disks and --namespaces need Linux")

func dependent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}

// Isolate needs Linux.
func Isolate() (*exec.Cmd, error) {
	return nil, errLinuxOnly
}

// LimitFiles needs Linux.
func (*Node) LimitFiles(uint64) {}

// CutPower needs Linux.
func (*Node) CutPower() error {
	return errLinuxOnly
}
