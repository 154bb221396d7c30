package fsm

import (
	"fmt"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// A worker takes all that it is given. If the poison is among that, it crashes, and otherwise it completes them.
func TestOnlyTheTaskThatCrashesItsWorkerDies(t *testing.T) {
	for _, test := range []struct{ tasks, maxAttempts, mostCrashes int }{{8, 5, 6}, {8, 1, 2}, {2, 2, 3}, {200, 5, 8}} {
		w := newWorld(t)
		w.addAgents("", "alice", "bob")
		for i := range test.tasks {
			w.must(fmt.Sprintf("alice Send to=queue:q maxAttempts=%d body=%v", test.maxAttempts, i == test.tasks/2))
		}
		crashes := 0
		for {
			taken := w.must("bob Take queue=q limit=1000 ttl=2s").(*api.TakeResponse).Deliveries
			if len(taken) == 0 {
				break
			}
			poisoned := false
			for _, d := range taken {
				poisoned = poisoned || d.Body == "true"
			}
			if poisoned {
				crashes++
				w.advance(3 * time.Second)
				continue
			}
			for _, d := range taken {
				w.must(fmt.Sprintf("bob Finish deliveryId=%d fence=%d outcome=completed", d.Id, d.Fence))
			}
		}
		counts := w.m.queues.get(name{defaultSwarm, "q"}).show()
		if counts.Dead != 1 || counts.Completed != uint64(test.tasks-1) || crashes > test.mostCrashes {
			t.Errorf("%+v: after %d crashes, the queue has {%v}", test, crashes, counts)
		}
	}
}
