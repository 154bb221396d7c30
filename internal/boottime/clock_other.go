//go:build !unix

package boottime

import "time"

// readClock uses Go's own clock, which on Windows does count a suspend.
func readClock() time.Duration {
	return time.Since(started)
}
