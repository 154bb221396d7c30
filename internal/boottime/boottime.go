// Package boottime is the clock for deadlines that another machine also counts, such as a lease's.
//
// Go's monotonic clock and its timers stop while the machine is suspended, and the wall clock can be
// set back. This clock counts a suspend and ignores the wall clock. On Unix, all processes share it.
package boottime

import (
	"sync/atomic"
	"time"
)

// leastSuspend is above the error of reading two clocks one after the other.
const leastSuspend = time.Millisecond

var (
	// started is the zero of the monotonic readings in this package.
	started = time.Now()
	// knownLead is the last result of lead.
	knownLead atomic.Int64
	simulated atomic.Int64
)

// Time is a reading of the clock. A later one is greater.
type Time time.Duration

// Now reads the clock.
func Now() Time {
	return Time(readClock()).Add(time.Duration(simulated.Load()))
}

// Add returns the time that is a span later.
func (t Time) Add(span time.Duration) Time {
	return t + Time(span)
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
	sinceStart := time.Duration(t) - lead()
	now := time.Now()
	return now.Add(sinceStart - now.Sub(started))
}

// FromStd is the inverse of [Time.Std].
func FromStd(t time.Time) Time {
	return Time(lead() + t.Sub(started))
}

// lead returns how far this clock is ahead of Go's. It grows with each suspend.
func lead() time.Duration {
	// In this order, a pause between the two readings cannot pass for a suspend.
	now := Now()
	measured := time.Duration(now) - time.Since(started)
	for {
		known := knownLead.Load()
		if measured < time.Duration(known)+leastSuspend {
			return time.Duration(known)
		}
		knownLead.CompareAndSwap(known, int64(measured))
	}
}

// SimulateSuspend is for tests. It moves this process's clock on, and leaves Go's clock and timers as they are.
func SimulateSuspend(span time.Duration) {
	simulated.Add(int64(span))
}
