package cluster

import (
	"context"
	"time"
)

const (
	// leastCrowd is the fewest answers whose callers are waited for. Below it, no call is ever held back.
	leastCrowd  = 16
	longestStay = 20 * time.Millisecond
	mostSkips   = 64
)

// linger holds an entry back for callers that were just answered. Without it, a busy crowd
// splits into groups that take turns, and each call sits through the syncs of the others.
//
// It waits no longer than the last entry took, which is the most that it can save. Where
// callers do not come straight back, it soon tries only once in mostSkips entries.
type linger struct {
	// expected is how many calls to wait for, and until is for how long.
	expected int
	until    time.Time
	// skips is how many chances to let pass. backoff is that after the next miss.
	skips, backoff int
}

// plan is called as an entry's answers go out, with the calls that are already queued.
func (l *linger) plan(answered, queued int, took time.Duration) {
	switch l.expected = 0; {
	case answered < leastCrowd:
	case l.skips > 0:
		l.skips--
	default:
		l.expected, l.until = queued+answered-answered/leastCrowd, time.Now().Add(min(took, longestStay))
	}
}

func (l *linger) wait(ctx context.Context, q *queue) {
	if l.expected == 0 {
		return
	}
	timer := time.NewTimer(time.Until(l.until))
	defer timer.Stop()
	select {
	case <-q.reaches(l.expected):
		l.backoff /= 2
	case <-timer.C:
		l.skips, l.backoff = l.backoff, min(2*l.backoff+1, mostSkips)
	case <-ctx.Done():
	}
	l.expected = 0
}
