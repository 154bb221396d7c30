package boottime

import "golang.org/x/sys/unix"

// On macOS this is mach_continuous_time, which counts sleep. Go's clock is mach_absolute_time, which does not.
const clockID = unix.CLOCK_MONOTONIC_RAW
