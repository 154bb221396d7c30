package fsm

import "testing"

// The general histories rarely get a task through several suspensions under a throttle. These do little else.

const (
	someQueue  = "(q|q|r)"
	flowFields = "to=(queue:" + someQueue + "|queue:q|[queue:q b]) maxAttempts=(1|2) backoff=0s" +
		" (|fairnessKey=(x|y)) (|||cost=2|cost=3) (||||priority=1)"
	heldTask = "deliveryId=$work fence=$fence "
	someEnd  = "outcome=(completed|completed|failed|retry|dead|handed_back) " + someUsage
	someWait = "outcome=suspended (waitFor=$last|waitFor=$last|waitFor=[$message $last] (|waitTimeout=5s)|waitTimeout=2s) " + someUsage
)

// treeCalls are picked with equal chances, so some are listed twice.
var treeCalls = []string{
	"a Send " + flowFields + " (|" + someJob + "|" + someJob + ")",
	"a Send " + flowFields + " " + someJob + " after=[$message $last] (|afterPolicy=ended) (|withInputs=true)",
	"(a|b) Send " + flowFields + " parentFence=$fence (|step=" + someStep + ")",
	"(a|b) Send to=queue:q parentFence=$fence step=" + someStep + " (|||afterSteps=" + someStep + ")",
	"(a|b) Take queue=" + someQueue + " (|limit=3) (|ttl=2s) (|wait=1s)",
	"(a|b) Take queues=[r q] (|wait=1s) " + someLease,
	"(a|b) Take queue=q (|wait=1s) " + someLease,
	"(a|b) Take queue=q limit=2 ttl=2s wait=1s",
	"(a|b) Take (|deliveryId=$delivery) (|wait=1s)",
	"(a|b) Finish " + heldTask + someEnd,
	"(a|b) Finish " + heldTask + someWait,
	"(a|b) Finish " + heldTask + "(" + someWait + "|" + someEnd + ")",
	"(a|b) Progress " + progressFields + " " + someLease,
	"(a|b) Commit steps=[{finish={" + heldTask + someEnd + "}} (|{send={to=queue:q " + someJob + "}}) {take={queue=" + someQueue + "}}]",
	"a (Cancel (deliveryId=$work|messageId=$message|||" + someJob + ")|Requeue (deliveryId=$delivery|" + someJob +
		" states=[dead failed cancelled])|Purge " + someJob + "|OpenLease ttl=2s (|takeover=$lease inherit=true))",
	"a (Cancel deliveryId=($work|$delivery)|Requeue deliveryId=$work|Preempt deliveryId=$work)",
	"a (SetJob " + recipes["SetJob"].fields + "|SetJob " + someJob + " budget={tokens=0} paused=false|GetJob " + someJob + " wait=1s)",
	"a (SetThrottle " + throttleFields + "|SetQueue " + recipes["SetQueue"].fields + "|CoolDown " + recipes["CoolDown"].fields +
		"|ListInputs deliveryId=$work|ListChildren deliveryId=$work|ListMemos deliveryId=$work)",
	"(node:n1 PlanSchedule plan=$plan nextMs=$soon|node:n1 PlanSchedule plan=$plan nextMs=$soon|a SetSchedule " + scheduleFields +
		"|a PauseSchedule name=s (|paused=true))",
}

func TestTreeHistories(t *testing.T) {
	runTreeHistories(t, 4)
}

// runTreeHistories returns how often each operation succeeded.
func runTreeHistories(t *testing.T, seeds uint64) map[string]int {
	return runFocused(t, seeds, func(h *history, seed uint64, pick func(n int) int) {
		h.must("a SetThrottle name=t concurrency=2 perKey=true")
		h.must("a SetThrottle name=u rate=4 per=2s")
		h.must("a SetQueue queue=q throttles=[t u]")
		h.must("a SetSchedule name=s cron=@hourly send={to=queue:q}")
		if seed%4 < 2 {
			h.must("a SetQueue queue=r throttles=[t u]")
		}
		h.startModel()
		for range focusedSteps {
			h.treeStep(pick)
			h.check(pick)
			h.model.checkSupply("a")
		}
		for _, s := range h.m.schedules.All {
			h.succeeded["an occurrence"] += int(s.Sent)
		}
	})
}

func (h *history) treeStep(pick func(n int) int) {
	switch n := pick(100); {
	case n < 10:
		h.advanceSeconds(pick)
	case n < 13:
		h.renewTwin()
	default:
		h.callOneOf(treeCalls, pick)
	}
}
