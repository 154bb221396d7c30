package fsm

import (
	"bytes"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
)

const (
	// largeCount is more deliveries than any budget could change.
	largeCount = 40_000
	// maxRequestCost allows for the last step past the soft limit. In these tests, no step costs more than that limit.
	maxRequestCost = largeBudget + 2*commandSoftLimit
	maxTimerCost   = (sweepCostFactor + 2) * (commandSoftLimit + costPerCommand)
)

// repeat makes count steps as a caller, so many to a commit.
func (w *world) repeat(caller string, count, each int, step func(i int) string) {
	w.t.Helper()
	for start := 0; start < count; start += each {
		var steps strings.Builder
		for i := start; i < min(count, start+each); i++ {
			steps.WriteString(step(i))
		}
		w.must(caller + " steps=[" + steps.String() + "]")
	}
}

func always(step string) func(int) string {
	return func(int) string { return step }
}

// large is a state in which everything that the recipes name is large.
var large = sync.OnceValues(func() ([]byte, labels) {
	w := newWorld(panicking{})
	w.addCallers()
	for i := range 2000 {
		w.addAgents("groups=team", fmt.Sprint("member-", i))
	}
	for range 5 {
		w.must("c Send to=group:team -> $other=messageId")
	}
	// A job with a finished part, a wide fan and a backlog; a deep inbox; and a swarm as large.
	w.repeat("a Commit", largeCount, 1000, always("{send={to=queue:q job=j maxAttempts=1}}"))
	for range 5 {
		w.must("b Take queue=q limit=1000 ttl=1s")
		w.advance(time.Second)
		w.drain()
	}
	w.must("a Send to=queue:r job=k step=s -> $message=messageId $delivery=id")
	w.repeat("a Commit", largeCount/2, 1000, always("{send={to=b work=true job=k afterSteps=s}}"))
	w.repeat("a Commit", largeCount/2, 1000, always("{send={to=b expiresIn=5m}}"))
	w.repeat("red/a Commit", largeCount/2, 1000, always("{send={to=a}}"))
	// One lease that holds all that it may, and many that hold one thing each.
	w.must("a OpenLease ttl=1m -> $lease=id")
	w.repeat("a Commit leaseId=$lease", 1000, 1000, func(i int) string {
		// No index can tell the paths apart.
		if i < 100 {
			return fmt.Sprintf("{claim={resources={resource=path:x/*/%d/*.c}}}", i)
		}
		return fmt.Sprintf("{claim={resources={resource=name:%d}}}", i)
	})
	for range 9 {
		w.must("a Take queue=q limit=1000 leaseId=$lease -> $work=id $fence=fence")
	}
	w.repeat("c Commit", 5000, 1000, always("{take={queue=q}}"))
	w.repeat("c Commit", 5000, 1000, func(i int) string { return fmt.Sprintf("{claim={resources={resource=path:**/file%d.go}}}", i) })
	w.repeat("a Commit", 12_000, 1000, func(i int) string { return fmt.Sprintf("{put={key=k%d parent=0}}", i) })
	w.must("a UploadAttachment data=x last=true")
	w.must("a Send to=group:team attachments={name=f digest=%x} -> $carrier=messageId")
	w.must("a Send to=queue:a2a headers={a2a-message-id=m} -> $task=messageId")
	w.must("a UploadAttachment data=x -> $upload=uploadId")
	w.must("a Get key=k1 -> $k1=revision")
	w.try("b Put key=k1 parent=0 -> $conflict=id")
	for _, label := range []string{"$claim", "$anyClaim"} {
		w.labels[label] = w.m.claims.First().Fence
	}
	w.labels["$k2"], w.labels["$ticket"], w.labels["$request"], w.labels["$enrolment"] = 0, 1, w.m.requests.First().Id, 1
	w.labels["$plan"], w.labels["$soon"], w.labels["$membership"] = 1, 0, w.m.root.Membership
	return saved(w.t, w.m.Snapshot()), w.labels
})

// panicking stands in for a testing.T in a fixture that several tests share.
type panicking struct{}

func (panicking) Helper() {}

func (panicking) Cleanup(func()) {}

func (panicking) Fatalf(format string, args ...any) {
	panic(fmt.Sprintf(format, args...))
}

func largeWorld(t testing.TB) *world {
	data, labels := large()
	restored, err := RestoreTrusted(bytes.NewReader(data), nil)
	if err != nil {
		t.Fatal(err)
	}
	m := restored.(*machine)
	return &world{
		t: t, m: m, index: m.root.Index, epoch: m.root.Epoch, labels: maps.Clone(labels),
		clock: time.Duration(m.root.ClockNs), wall: time.UnixMilli(m.root.WallMs),
	}
}

// bounded makes a call, and fails if it or its entry's timers pass a budget. It also counts what they
// allocate, which shows work that has got past the meter.
func (w *world) bounded(text string) Result {
	w.t.Helper()
	l := w.parse(text)
	var result Result
	w.checkCost(text, func() (request, all int) {
		r, err := l.prepare()
		switch {
		case err != nil:
			result.Err = err
		case r.Command == nil:
			result = w.m.Read(r, w.now(), true)
			return result.Cost, result.Cost
		default:
			applied := w.apply(w.epoch, w.newBatch(r.Command), r)
			result = applied.Results[0]
			return result.Cost, applied.Cost
		}
		return 0, 0
	})
	return result
}

