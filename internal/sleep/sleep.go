// Package sleep provides sleeps that a context can cancel: for a time, or until a channel is signalled.
package sleep

import (
	"context"
	"iter"
	"time"
)

// For returns true once d has passed, or false as soon as ctx ends.
func For(ctx context.Context, d time.Duration) bool {
	return Until(ctx, time.After(d))
}

// origin is the time from which Tick counts. It has a monotonic reading, so a change of the wall clock moves no tick.
var origin = time.Now()

// Tick is For until the next multiple of an interval. Loops that use it wake together, and waking is most of what they cost.
func Tick(ctx context.Context, interval time.Duration) bool {
	return For(ctx, UntilTick(interval))
}

// UntilTick returns how long Tick would sleep.
func UntilTick(interval time.Duration) time.Duration {
	return interval - time.Since(origin)%interval
}

// Until returns true once it has received from c, or false as soon as ctx ends.
func Until[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Rounds drives a loop that has work only after a signal. It yields at once, and then after each signal, until ctx ends.
// A round begins at least gap after the last one ended, and serves all the signals that came meanwhile.
func Rounds(ctx context.Context, signal <-chan struct{}, gap time.Duration) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for ctx.Err() == nil && yield(struct{}{}) {
			next := time.Now().Add(gap)
			Until(ctx, signal)
			if wait := time.Until(next); wait > 0 {
				For(ctx, wait)
			}
		}
	}
}

// Wake leaves a signal in a channel with room for one, unless one is already there. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
