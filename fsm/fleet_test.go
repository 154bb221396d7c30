package fsm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// These are the stories of queues, jobs and claims that are too long to write out.

// sendMany makes count Sends as alice, a thousand to a commit.
func (w *world) sendMany(count int, fields func(i int) string) {
	w.t.Helper()
	w.repeat("alice Commit", count, 1000, func(i int) string { return "{send={" + fields(i) + "}}" })
}

// counts are those of alice's job j.
func (w *world) counts() *api.Counts {
	w.t.Helper()
	return w.must("alice GetJob job=j").(*api.GetJobResponse).Job.Counts
}

// drain ticks while anything is overdue.
func (w *world) drain() {
	w.t.Helper()
	for range 10_000 {
		if w.nextTimer() > 0 {
			return
		}
		w.advance(0)
	}
	w.t.Fatalf("the sweep does not end")
}

func wantCounts(t *testing.T, got, want *api.Counts) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// https://github.com/nats-io/nats-server/issues/7817
func TestWorkThatKillsItsWorkerEndsDead(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice", "bob")
	w.sendMany(200, func(i int) string { return fmt.Sprintf("to=queue:q job=j body=%d", i%10) })
	work := func(fatal string, takes int) {
		for range takes {
			if d := w.must("bob Take queue=q ttl=1s").(*api.TakeResponse).Deliveries[0]; d.Body == fatal {
				w.advance(time.Second)
			} else {
				w.must(fmt.Sprintf("bob Finish deliveryId=%d fence=%d outcome=completed", d.Id, d.Fence))
			}
		}
	}
	work("0", 180+20*defaultAttempts)
	wantCounts(t, w.counts(), &api.Counts{Completed: 180, Dead: 20, Total: 200})

	w.advance(year)
	w.renewTwin()
	wantCounts(t, w.counts(), &api.Counts{Completed: 180, Dead: 20, Total: 200})
	for _, d := range w.must("alice ListDeliveries queue=q state=dead").(*api.ListDeliveriesResponse).Deliveries {
		got := w.must(fmt.Sprintf("alice GetMessage messageId=%d", d.MessageId)).(*api.GetMessageResponse)
		if got.Message.Body != "0" || len(got.Deliveries[0].History) != defaultAttempts {
			t.Fatalf("got %v, want its body and history", got)
		}
		w.must(fmt.Sprintf("alice Requeue deliveryId=%d", d.Id))
	}
	work("", 20)
	wantCounts(t, w.counts(), &api.Counts{Completed: 200, Total: 200})
	w.checkTwin()
}

func TestVerdictsPropagateOverSeveralEntries(t *testing.T) {
	const size = 3 * sweepBudget
	fan := func(int) int { return 0 }
	chain := func(i int) int { return i }
	for name, test := range map[string]struct {
		prerequisite func(i int) int
		outcome      string
		want         *api.Counts
	}{
		"fan freed":       {fan, "completed", &api.Counts{Completed: 1, Ready: size}},
		"fan cancelled":   {fan, "failed", &api.Counts{Failed: 1, Cancelled: size}},
		"chain freed":     {chain, "completed", &api.Counts{Completed: 1, Ready: 1, Blocked: size - 1}},
		"chain cancelled": {chain, "failed", &api.Counts{Failed: 1, Cancelled: size}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.addAgents("", "alice")
			w.must("alice Send to=queue:q job=j step=0")
			w.sendMany(size, func(i int) string {
				return fmt.Sprintf("to=queue:q job=j step=%d afterSteps=%d", i+1, test.prerequisite(i))
			})
			w.must("alice Take queue=q -> $d=id $f=fence")
			w.must("alice Finish deliveryId=$d fence=$f outcome=" + test.outcome)
			if blocked := w.counts().Blocked; blocked == size || blocked < size-sweepBudget {
				t.Fatalf("one entry left %d of %d blocked", blocked, size)
			}
			w.renewTwin()
			w.drain()
			test.want.Total = size + 1
			wantCounts(t, w.counts(), test.want)
			if left := w.m.edges.Len(); uint64(left) != test.want.Blocked {
				t.Errorf("%d edges are left", left)
			}
			w.checkTwin()
		})
	}
}

func TestStepsOfACommitShareOneBudget(t *testing.T) {
	const size, repeats = 3 * sweepBudget, 3
	w := newWorld(t)
	w.addAgents("", "alice")
	w.sendMany(repeats, func(i int) string { return fmt.Sprintf("to=queue:q job=j step=%d", i) })
	w.sendMany(size, func(int) string { return "to=queue:q job=j afterSteps=0" })
	steps := ""
	for _, d := range w.must("alice Take queue=q limit=10").(*api.TakeResponse).Deliveries {
		steps += fmt.Sprintf("{finish={deliveryId=%d fence=%d outcome=completed}}", d.Id, d.Fence)
	}
	w.must("alice Commit steps=[" + steps + "]")
	// Each dependant costs a step for its edge and one for its delivery.
	if ready := w.counts().Ready; ready != sweepBudget/2 {
		t.Errorf("one commit freed %d", ready)
	}
}

