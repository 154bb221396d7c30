// Package reach finds one address that answers, among several that may be dead or not up yet.
// It decides when each address is tried; the caller supplies the function that tries it.
package reach

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// headStart is how long the first address is tried alone. A dead machine sends no refusal, so the others cannot wait
	// for one.
	headStart  = 250 * time.Millisecond
	roundDelay = 100 * time.Millisecond
	// noticeAfter is long enough that a node's restart produces no notice.
	noticeAfter = time.Second
)

// First returns the result of the first try that succeeds or else, in order, the failure of each.
// It tries the first address alone. The next starts as soon as a try fails, and all the rest after
// the head start. Tries that are still running when it returns are left to end by themselves.
// If ctx ends, that is the only failure.
func First[Address, Result any](ctx context.Context, addresses []Address, try func(Address) (Result, error)) (Result, []error) {
	type outcome struct {
		index  int
		result Result
		err    error
	}
	outcomes := make(chan outcome, len(addresses))
	started := 0
	startUpTo := func(count int) {
		for ; started < min(count, len(addresses)); started++ {
			go func(index int) {
				result, err := try(addresses[index])
				outcomes <- outcome{index, result, err}
			}(started)
		}
	}
	startUpTo(1)
	slow := time.After(headStart)
	var none Result
	failures := make([]error, len(addresses))
	for slices.Contains(failures, nil) {
		select {
		case <-ctx.Done():
			return none, []error{ctx.Err()}
		case <-slow:
			startUpTo(len(addresses))
		case ended := <-outcomes:
			if ended.err == nil {
				return ended.result, nil
			}
			failures[ended.index] = ended.err
			startUpTo(started + 1)
		}
	}
	return none, failures
}

// Retry repeats a round of tries while it fails with NO_COORDINATOR, until the timeout or the end of ctx.
// The timeout does not cut a round short. It returns the error of the last round that ran to its end.
func Retry(ctx context.Context, timeout time.Duration, round func() error) error {
	start := time.Now()
	notify, _ := ctx.Value(noticeKey{}).(func(error))
	err := round()
	for isTransient(err) && ctx.Value(onceKey{}) == nil && time.Since(start) < timeout {
		if notify != nil && time.Since(start) > noticeAfter {
			notify(err)
			notify = nil
		}
		if !sleep.For(ctx, roundDelay) {
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		}
		next := round()
		if next != nil && ctx.Err() != nil {
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		}
		err = next
	}
	return err
}

// isTransient reports whether another round may succeed. A failed TLS handshake with a running node is a configuration
// error, so it is not transient. Nor is a proxy's refusal.
func isTransient(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return api.ReasonOf(err) == api.ReasonNoCoordinator && !untrusted && !notTLS && !httpclient.IsPermanent(err)
}

// WithCauses returns an error with summary's text that also wraps the failures, so that [Retry] can inspect them.
func WithCauses(summary error, failures []error) error {
	return withCauses{summary, failures}
}

type withCauses struct {
	error
	failures []error
}

func (w withCauses) Unwrap() []error {
	return append([]error{w.error}, w.failures...)
}

type (
	onceKey   struct{}
	noticeKey struct{}
)

// Once returns a context under which [Retry] makes one round. It is for a caller that can do without the cluster.
func Once(ctx context.Context) context.Context {
	return context.WithValue(ctx, onceKey{}, true)
}

// WithNotice returns a context under which [Retry] calls notify with the cause of a long wait, at most once per call.
func WithNotice(ctx context.Context, notify func(cause error)) context.Context {
	return context.WithValue(ctx, noticeKey{}, notify)
}
