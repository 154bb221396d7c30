package raftstore

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
)

var (
	// ErrRemoved means that a folder's node is no longer a member of its cluster.
	ErrRemoved = errors.New("this node was removed from its cluster")
	// ErrHeldBack refuses a held-back node's part in an election.
	ErrHeldBack = errors.New("this node is held back until it has caught up")

	errLocked = errors.New("another ruche process is using the data folder")
)

func removedError(dir string) error {
	return fmt.Errorf("%w; delete %s, which holds the cluster's data and keys; to come back, "+
		"run ruche admin invite, then ruche admin join with an empty folder", ErrRemoved, dir)
}

func lockedError(dir string) error {
	return fmt.Errorf("%w: %s; stop that process, or use another folder", errLocked, dir)
}

// Damaged says what to do about a data folder that cannot be trusted.
func Damaged(dir string, cause error) error {
	return fmt.Errorf("the data folder %s is damaged: %w; if most nodes are running, they hold the data, so move the folder "+
		"aside and replace this node with: ruche admin remove, ruche admin invite, then ruche admin join; "+
		"if not, keep the folder, and see: ruche admin restore --help", dir, cause)
}

// IsEnvironmental reports whether an error comes from permissions or a lack of resources. The folder is then still
// good, and nobody must be told to discard it.
func IsEnvironmental(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{
		syscall.EACCES, syscall.EPERM, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS,
		syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE,
	}, errno)
}

func cannotOpen(dir string, cause error) error {
	return fmt.Errorf("cannot open the data folder %s: %w; its data is not at fault, so put that right and start the node again",
		dir, cause)
}

// Explain adds to a failure to read a folder whether it is damaged, and what to do.
func Explain(dir string, cause error) error {
	if IsEnvironmental(cause) {
		return cannotOpen(dir, cause)
	}
	return Damaged(dir, cause)
}
