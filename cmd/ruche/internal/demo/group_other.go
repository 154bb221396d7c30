//go:build !unix

package demo

import "syscall"

// Without process groups, children are ended only by a demo that lives to do it.

func inGroup(int) *syscall.SysProcAttr { return nil }

func killOwnGroup() error { return nil }
