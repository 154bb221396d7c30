//go:build unix && !linux && !darwin

package boottime

import "golang.org/x/sys/unix"

// Ruche is not released for these systems, and this clock counts a suspend on only some of them.
const clockID = unix.CLOCK_MONOTONIC
