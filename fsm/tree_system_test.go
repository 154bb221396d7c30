//go:build system

package fsm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// wideTree returns a world in which task $root, held under $fence, has as many children as it can wait for.
func wideTree(t *testing.T) (w *world, children string) {
	w = newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=queue:top job=j -> $root=id")
	w.must("a Take queue=top ttl=1h -> $fence=fence")
	w.repeat("a Commit", wire.MaxAfter, 1000, func(i int) string {
		return fmt.Sprintf("{send={to=queue:q step=s%d fairnessKey=k%[1]d parentFence=$fence}}", i)
	})
	var ids strings.Builder
	for _, id := range w.m.childrenOf.IDs(w.labels["$root"]) {
		fmt.Fprint(&ids, id-1, " ")
	}
	return w, ids.String()
}

func TestSystemATaskWaitsForAsManyChildrenAsTheLimitAllows(t *testing.T) {
	w, children := wideTree(t)
	w.must("a Finish deliveryId=$root fence=$fence outcome=suspended waitFor=[" + children + "]")
	w.must("operator Cancel queue=q")
	w.drainBounded()
	root := w.must("a Take queue=top").(*api.TakeResponse).Deliveries[0]
	inputs, token := root.Inputs, root.InputsPageToken
	for token != "" {
		page := w.must("a ListInputs deliveryId=$root limit=1000 pageToken=" + token).(*api.ListInputsResponse)
		inputs, token = append(inputs, page.Inputs...), page.NextPageToken
	}
	if len(root.Inputs) != maxInputsAndMemos || len(inputs) != wire.MaxAfter {
		t.Fatalf("the take gave %d inputs, and there were %d in all", len(root.Inputs), len(inputs))
	}
	for i, input := range inputs {
		if input.Step != fmt.Sprint("s", i) || input.State != stateCancelled {
			t.Fatalf("input %d is %v", i, input)
		}
	}
}

func TestSystemCancellingAWideTreeTakesEffectAtOnce(t *testing.T) {
	w, _ := wideTree(t)
	w.labels["$last"] = w.m.childrenOf.IDs(w.labels["$root"])[wire.MaxAfter-1]
	w.must("a Take deliveryId=$last -> $held=fence")
	w.must("a Send to=queue:deep parentFence=$held -> $leaf=id")
	w.must("a Take queue=deep -> $deep=fence")
	w.bounded("a Cancel deliveryId=$root")
	if err := w.bounded("a Progress deliveryId=$leaf fence=$deep").Err; err.GetReason() != api.ReasonStaleFence {
		t.Errorf("a grandchild's progress got %v", err)
	}
	if w.m.unfinished.Count(name{defaultSwarm, "a/j"}) == 0 {
		t.Fatal("nothing was left for later entries")
	}
	w.m = restored(t, w.m)
	w.drainBounded()
	if job := w.must("a GetJob job=j").(*api.GetJobResponse).Job; job.Counts.Cancelled != job.Counts.Total {
		t.Errorf("got %v", job)
	}
}

func TestSystemPausingAndThrottlingManyKeysKeepsToTheBudget(t *testing.T) {
	w, _ := wideTree(t)
	takeAll := func() (taken int) {
		// Each Take sets aside at most a sweep's worth.
		for range 2 * wire.MaxAfter / 1000 {
			taken += len(answerOf("Take", w.bounded("a Take queue=q limit=1000 ttl=1h")).(*api.TakeResponse).Deliveries)
		}
		return taken
	}
	w.bounded("a SetJob job=j paused=true")
	if taken := takeAll(); taken != 0 || w.m.parked.Count(name{defaultSwarm, "a/j"}) != wire.MaxAfter {
		t.Fatalf("took %d tasks of a paused job, and parked %d", taken, w.m.parked.Count(name{defaultSwarm, "a/j"}))
	}
	w.bounded("operator SetThrottle name=t rate=1 per=1m perKey=true")
	w.bounded("operator SetQueue queue=q throttles=t")
	w.bounded("a SetJob job=j paused=false")
	w.drainBounded()
	w.repeat("a Commit", wire.MaxAfter, 1000, func(i int) string { return fmt.Sprintf("{send={to=queue:q fairnessKey=k%d}}", i) })
	if taken := takeAll(); taken != wire.MaxAfter {
		t.Fatalf("took %d tasks, want one of each key", taken)
	}
	w.bounded("operator SetQueue queue=q clearThrottles=true")
	w.drainBounded()
	if taken := takeAll(); taken != wire.MaxAfter {
		t.Fatalf("took %d tasks once the throttle had gone", taken)
	}
}

