package cluster

import (
	"testing"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

// A check may take hours on one node and minutes on another, while an audit comes every few minutes.
func TestLaterAuditsDisplaceNeitherACheckNorItsDigest(t *testing.T) {
	const check = 5
	a, m := &auditor{notify: make(chan struct{}, 1)}, fsm.New(nil)
	defer a.close()
	for index := uint64(check - 1); index <= check+1; index++ {
		a.request(index, m.Snapshot(), index == check)
	}
	if a.nextIndex != check || !a.isCheckNext() {
		t.Errorf("the audit that waits is %d", a.nextIndex)
	}
	const last = 3 * keptDigests
	for index := uint64(1); index <= last; index++ {
		a.keep(&store.Audit{Index: index, Digest: "digest"})
	}
	if kept := a.digests(); len(kept) != keptDigests || digestAt(kept, check) == "" || digestAt(kept, last) == "" {
		t.Errorf("it keeps %v", kept)
	}
}
