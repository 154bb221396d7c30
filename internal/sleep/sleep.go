// Package sleep provides a sleep that a context can cancel.
package sleep

import (
	"context"
	"time"
)

// For returns true once d has passed, or false as soon as ctx ends.
func For(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