func TestSystemARequeuedTaskKeepsTheChildrenThatItSpawnsAgain(t *testing.T) {
	w, _ := wideTree(t)
	w.must("a Cancel deliveryId=$root")
	for w.try("a Requeue deliveryId=$root").Err.GetReason() == api.ReasonOverloaded {
		w.advance(0)
	}
	w.must("a Take queue=top -> $fence=fence")
	w.must(fmt.Sprintf("a Send to=queue:q step=s%d fairnessKey=k%[1]d parentFence=$fence -> $child=id", wire.MaxAfter-1))
	w.drainBounded()
	if child := w.m.deliveries.Get(w.labels["$child"]); child.State != statePending {
		t.Errorf("got %v", child)
	}
}

// queueList returns the addresses of count queues.
func queueList(count int) string {
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, "queue:q%d ", i)
	}
	return "[" + list.String() + "]"
}

// waitingWorld has one message whose deliveries each wait for as many messages as they can. It returns the Progress
// steps by which their holder would report late.
func waitingWorld(t *testing.T, timeout string) (w *world, lateReports string) {
	const waiters = 12
	w, children := wideTree(t)
	w.must("a Send to=" + queueList(waiters))
	for i := range waiters {
		w.must(fmt.Sprintf("a Take queue=q%d -> $d=id $f=fence", i))
		w.must("a Finish deliveryId=$d fence=$f outcome=suspended waitFor=[" + children + "] waitTimeout=" + timeout)
		lateReports += fmt.Sprintf("{progress={deliveryId=%d fence=%d usage={tokens=1}}}", w.labels["$d"], w.labels["$f"])
	}
	return w, lateReports
}

func TestSystemRemovingASwarmWithManyWaitsKeepsToTheBudget(t *testing.T) {
	w, _ := waitingWorld(t, "1h")
	w.bounded("operator RemoveSwarm name=default confirm=default")
	w.drainBounded()
	if left := w.m.waits.Len(); left != 0 {
		t.Errorf("%d waits are left", left)
	}
}

func TestSystemLateUsageForTasksWithManyWaitsKeepsToTheBudget(t *testing.T) {
	w, lateReports := waitingWorld(t, "1m")
	w.advance(time.Minute)
	w.bounded("a Commit steps=[" + lateReports + "]")
	if used := amountOf(w.m.deliveries.Get(w.labels["$d"]).Usage, "tokens"); used != 1 {
		t.Errorf("the last task used %d", used)
	}
}

func TestSystemATaskCanWaitForManyMessagesWithManyRecipients(t *testing.T) {
	const messages = 120
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=queue:top -> $root=id")
	w.must("a Take queue=top -> $fence=fence")
	var ids string
	for range messages {
		ids += formatID(w.must("a Send to="+queueList(1800)).(*api.SendResponse).MessageId) + " "
	}
	if err := w.bounded("a Finish deliveryId=$root fence=$fence outcome=suspended waitFor=[" + ids + "]").Err; err != nil {
		t.Error(err)
	}
}

func TestSystemManyTasksWithManyInputsCanBeTakenTogether(t *testing.T) {
	const tasks = 450
	w, children := wideTree(t)
	w.must("operator Cancel queue=q")
	w.drain()
	send := w.parse("a Send to=queue:sum afterPolicy=ended withInputs=true after=[" + children + "]")
	for range tasks {
		w.run(send)
	}
	result := w.bounded("a Take queue=sum limit=1000")
	if result.Err != nil || len(answerOf("Take", result).(*api.TakeResponse).Deliveries) != tasks {
		t.Errorf("the take did not get all the tasks: %v", result.Err)
	}
}

