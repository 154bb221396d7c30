package fsm

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/archivedb"
	"github.com/ruchehq/ruche/internal/store"
)

// batchSize is about what a busy coordinator puts in one entry.
const batchSize = 64

// bench times Apply alone, on commands that carry a call as our clients' do.
type bench struct {
	*world
	b        *testing.B
	sequence uint64
	// around runs the timer around the batches that count.
	around func(operation string, apply func())
}

func newBench(b *testing.B) *bench {
	w := newWorld(b)
	w.addAgents("", "a")
	b.ReportAllocs()
	b.StopTimer()
	return &bench{world: w, b: b, around: func(_ string, apply func()) {
		b.StartTimer()
		apply()
		b.StopTimer()
	}}
}

func (x *bench) batch(operation string, count int, build func(i int, meta *api.Meta) request) []Result {
	settled, commands := x.sequence, make([]*store.Command, count)
	for i := range commands {
		x.sequence++
		meta := &api.Meta{Call: &api.Call{Client: "c", Sequence: x.sequence, Settled: settled}}
		r, err := Prepare(operation, credentialOf("a"), encode(build(i, meta)))
		if err != nil {
			x.b.Fatal(err)
		}
		commands[i] = r.Command
	}
	x.changed = x.changed[:0]
	var results []Result
	x.around(operation, func() { results = x.apply(x.epoch, x.newBatch(commands...)).Results })
	for _, result := range results {
		if result.Err != nil {
			x.b.Fatal(result.Err)
		}
	}
	return results
}

var benchValue = strings.Repeat("v", 256)

func BenchmarkPut(b *testing.B) {
	x := newBench(b)
	parents := make([]uint64, batchSize)
	for left := b.N; left > 0; left -= batchSize {
		for i, result := range x.batch("Put", min(left, batchSize), func(i int, meta *api.Meta) request {
			return &api.PutRequest{Meta: meta, Key: strconv.Itoa(i), Value: benchValue, Parent: &parents[i]}
		}) {
			parents[i] = mustDecode(result.Reply.AppendTo(nil), &api.PutResponse{}).Entry.Revision
		}
	}
}

// One operation here is a task's whole life: three commands.
func BenchmarkSendTakeFinish(b *testing.B) {
	x := newBench(b)
	x.must("a OpenLease -> $l=id")
	for left := b.N; left > 0; left -= batchSize {
		x.runTasks(min(left, batchSize), "", func(meta *api.Meta) *api.SendRequest {
			return &api.SendRequest{Meta: meta, To: []string{"a"}, Body: benchValue, Work: true}
		})
	}
}

// One operation here is a keyed task in a queue, with the archive on disk. The timer runs throughout, since Pebble
// works in the background. Use -cpu 1 to count that work.
func BenchmarkArchivedTask(b *testing.B) {
	x := newBench(b)
	db, err := archivedb.Open(archivedb.Options{Dir: b.TempDir()})
	if err != nil {
		b.Fatal(err)
	}
	defer db.Close()
	m, err := Restore(bytes.NewReader(saved(b, x.m.Snapshot())), db)
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	x.m = m.(*machine)
	x.must("a OpenLease -> $l=id")
	x.around = func(_ string, apply func()) { apply() }
	b.StartTimer()
	for left := b.N; left > 0; left -= batchSize {
		x.runTasks(min(left, batchSize), "q", func(meta *api.Meta) *api.SendRequest {
			meta.IdempotencyKey = strconv.FormatUint(meta.Call.Sequence*0x9e3779b97f4a7c15, 16)
			return &api.SendRequest{Meta: meta, To: []string{"queue:q"}, Body: benchValue}
		})
	}
}

func (x *bench) runTasks(count int, queue string, send func(*api.Meta) *api.SendRequest) {
	x.batch("Send", count, func(_ int, meta *api.Meta) request { return send(meta) })
	taken := x.batch("Take", count, func(_ int, meta *api.Meta) request {
		meta.LeaseId = x.labels["$l"]
		return &api.TakeRequest{Meta: meta, Queue: queue}
	})
	x.batch("Finish", count, func(i int, meta *api.Meta) request {
		d := mustDecode(taken[i].Reply.AppendTo(nil), &api.TakeResponse{}).Deliveries[0]
		return &api.FinishRequest{Meta: meta, DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
	})
}
