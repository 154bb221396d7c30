// Package sleep pauses in a way that gives way to a context.
package sleep

import (
	"context"
	"time"
)

// For returns true once the span has passed, or false as soon as ctx ends.
func For(ctx context.Context, span time.Duration) bool {
	timer := time.NewTimer(span)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
