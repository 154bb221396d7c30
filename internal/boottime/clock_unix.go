//go:build unix

package boottime

import (
	"time"

	"golang.org/x/sys/unix"
)

func readClock() time.Duration {
	var reading unix.Timespec
	if err := unix.ClockGettime(clockID, &reading); err != nil {
		panic(err)
	}
	return time.Duration(reading.Nano())
}
