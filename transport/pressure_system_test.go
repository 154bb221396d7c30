//go:build system

package transport_test

import (
	"fmt"
	"testing"
)

// It is not parallel, since it measures the whole process.
func TestSystemACrowdGetsALargeMessageInBoundedMemory(t *testing.T) {
	const crowd = 1000
	grown := sendLargeToCrowd(t, crowd)
	t.Logf("the heap of two nodes and their callers grew by %d MiB", grown/mib)
	if grown > crowd*mib/2 {
		t.Errorf("the heap grew by %d MiB", grown/mib)
	}
}

func TestSystemUnreadRepliesHoldUpNobodyElseOnAnyPath(t *testing.T) {
	for _, onLeader := range []bool{false, true} {
		for _, stale := range []bool{false, true} {
			t.Run(fmt.Sprintf("leader=%v,stale=%v", onLeader, stale), func(t *testing.T) { testUnreadReplies(t, onLeader, stale, 300) })
		}
	}
}
