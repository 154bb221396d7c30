package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

func entryOf(t *testing.T, index uint64, batch *store.Batch) *raft.Log {
	data, err := proto.Marshal(batch)
	if err != nil {
		t.Error(err)
	}
	return &raft.Log{Index: index, Term: 1, Data: data}
}

func foundedReplica(t *testing.T) (*replica, context.Context) {
	ctx, fail := context.WithCancelCause(t.Context())
	r := newReplica(0, fail)
	r.Apply(entryOf(t, 1, fsm.Genesis("cluster", "", []byte("operator"), &store.Node{Id: "id", Name: "n1"})))
	return r, ctx
}

func TestAnEntryOfAnUnknownFormatStopsTheNode(t *testing.T) {
	r, ctx := foundedReplica(t)
	returned := make(chan bool)
	go func() {
		defer close(returned)
		r.Apply(entryOf(t, 2, &store.Batch{Format: store.Format + 1, Epoch: 1}))
		returned <- true
	}()
	if <-returned {
		t.Fatal("Raft would go on to the next entry")
	}
	if cause := context.Cause(ctx); cause == nil || !strings.Contains(cause.Error(), "upgrade ruche") {
		t.Fatalf("the node gave %v", cause)
	}
}

// sink calls back on each write, and fails to close.
type sink struct {
	raft.SnapshotSink
	writing func()
}

var errSink = errors.New("the disk is full")

func (s sink) Write(p []byte) (int, error) {
	s.writing()
	return len(p), nil
}

func (sink) Close() error {
	return errSink
}

func TestPersistLetsWritesGoOnAndReportsAFailedClose(t *testing.T) {
	r, _ := foundedReplica(t)
	view, _ := r.Snapshot()
	applied := uint64(0)
	err := view.Persist(sink{writing: func() {
		applied++
		r.Apply(entryOf(t, 1+applied, &store.Batch{Format: store.Format, Epoch: 1}))
	}})
	if applied == 0 || !errors.Is(err, errSink) {
		t.Fatalf("%d entries applied meanwhile, and Persist gave %v", applied, err)
	}
}

func TestASnapshotIsDueWhenTheLogOutweighsTheLast(t *testing.T) {
	const minBytes, entry = 1 << 20, 7 << 10
	g := logGrowth{minBytes: minBytes, due: make(chan struct{}, 1)}
	for _, snapshotSize := range []int64{0, 4 * minBytes} {
		g.setSnapshotSize(snapshotSize)
		entries := int64(0)
		for ; len(g.due) == 0; entries++ {
			g.add(entry, 0)
		}
		<-g.due
		trailing, due := g.restart()
		if want := max(minBytes, snapshotSize) / (entry + raftstore.EntryOverhead); entries != want || !due || trailing != 64 {
			t.Errorf("due after %d entries, not %d, keeping %d", entries, want, trailing)
		}
	}
}

func TestClosingGivesUpOnAHungDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := awaitClosed(nil, errClosed); err == nil || !strings.Contains(err.Error(), "has not stopped") {
			t.Fatalf("got %v", err)
		}
	})
}

// stuckFuture answers only when its test has ended.
type stuckFuture struct {
	t *testing.T
}

func (f stuckFuture) Error() error {
	<-f.t.Context().Done()
	return nil
}

func TestAFutureThatNeverAnswersDoesNotBlockAStoppedNode(t *testing.T) {
	ctx, stop := context.WithCancelCause(t.Context())
	stop(errClosed)
	if err := await(ctx, stuckFuture{t}); !errors.Is(err, errClosed) {
		t.Errorf("got %v", err)
	}
}