func (w *world) checkCost(what string, run func() (request, all int)) {
	w.t.Helper()
	var before, after runtime.MemStats
	w.changed = nil
	runtime.ReadMemStats(&before)
	request, all := run()
	runtime.ReadMemStats(&after)
	if request > maxRequestCost || all-request > maxTimerCost {
		w.t.Fatalf("%.100s cost %d, and its timers %d", what, request, all-request)
	}
	const unitsPerAllocation, spare = 8, 5000
	if allocations := int(after.Mallocs - before.Mallocs); allocations > all/unitsPerAllocation+spare {
		w.t.Fatalf("%.100s made %d allocations, and the meter saw only %d", what, allocations, all)
	}
}

func TestCostlyGrantsAreMetered(t *testing.T) {
	w := newWorld(t)
	var grants strings.Builder
	for i := range maxGrants {
		fmt.Fprintf(&grants, "{action=read pattern=key:*%s%d}", strings.Repeat("a", 500), i)
	}
	w.addAgents("grants=["+grants.String()+"]", "reader")
	w.repeat("operator Commit", 100, 100, func(i int) string {
		return fmt.Sprintf("{put={key=%d%s parent=0}}", i, strings.Repeat("a", 1000))
	})
	if err := w.bounded("reader ListKeys").Err; err.GetReason() != api.ReasonTooLarge {
		t.Errorf("got %v", err)
	}
}

func TestAReleaseWakesOneOfAThousandWaiters(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "holder", "a")
	w.must("holder Claim resources={resource=path:**/file.go} -> $f=fence")
	var waits [][]Topic
	for i := range 1000 {
		result := w.bounded(fmt.Sprintf("a Claim resources={resource=path:**/file.go} reason=%d wait=1m", i))
		waits = append(waits, result.WaitOn)
		if result.Cost > 5000 {
			t.Fatalf("waiter %d cost %d", i, result.Cost)
		}
	}
	w.bounded("holder Release fence=$f")
	for i, topics := range waits {
		if woken := slices.ContainsFunc(topics, func(topic Topic) bool { return slices.Contains(w.changed, topic) }); woken != (i == 0) {
			t.Fatalf("waiter %d: woken is %v", i, woken)
		}
	}
}

func TestEachMemberOfOverlappingGroupsIsMetered(t *testing.T) {
	const members, groups = 100, 50
	var addresses strings.Builder
	for i := range groups {
		fmt.Fprintf(&addresses, "group:g%d ", i)
	}
	w := newWorld(t)
	for i := range members {
		w.addAgents("groups=["+addresses.String()+"]", fmt.Sprint("member-", i))
	}
	if got := w.bounded("operator Send to=[" + addresses.String() + "]"); got.Err != nil || got.Cost < members*groups*table.ReadCost {
		t.Errorf("got %v at a cost of %d", got.Err, got.Cost)
	}
}

func TestTheBytesOfAnOutcomeAreMetered(t *testing.T) {
	w, agent := newWorld(t), strings.Repeat("n", 1000)
	w.addAgents("", agent)
	w.must(agent + " Send to=" + agent + " -> $d=id")
	got := w.bounded(agent + " Mark state=read deliveryIds=[" + strings.Repeat("$d ", 1000) + "]")
	if got.Err != nil || got.Cost < got.Reply.Size()/table.BytesPerUnit {
		t.Errorf("got %v, and %d bytes at a cost of %d", got.Err, got.Reply.Size(), got.Cost)
	}
}

func TestAnAgentWithManyGrantsCanListItsQueuesAmongThousands(t *testing.T) {
	var grants strings.Builder
	for i := range 50 {
		fmt.Fprintf(&grants, "{action=read pattern=queue:project-%d-*}", i)
	}
	w := newWorld(t)
	w.addAgents("grants=["+grants.String()+"]", "a")
	w.repeat("operator Commit", 5000, 1000, func(i int) string { return fmt.Sprintf("{send={to=queue:project-%d}}", i) })
	w.must("operator Send to=queue:project-9-build")
	if queues := w.must("a ListQueues").(*api.ListQueuesResponse).Queues; len(queues) != 1 {
		t.Errorf("got %v", queues)
	}
}

// BenchmarkUnit shows how long one unit of the meter takes in different kinds of work.
func BenchmarkUnit(b *testing.B) {
	for _, text := range []string{
		"c Send to=group:team", "a Cancel job=j", "operator RevokeAgent name=b", "a OpenLease takeover=$lease inherit=true",
		"a RenewLease leaseId=$lease", "a ListDeliveries queue=q state=read", "a ListEvents afterRevision=$fence keyPrefix=none",
		"b Claim resources={resource=path:**/*.md shared=true} resources={resource=path:x/*/none/*}", "a Requeue job=j",
		"a ListKeys limit=1000", "operator RemoveSwarm name=default confirm=default", "a ListAgents limit=1000",
	} {
		b.Run(strings.Fields(text)[1], func(b *testing.B) {
			cost := 0
			for range b.N {
				b.StopTimer()
				w := largeWorld(b)
				l := w.parse(text)
				runtime.GC()
				b.StartTimer()
				cost += w.send(l.attempt).Cost
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(cost), "ns/unit")
			b.ReportMetric(float64(cost/b.N), "units/op")
		})
	}
}
