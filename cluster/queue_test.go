package cluster

import (
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
)

func TestAFullQueueRefusesCallsButNotRenewals(t *testing.T) {
	for _, size := range []int{0, 1 << 20} {
		q := queue{filled: make(chan struct{}, 1)}
		var refusal *api.Error
		queued := -1
		for ; refusal == nil && queued <= maxLaneCalls; queued++ {
			refusal = q.add(&call{Request: &fsm.Request{Bytes: size}})
		}
		if refusal.GetReason() != api.ReasonOverloaded || queued*size > maxLaneBytes {
			t.Fatalf("%d calls of %d bytes ended with %v", queued, size, refusal)
		}
		renewal := &call{Request: &fsm.Request{}, reserved: true}
		if err := q.add(renewal); err != nil {
			t.Fatal(err)
		}
		batch := q.take(&lane{})
		if batch[0] != renewal || len(batch) < 2 || (len(batch)-2)*(size+callBytes) >= maxBatchBytes {
			t.Fatalf("the next batch has %d calls, or does not start with the renewal", len(batch))
		}
		if left := len(q.close()); left+len(batch) != queued+1 {
			t.Fatalf("%d calls went in and %d came out", queued+1, left+len(batch))
		}
	}
}
