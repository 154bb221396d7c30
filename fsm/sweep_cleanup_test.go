package fsm

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// Most of these tests start one operation while the cleanup of another is still pending. The outcome must be
// what it would have been had the first finished at once.

// fanOut is more dependants than a few entries can reach.
const fanOut = 8000

// fanWorld has a prerequisite, $root, and job k, whose tasks in queue r all wait for it. The last is $last.
func fanWorld(t *testing.T) *world {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=queue:q -> $root=messageId")
	w.repeat("a Commit", fanOut-1, 1000, always("{send={to=queue:r job=k after=$root}}"))
	w.must("a Send to=queue:r job=k after=$root -> $last=messageId $lastDelivery=id")
	return w
}

// restoringWorld is a fanWorld whose prerequisite was cancelled, and has just been requeued.
func restoringWorld(t *testing.T) *world {
	w := fanWorld(t)
	w.must("a Cancel messageId=$root")
	w.drain()
	w.must("a Requeue messageId=$root")
	return w
}

func (w *world) countsOfJob(job string) *api.Counts {
	w.t.Helper()
	return w.must("a GetJob job=" + job).(*api.GetJobResponse).Job.Counts
}

func TestARequeueDoesNotRestoreWhatWasCancelledBeforeItsPrerequisite(t *testing.T) {
	w := fanWorld(t)
	w.must("a Cancel job=k")
	w.must("a Cancel deliveryId=$root+1")
	w.drain()
	w.must("a Requeue messageId=$root")
	w.drain()
	wantCounts(t, w.countsOfJob("k"), &api.Counts{Cancelled: fanOut, Total: fanOut})
}

func TestAPurgeLeavesDependantsThatAreStillBeingRestored(t *testing.T) {
	w := restoringWorld(t)
	if err := w.try("a Purge job=k pageToken=" + formatID(w.labels["$last"])).Err; err.GetReason() != api.ReasonOverloaded {
		t.Errorf("a purge in the middle got %v", err)
	}
	w.drain()
	w.must("a Purge job=k")
	wantCounts(t, w.countsOfJob("k"), &api.Counts{Blocked: fanOut, Total: fanOut})
}

// reservedWorld has more reserved names in the default swarm than one entry can remove, and one in swarm red.
func reservedWorld(t tester) *world {
	w := newWorld(t)
	w.must("operator CreateSwarm name=red")
	w.m.reserved.Put(&store.ReservedName{Swarm: "red", Name: "worker"})
	for i := range 20_000 {
		w.m.reserved.Put(&store.ReservedName{Swarm: defaultSwarm, Name: fmt.Sprint("worker-", i)})
	}
	w.advance(0)
	return w
}

func TestRemovingASwarmFreesAllItsReservedNames(t *testing.T) {
	w := reservedWorld(t)
	w.must("operator RemoveSwarm name=default confirm=default")
	w.m = restored(t, w.m)
	w.drain()
	if left := w.m.reserved.Keys(); !slices.Equal(left, []string{join("red", "worker")}) {
		t.Errorf("%d names are left", len(left))
	}
}

// BenchmarkRemoveReservedNames should show about the same time for a unit as BenchmarkUnit does.
func BenchmarkRemoveReservedNames(b *testing.B) {
	cost := 0
	for range b.N {
		b.StopTimer()
		w := reservedWorld(b)
		b.StartTimer()
		cost += w.try("operator RemoveSwarm name=default confirm=default").Cost
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(cost), "ns/unit")
}
