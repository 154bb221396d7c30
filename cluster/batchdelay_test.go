package cluster

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABatchIsDelayedOnlyForManyCallersThatComeStraightBack(t *testing.T) {
	const took, entries = 8 * time.Millisecond, 640
	for name, test := range map[string]struct {
		answered, returning, bytes int
		after, least, most         time.Duration
	}{
		"a few callers":           {minCallsToDelay - 1, minCallsToDelay - 1, 0, time.Millisecond, 0, 0},
		"a crowd":                 {256, 256, 0, time.Millisecond, entries * time.Millisecond, entries * time.Millisecond},
		"a crowd that fills one":  {256, 1, maxBatchBytes, time.Millisecond, entries * time.Millisecond, entries * time.Millisecond},
		"callers that go":         {256, 100, 0, time.Millisecond, took, entries * took / 32},
		"callers that are remote": {256, 256, 0, 2 * took, took, entries * took / 32},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				l    batchDelay
				held time.Duration
			)
			for range entries {
				q := newQueue(nil)
				l.plan(test.answered, 0, took)
				time.AfterFunc(test.after, func() {
					for range test.returning {
						_ = q.add(callOf("", test.bytes))
					}
				})
				start := time.Now()
				l.wait(t.Context(), q)
				held += time.Since(start)
			}
			if held < test.least || held > test.most {
				t.Errorf("%s: %d entries were held for %v in all", name, entries, held)
			}
		})
	}
}
