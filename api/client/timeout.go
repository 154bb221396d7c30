package client

import (
	"context"
	"errors"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// withAttemptTimeout returns a context that ends with errTimedOut after the timeout, counting suspended time.
// If the same suspend also ended the fence, that is reported as the cause, because it does not use up an attempt.
func (l *Lease) withAttemptTimeout(parent context.Context, fence uint64, timeout time.Duration) (context.Context, context.CancelFunc) {
	deadline := boottime.Now().Add(timeout)
	early, endEarly := context.WithCancelCause(parent)
	unhook := boottime.OnWake(func() {
		if l.Holding(fence).Err() == nil {
			time.AfterFunc(boottime.Until(deadline), func() { endEarly(errTimedOut) })
		}
	})
	timed, cancel := context.WithTimeoutCause(early, timeout, errTimedOut)
	return attemptContext{timed, deadline}, func() {
		unhook()
		cancel()
		endEarly(nil)
	}
}

// attemptContext corrects a context with a timeout for the time that the machine was suspended.
type attemptContext struct {
	context.Context
	deadline boottime.Time
}

func (a attemptContext) Deadline() (time.Time, bool) {
	uncorrected, _ := a.Context.Deadline()
	if corrected := a.deadline.Std(); corrected.Before(uncorrected) {
		return corrected, true
	}
	return uncorrected, true
}

func (a attemptContext) Err() error {
	err := a.Context.Err()
	if err != nil && errors.Is(context.Cause(a.Context), errTimedOut) {
		return context.DeadlineExceeded
	}
	return err
}
