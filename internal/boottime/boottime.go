// Package boottime is the clock for deadlines that another machine also counts, such as a lease's.
//
// Go's monotonic clock and its timers stop while the machine is suspended, and the wall clock can be
// set back. This clock counts a suspend and ignores the wall clock. On Unix, all processes share it.
package boottime

import (
	"sync/atomic"
	"time"
)

// minSuspend is larger than the error from reading two clocks one after the other.
const minSuspend = time.Millisecond

var (
	// started is the origin of this package's monotonic readings.
	started = time.Now()
	// knownOffset is the last result of offset.
	knownOffset atomic.Int64
	simulated   atomic.Int64
)

// Time is a reading of the clock. A later one is greater.
type Time time.Duration

// Now reads the clock.
func Now() Time {
	return Time(readClock()).Add(time.Duration(simulated.Load()))
}

// Add returns the time that is d later.
func (t Time) Add(d time.Duration) Time {
	return t + Time(d)
}

// Since returns the time that has passed since t.
func Since(t Time) time.Duration {
	return time.Duration(Now() - t)
}

// Until returns the time that is left before t.
func Until(t Time) time.Duration {
	return time.Duration(t - Now())
}

// Std returns t on Go's clock. The result is the same at each call until the next suspend, which makes it
// earlier. So convert again at each use, and do not keep the result.
func (t Time) Std() time.Time {
	sinceStart := time.Duration(t) - offset()
	now := time.Now()
	return now.Add(sinceStart - now.Sub(started))
}

// FromStd is the inverse of [Time.Std].
func FromStd(t time.Time) Time {
	return Time(offset() + t.Sub(started))
}

// offset returns how far this clock is ahead of Go's. It grows with each suspend.
func offset() time.Duration {
	// In this order, a pause between the two readings cannot be mistaken for a suspend.
	now := Now()
	measured := time.Duration(now) - time.Since(started)
	for {
		known := knownOffset.Load()
		if measured < time.Duration(known)+minSuspend {
			return time.Duration(known)
		}
		knownOffset.CompareAndSwap(known, int64(measured))
	}
}

// SimulateSuspend is for tests. It advances this process's boot clock, and leaves Go's clock and timers as they are.
func SimulateSuspend(d time.Duration) {
	simulated.Add(int64(d))
}
