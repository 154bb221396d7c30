package cluster

import (
	"context"
	"time"
)

const (
	// minCallsToDelay is how many calls the last entry must have answered for the next to be delayed.
	minCallsToDelay = 16
	maxBatchDelay   = 20 * time.Millisecond
	maxSkips        = 64
)

// batchDelay delays an entry until the callers that were just answered have sent their next calls. Without it, many busy
// callers split into groups that take turns, and each call waits through the syncs of the other groups.
//
// It waits no longer than the last entry took, which is the most that it can save. If callers do not come
// straight back, it backs off until it tries only once in maxSkips entries.
type batchDelay struct {
	// expected is how many calls to wait for, and until is for how long.
	expected int
	until    time.Time
	// skips is how many more entries go without a delay. It is set to backoff when a delay times out.
	skips, backoff int
}

// plan is called as an entry's answers go out, with the calls that are already queued.
func (d *batchDelay) plan(answered, queued int, took time.Duration) {
	d.expected = 0
	switch {
	case answered < minCallsToDelay:
	case d.skips > 0:
		d.skips--
	default:
		// It does not wait for the last few callers.
		d.expected = queued + answered - answered/minCallsToDelay
		d.until = time.Now().Add(min(took, maxBatchDelay))
	}
}

func (d *batchDelay) wait(ctx context.Context, q *queue) {
	if d.expected == 0 {
		return
	}
	select {
	case <-q.reaches(d.expected):
		d.backoff /= 2
	case <-time.After(time.Until(d.until)):
		d.skips = d.backoff
		d.backoff = min(2*d.backoff+1, maxSkips)
	case <-ctx.Done():
	}
	d.expected = 0
}
