//go:build unix

package fsm

import (
	"fmt"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// BenchmarkThrottledTake shows what a take costs as a queue's fairness keys and suspended tasks grow a hundredfold.
// Nine keys in ten are throttled. The aim is at most twice. As with BenchmarkScale, a run must be long:
//
//	go test ./fsm -run '^$' -bench ThrottledTake -benchtime 500000x
func BenchmarkThrottledTake(b *testing.B) {
	for _, keys := range []int{1000, 100_000} {
		b.Run(fmt.Sprintf("keys=%d,suspended=%d", keys, 10*keys), func(b *testing.B) {
			f := newTenants(b, keys, 10*keys)
			b.Run("take", func(b *testing.B) {
				f.measure(b, f.serve, "Take")
				f.checkSizes()
			})
		})
	}
}

// BenchmarkTakeThatFillsAThrottle is the worst case for counting throttled time: every Take fills a throttle, and so starts
// the stopwatch of each queue that shares it. With one queue, the aim is at most twice a plain Take.
func BenchmarkTakeThatFillsAThrottle(b *testing.B) {
	for _, queues := range []int{0, 1, maxSharingQueues} {
		b.Run(fmt.Sprint("queues=", queues), func(b *testing.B) {
			f := newFleet(b, 0, 0)
			f.must("operator SetThrottle name=one concurrency=1")
			if queues > 0 {
				f.must("operator SetQueue queue=q throttles=one")
			}
			for i := 1; i < queues; i++ {
				f.must(fmt.Sprintf("operator SetQueue queue=other-%d throttles=one", i))
			}
			f.measure(b, func(count int) {
				f.send(count)
				for range count {
					f.work(1)
				}
			}, "Take")
		})
	}
}

// wholeRate is each key's rate. Only a task of this cost uses it up.
const wholeRate = 1 << 40

// tenants is a fleet whose queue keeps its numbers of open keys, throttled keys and suspended tasks steady.
type tenants struct {
	*fleet
	open, throttled, suspended int
	// turn is the open key that gets the next task.
	turn int
}

func newTenants(b *testing.B, keys, suspended int) *tenants {
	f := &tenants{fleet: newFleet(b, 0, 0), open: keys / 10, throttled: keys - keys/10, suspended: suspended}
	awaited := f.must("a Send to=queue:elsewhere").(*api.SendResponse).MessageId
	inBatches(suspended, func(first, count int) {
		f.sendWithKeys(count, 1, func(i int) int { return (first + i) % keys })
		f.takeAndFinish(count, func(req *api.FinishRequest) {
			req.Outcome, req.WaitFor, req.WaitTimeout = api.Outcome_OUTCOME_SUSPENDED, []uint64{awaited}, showDuration(int64(day))
		})
	})

	f.must(fmt.Sprintf("operator SetThrottle name=tenant perKey=true concurrency=2 rate=%d per=24h", wholeRate))
	f.must("operator SetQueue queue=q throttles=tenant")
	// The throttled keys lie among the open ones, which are the multiples of ten.
	throttledKey := func(n int) int { return n/9*10 + n%9 + 1 }
	inBatches(f.throttled, func(first, count int) {
		f.sendWithKeys(count, wholeRate, func(i int) int { return throttledKey(first + i) })
		f.takeAndFinish(count, func(*api.FinishRequest) {})
	})
	inBatches(f.throttled, func(first, count int) {
		f.sendWithKeys(count, 1, func(i int) int { return throttledKey(first + i) })
		// These find nothing, and set the new tasks aside.
		f.take(count)
	})
	inBatches(2*f.open, func(_, count int) { f.refill(count) })
	f.checkSizes()
	return f
}

func inBatches(total int, do func(first, count int)) {
	for first := 0; first < total; first += batchSize {
		do(first, min(batchSize, total-first))
	}
}

// checkSizes makes sure that the state is what the benchmark's name says.
func (f *tenants) checkSizes() {
	counts, setAside := f.m.countsOf(defaultSwarm), f.m.throttled.Count(name{defaultSwarm, "tenant"})
	heads := f.m.laneHeads.Count(name{defaultSwarm, typeQueue + "q"})
	if int(counts.Suspended) != f.suspended || setAside != f.throttled || heads != f.open {
		f.b.Fatalf("%d tasks are suspended, %d keys are throttled and %d are open", counts.Suspended, setAside, heads)
	}
}

func (f *tenants) sendWithKeys(count int, cost uint64, keyOf func(i int) int) {
	f.batch("Send", count, func(i int, meta *api.Meta) request {
		f.sent++
		return &api.SendRequest{
			Meta: meta, To: []string{"queue:q"}, Body: benchValue, Job: fmt.Sprint(f.sent / 5000),
			FairnessKey: fmt.Sprint("tenant-", keyOf(i)), Cost: cost,
		}
	})
}

func (f *tenants) refill(count int) {
	f.sendWithKeys(count, 1, func(i int) int { return (f.turn + i) % f.open * 10 })
	f.turn += count
}

func (f *tenants) take(count int) []Result {
	return f.batch("Take", count, func(_ int, meta *api.Meta) request {
		meta.LeaseId = f.labels["$l"]
		return &api.TakeRequest{Meta: meta, Queue: "q"}
	})
}

func (f *tenants) takeAndFinish(count int, change func(*api.FinishRequest)) {
	taken := f.take(count)
	f.batch("Finish", count, func(i int, meta *api.Meta) request {
		d := mustDecode(taken[i].Reply.AppendTo(nil), &api.TakeResponse{}).Deliveries[0]
		req := &api.FinishRequest{Meta: meta, DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
		change(req)
		return req
	})
}

func (f *tenants) serve(count int) {
	f.takeAndFinish(count, func(*api.FinishRequest) {})
	f.refill(count)
	// Retention drops what has finished.
	f.advance(100 * time.Millisecond)
}