func TestJobThatSettlesBehindAnothersVerdictWakesItsWaiter(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice")
	w.must("alice Send to=queue:q job=j step=dies maxAttempts=1")
	w.must("alice Send to=queue:q job=j afterSteps=dies")
	w.must("alice Take queue=q ttl=1s")
	w.advance(time.Second)
	w.must("alice Send to=queue:q -> $m=messageId")
	w.sendMany(sweepBudget, func(int) string { return "to=queue:q after=$m" })
	w.must("alice Cancel messageId=$m")

	for _, call := range []string{"GetJob", "ListResults afterRevision=$now"} {
		topics := w.try("alice " + call + " job=j wait=1s").WaitOn
		if topics == nil {
			t.Fatalf("%s did not wait while verdicts were propagating", call)
		}
		trial := *w
		trial.m, trial.changed = restored(t, w.m), nil
		trial.drain()
		woken := slices.ContainsFunc(topics, func(topic Topic) bool { return slices.Contains(trial.changed, topic) })
		if settled := trial.try("alice "+call+" job=j wait=1s").WaitOn == nil; !settled || !woken {
			t.Errorf("%s: settled is %v, and woken %v", call, settled, woken)
		}
	}
}

func TestTimesHoldBeforeTheyAreSwept(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice", "bob")
	w.sendMany(5*sweepBudget, func(int) string { return "to=queue:q job=j expiresIn=1s" })
	w.must("alice Send to=queue:q body=fresh")
	w.must("alice Send to=bob work=true attemptTimeout=2s")
	w.must("bob Take -> $d=id $f=fence")
	w.advance(2 * time.Second)

	if err := w.try("bob Finish deliveryId=$d fence=$f outcome=completed").Err; len(err.GetConflicts()) != 1 {
		t.Errorf("an attempt past its timeout got %v, want its result kept as a conflict", err)
	}
	w.changed = nil
	result := w.try("bob Take queue=q wait=1s")
	if result.WaitOn == nil || !slices.Contains(w.changed, result.WaitOn[0]) {
		t.Fatalf("behind expired work, Take got %v, want a wait that is woken at once", result)
	}
	if got := w.must("bob Take queue=q").(*api.TakeResponse).Deliveries; len(got) != 1 || got[0].Body != "fresh" {
		t.Errorf("took %v, want only the task that has not expired", got)
	}
}

func TestRefusalsAndPageTokensNameNothingHidden(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice", "bob")
	w.addAgents("grants={action=review pattern=agent:bob}", "eve")
	w.sendMany(maxScan+1, func(i int) string { return fmt.Sprintf("to=queue:secret-%d job=secret-%d", i, i) })
	w.must("bob Send to=bob job=shown")
	w.must("alice Send to=queue:secret -> $d=id")
	for _, l := range []line{w.parse("eve Take deliveryId=$d"), w.parse("eve ListQueues"), w.parse("eve ListJobs")} {
		if answer := answerOf(l.operation, w.run(l)); strings.Contains(string(encode(answer)), "secret") {
			t.Errorf("%s gave %v", l.operation, answer)
		}
	}
	token := w.must("eve ListJobs").(*api.ListJobsResponse).NextPageToken
	if jobs := w.must("eve ListJobs pageToken=" + token).(*api.ListJobsResponse).Jobs; len(jobs) != 1 || jobs[0].Name != "shown" {
		t.Errorf("the page after the hidden jobs has %v", jobs)
	}
}

func TestCostlyPatternsAreRefused(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice")
	pattern := "path:" + strings.Repeat("*a", 500)
	// These differ only in the middle, where no index can tell them apart.
	w.must("alice Claim resources=[" + strings.Repeat("{resource="+pattern+"b/*.go}", 80) + "]")
	if err := w.try("alice Claim resources={resource=" + pattern + "c/*.go}").Err; err.GetReason() != api.ReasonTooLarge {
		t.Errorf("got %v, want TOO_LARGE", err)
	}
}

func TestOnlyTheLatestLossesAreKept(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "alice", "bob")
	w.sendMany(2*maxLosses, func(int) string { return "to=queue:q" })
	taken := w.must("bob Take queue=q limit=100 ttl=1s").(*api.TakeResponse).Deliveries
	w.advance(time.Second)
	if lost := w.try("bob GetCaller").Lost; len(lost) != maxLosses || lost[0].Fence != taken[maxLosses].Fence {
		t.Errorf("got %v, want the last %d", lost, maxLosses)
	}
}

func TestAClientWithManyCallsIsForgottenInSteps(t *testing.T) {
	const calls = 20_000
	w := newWorld(t)
	w.addAgents("", "alice")
	for i := range calls {
		w.must(fmt.Sprintf("alice Put key=%d parent=0 call={client=c sequence=%d}", i, i+1))
	}
	w.advance(time.Hour)
	if w.m.calls.Len() == 0 || w.m.calls.Len() == calls {
		t.Fatalf("one entry left %d calls", w.m.calls.Len())
	}
	if err := w.try("alice Put key=0 parent=0 call={client=c sequence=1}").Err; err.GetReason() != api.ReasonCallForgotten {
		t.Errorf("got %v", err)
	}
	w.drain()
	if w.m.calls.Len() != 0 {
		t.Errorf("%d calls are left", w.m.calls.Len())
	}
}
