package fsm

import (
	"fmt"
	"testing"

	"github.com/ruchehq/ruche/api"
)

// fillsQuota reports whether a step, which keeps about 1,000 bytes each time, is refused before it has kept
// twice the quota.
func fillsQuota(w *world, quota string, step func(i int) Result) bool {
	w.must("operator SetLimits limits={" + quota + "=20000 bodyBytes=200}")
	for i := range 40 {
		if step(i).Err.GetReason() == api.ReasonQuotaExceeded {
			return true
		}
	}
	return false
}

func TestRateWindowsThatOutliveTheirTasksCountAgainstTheQuota(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("operator SetThrottle name=t rate=1 per=700h perKey=true")
	w.must("operator SetQueue queue=q throttles=t")
	full := fillsQuota(w, "stateBytes", func(i int) Result {
		sent := w.try(fmt.Sprintf("a Send to=queue:q fairnessKey=k*%d", 1000-i))
		if sent.Err == nil {
			w.must("a Take queue=q -> $d=id $f=fence")
			w.must("a Finish deliveryId=$d fence=$f outcome=completed")
			w.must("operator Purge queue=q")
		}
		return sent
	})
	if !full {
		t.Errorf("%d windows fit in the quota", w.m.windows.Len())
	}
}

func TestWorkCanBeTakenUnderARateAtTheQuota(t *testing.T) {
	const tasks = 15
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("operator SetThrottle name=t rate=1 per=700h perKey=true")
	w.must("operator SetQueue queue=q throttles=t")
	w.must("operator SetLimits limits={stateBytes=25000 bodyBytes=200}")
	w.repeat("a Commit", tasks, tasks, func(i int) string { return fmt.Sprintf("{send={to=queue:q fairnessKey=k*%d}}", 1000-i) })
	if taken := w.must("a Take queue=q limit=100").(*api.TakeResponse).Deliveries; len(taken) != tasks {
		t.Errorf("took %d tasks", len(taken))
	}
}

func TestTheSettingsOfJobsCountAgainstTheQuota(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	// A job with no message counts as finished.
	if !fillsQuota(w, "historyBytes", func(i int) Result { return w.try(fmt.Sprintf("a SetJob job=j*%d budget={tokens=1}", 1000-i)) }) {
		t.Errorf("%d jobs fit in the quota", w.m.jobRecords.Len())
	}
}
