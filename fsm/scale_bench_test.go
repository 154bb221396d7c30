//go:build unix

package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// BenchmarkScale shows what take, finish and claim (with its release) cost as
// the queue and the claims grow a hundredfold. The aim is at most twice.
// cpu-ns/op includes the garbage collector's other threads. A run must be long
// enough for it to collect the large heap several times:
//
//	go test ./fsm -run '^$' -bench Scale -benchtime 500000x
func BenchmarkScale(b *testing.B) {
	for _, tasks := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprintf("tasks=%d,claims=%d", tasks, tasks/100), func(b *testing.B) {
			f := newFleet(b, tasks, tasks/100)
			b.Run("take", func(b *testing.B) { f.measure(b, f.work, "Take") })
			b.Run("finish", func(b *testing.B) { f.measure(b, f.work, "Finish") })
			b.Run("claim", func(b *testing.B) { f.measure(b, f.claimAndRelease, "Claim", "Release") })
		})
	}
}

// fleet keeps its numbers of queued tasks and held claims steady.
type fleet struct {
	*bench
	random       *rand.Rand
	claims, sent int
	// timed lists the operations that count, and cpu is what they have used.
	timed []string
	cpu   time.Duration
}

func newFleet(b *testing.B, tasks, claims int) *fleet {
	f := &fleet{bench: newBench(b), random: rand.New(rand.NewPCG(1, 1)), claims: claims}
	f.around = f.time
	f.must("operator SetLimits limits={retention=1s stateBytes=100000000000}")
	f.must("a OpenLease ttl=24h -> $l=id")
	for f.sent < tasks {
		f.send(min(1000, tasks-f.sent))
	}
	// Held claims take the even places, and new ones the odd places between them.
	f.batch("Claim", claims, func(i int, meta *api.Meta) request {
		return &api.ClaimRequest{Meta: meta, Resources: resourceAt(2 * i), Ttl: showDuration(int64(day))}
	})
	return f
}

// resourceAt spreads folders, files, patterns and names over a tree with 20 entries to a folder.
func resourceAt(position int) []*api.Resource {
	folder := fmt.Sprintf("path:services/s%d/internal/p%d", position/400, position/20%20)
	return []*api.Resource{{Resource: []string{
		fmt.Sprintf("%s/module%d/**", folder, position),
		fmt.Sprintf("%s/file%d.go", folder, position),
		fmt.Sprintf("%s/handler%d_*.go", folder, position),
		fmt.Sprintf("%s/*.v%d.sql", folder, position),
		fmt.Sprintf("name:deploy/service-%d", position),
	}[position%5]}}
}

func (f *fleet) measure(b *testing.B, round func(count int), timed ...string) {
	f.b, f.t, f.timed, f.cpu = b, b, timed, 0
	b.ReportAllocs()
	b.StopTimer()
	for left := b.N; left > 0; left -= batchSize {
		round(min(left, batchSize))
	}
	b.ReportMetric(float64(f.cpu)/float64(b.N), "cpu-ns/op")
}

func (f *fleet) time(operation string, apply func()) {
	if !slices.Contains(f.timed, operation) {
		apply()
		return
	}
	f.b.StartTimer()
	f.cpu -= f.cpuUsed()
	apply()
	f.cpu += f.cpuUsed()
	f.b.StopTimer()
}

func (f *fleet) cpuUsed() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		f.b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (f *fleet) send(count int) {
	f.batch("Send", count, func(_ int, meta *api.Meta) request {
		f.sent++
		return &api.SendRequest{
			Meta: meta, To: []string{"queue:q"}, Body: benchValue, Job: fmt.Sprint(f.sent / 5000),
		}
	})
}

func (f *fleet) work(count int) {
	taken := f.batch("Take", count, func(_ int, meta *api.Meta) request {
		meta.LeaseId = f.labels["$l"]
		return &api.TakeRequest{Meta: meta, Queue: "q"}
	})
	f.batch("Finish", count, func(i int, meta *api.Meta) request {
		d := mustDecode(taken[i].Reply.AppendTo(nil), &api.TakeResponse{}).Deliveries[0]
		return &api.FinishRequest{Meta: meta, DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
	})
	f.send(count)
	// Retention drops what has finished.
	f.advance(100 * time.Millisecond)
}

func (f *fleet) claimAndRelease(count int) {
	// A prime stride keeps the places of one batch apart.
	const stride = 7919
	first := f.random.IntN(f.claims)
	claimed := f.batch("Claim", count, func(i int, meta *api.Meta) request {
		meta.LeaseId = f.labels["$l"]
		return &api.ClaimRequest{Meta: meta, Resources: resourceAt((first+i*stride)%f.claims*2 + 1)}
	})
	f.batch("Release", count, func(i int, meta *api.Meta) request {
		return &api.ReleaseRequest{Meta: meta, Fence: mustDecode(claimed[i].Reply.AppendTo(nil), &api.ClaimResponse{}).Fence}
	})
}