func TestSystemWidelySharedThrottlesKeepToTheBudget(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	var throttles string
	for i := range maxQueueThrottles {
		w.must(fmt.Sprintf("operator SetThrottle name=t%d concurrency=100000 rate=100000 per=1m perKey=true", i))
		throttles += fmt.Sprintf("t%d ", i)
	}
	for i := range maxSharingQueues {
		w.must(fmt.Sprintf("operator SetQueue queue=q%d throttles=[%s]", i, throttles))
	}
	w.repeat("a Commit", maxHoldings, 1000, always("{send={to=queue:q0}}"))
	w.must("a OpenLease ttl=1m -> $lease=id")
	w.must("a Commit leaseId=$lease steps=[{take={queue=q0 limit=1000}} {take={queue=q0 limit=1000}}]")
	for w.m.held.Count(w.labels["$lease"]) < maxHoldings {
		if err := w.bounded("a Take queue=q0 limit=1000 leaseId=$lease").Err; err != nil {
			t.Fatal(err)
		}
	}
	if err := w.bounded("a OpenLease takeover=$lease inherit=true").Err; err != nil {
		t.Fatal(err)
	}
	if woken := len(w.changed); woken > 10*maxHoldings {
		t.Errorf("the takeover woke %d topics", woken)
	}
}

func TestSystemATakeOfManyQueuesThatHaveAllBookedKeepsToTheBudget(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	var throttles, last string
	for i := range maxQueueThrottles {
		w.must(fmt.Sprintf("operator SetThrottle name=t%d concurrency=1000 rate=1000 per=1m", i))
		throttles += fmt.Sprintf("t%d ", i)
	}
	for i := range maxSharingQueues {
		w.must(fmt.Sprintf("operator SetQueue queue=q%d throttles=[%s]", i, throttles))
		if i >= maxSharingQueues-maxServed {
			last += fmt.Sprintf("q%d ", i)
		}
	}
	w.must("a Send to=queue:q0 cost=1000")
	w.must("a Take queue=q0 ttl=1h")
	w.must("a Send to=" + queueList(maxSharingQueues))
	for i := range maxSharingQueues {
		w.must(fmt.Sprintf("a Take queue=q%d", i))
	}
	take := func() int {
		result := w.bounded("a Take limit=1000 queues=[" + last + "]")
		if result.Err != nil {
			t.Fatal(result.Err)
		}
		return len(answerOf("Take", result).(*api.TakeResponse).Deliveries)
	}
	if taken := take(); taken != 0 || len(w.m.booked) != maxSharingQueues {
		t.Fatalf("took %d tasks from a full window, and %d have booked", taken, len(w.m.booked))
	}
	w.advance(time.Minute)
	if taken := take(); taken != maxServed {
		t.Errorf("took %d tasks once there was room", taken)
	}
}

func TestSystemLargeSchedulesDoNotHoldUpACancellation(t *testing.T) {
	const schedules = 3
	w, _ := wideTree(t)
	for i := range schedules {
		w.must(fmt.Sprintf("operator SetSchedule name=s%d cron=@daily send={to=%s}", i, queueList(defaultRecipients)))
	}
	for _, s := range w.m.Unplanned(schedules) {
		w.must(fmt.Sprintf("node:n1 PlanSchedule plan=%d nextMs=%d", s.Plan, s.After.Add(time.Second).UnixMilli()))
	}
	w.must("a Cancel deliveryId=$root")
	w.advance(time.Second)
	if !w.m.inState[stateCancelled].Has(name{defaultSwarm, "queue:q"}) {
		t.Error("no child was cancelled")
	}
	w.drain()
	for _, s := range w.m.schedules.All {
		if s.Sent != 1 {
			t.Errorf("%s has sent %d: %s", s.Name, s.Sent, s.Problem)
		}
	}
}
