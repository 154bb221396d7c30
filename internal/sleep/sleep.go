// Package sleep provides sleeps that a context can cancel: for a time, or until a channel is signalled.
package sleep

import (
	"context"
	"time"
)

// For returns true once d has passed, or false as soon as ctx ends.
func For(ctx context.Context, d time.Duration) bool {
	return Until(ctx, time.After(d))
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

// Wake leaves a signal in a channel with room for one, unless one is already there. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
