package raftstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// newStore returns a fresh log, and a context that ends if the log would stop its node.
func newStore(t *testing.T) (*Store, context.Context) {
	dir := t.TempDir()
	if err := Create(dir, "id"); err != nil {
		t.Fatal(err)
	}
	ctx, fail := context.WithCancelCause(t.Context())
	s, err := Open(dir, "id", hclog.NewNullLogger(), fail)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s, ctx
}

func reopen(t *testing.T, s *Store) *Store {
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	s, err := Open(s.dir, "id", hclog.NewNullLogger(), s.fail)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestTheStoresReturnTheErrorsThatRaftLooksFor(t *testing.T) {
	s, ctx := newStore(t)
	//nolint:errorlint // Raft compares with ==.
	if err := s.GetLog(7, &raft.Log{}); err != raft.ErrLogNotFound || ctx.Err() != nil {
		t.Errorf("GetLog: %v", err)
	}
	if _, err := s.Stable.GetUint64([]byte("CurrentTerm")); err == nil || err.Error() != "not found" {
		t.Errorf("GetUint64: %v", err)
	}
}

func TestTheChecksumCoversIndexTermTypeAndData(t *testing.T) {
	whole := raft.Log{Index: 1, Term: 2, Type: raft.LogCommand, Data: []byte("data")}
	for name, alter := range map[string]func(*raft.Log){
		"index": func(l *raft.Log) { l.Index++ },
		"term":  func(l *raft.Log) { l.Term++ },
		"type":  func(l *raft.Log) { l.Type = raft.LogNoop },
		"data":  func(l *raft.Log) { l.Data = []byte("date") },
	} {
		s, _ := newStore(t)
		altered := whole
		altered.Extensions = checksum(&whole)
		alter(&altered)
		record := altered
		record.Index *= keysPerEntry
		if err := s.bolt.StoreLog(&record); err != nil {
			t.Fatal(err)
		}
		if err := s.read(altered.Index, &raft.Log{}); err == nil || errors.Is(err, raft.ErrLogNotFound) {
			t.Errorf("an altered %s gave %v", name, err)
		}
	}
}

func TestDeleteRangeRemovesExactlyTheRange(t *testing.T) {
	s, _ := newStore(t)
	const count = 3*maxCompactStep + 10
	var entries []*raft.Log
	for i := uint64(1); i <= count; i++ {
		entries = append(entries, &raft.Log{Index: i, Term: 1, Data: make([]byte, i%3*paddedBytes)})
	}
	if err := errors.Join(s.StoreLogs(entries), s.DeleteRange(1, 2*maxCompactStep+5), s.DeleteRange(count-2, count)); err != nil {
		t.Fatal(err)
	}
	for i := uint64(1); i <= count; i++ {
		if kept, want := s.read(i, &raft.Log{}) == nil, i > 2*maxCompactStep+5 && i < count-2; kept != want {
			t.Fatalf("entry %d: kept is %v", i, kept)
		}
	}
	first, _ := s.FirstIndex()
	if last, _ := s.LastIndex(); first != 2*maxCompactStep+6 || last != count-3 {
		t.Errorf("the log runs from %d to %d", first, last)
	}
}

func TestALogUnderOtherKeysIsRefusedAndKept(t *testing.T) {
	s, _ := newStore(t)
	entry := &raft.Log{Index: 1200, Term: 1}
	entry.Extensions = checksum(entry)
	if err := errors.Join(s.bolt.StoreLog(entry), s.Close()); err != nil {
		t.Fatal(err)
	}
	_, opening := Open(s.dir, "id", hclog.NewNullLogger(), func(error) {})
	reading := ReadLog(s.dir, Position{Index: 1000}, nil)
	for _, err := range []error{opening, reading} {
		if err == nil || !strings.Contains(err.Error(), "fails its checksum") {
			t.Errorf("got %v", err)
		}
	}
}

func TestALargeEntryIsWrittenOnce(t *testing.T) {
	s, _ := newStore(t)
	const count, size = 20, 256 << 10
	for i := range uint64(count) {
		if err := s.StoreLog(&raft.Log{Index: i + 1, Data: make([]byte, size)}); err != nil {
			t.Fatal(err)
		}
	}
	stats := s.bolt.Stats()
	if written := stats.TxStats.GetPageAlloc(); written < count*size || written > count*size*3/2 {
		t.Errorf("%d bytes were written for %d", written, count*size)
	}
}

// https://github.com/hashicorp/raft/issues/614
func TestAFailedWriteStopsTheNode(t *testing.T) {
	s, ctx := newStore(t)
	_ = s.Close()
	if err := s.StoreLog(&raft.Log{Index: 1}); err == nil || !errors.Is(context.Cause(ctx), err) {
		t.Fatalf("the write gave %v, and the node %v", err, context.Cause(ctx))
	}
}

func TestAFailureToStoreTheTermStopsTheNodeWithoutAPanic(t *testing.T) {
	s, ctx := newStore(t)
	_ = s.Close()
	var storing sync.WaitGroup
	storing.Go(func() {
		t.Errorf("Raft would have got %v", guardedStableStore{StableStore: &s.Stable}.SetUint64([]byte("CurrentTerm"), 2))
	})
	storing.Wait()
	if ctx.Err() == nil {
		t.Error("the node goes on")
	}
}

// https://github.com/hashicorp/raft/issues/503
func TestAHungWriteStopsTheNodeAndABusyDiskDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, fail := context.WithCancelCause(t.Context())
		s := &Store{fail: fail, writeBegan: make(chan struct{}, 1)}
		go s.WatchWrites(ctx)
		writeFor := func(d time.Duration) {
			_ = s.write(func() error {
				time.Sleep(d)
				return nil
			})
		}
		for range 60 {
			writeFor(time.Second)
		}
		time.Sleep(time.Minute)
		if ctx.Err() != nil {
			t.Fatal(context.Cause(ctx))
		}
		writeFor(stallTick*stallTicks + time.Second)
		if cause := context.Cause(ctx); cause == nil || !strings.Contains(cause.Error(), "has hung") {
			t.Fatalf("the node gave %v", cause)
		}
	})
}

func TestRaftNeverGetsADamagedEntry(t *testing.T) {
	s, ctx := newStore(t)
	if err := s.bolt.StoreLog(&raft.Log{Index: keysPerEntry, Data: []byte("has no checksum")}); err != nil {
		t.Fatal(err)
	}
	var reading sync.WaitGroup
	reading.Go(func() { t.Errorf("Raft would have got %v", s.GetLog(1, &raft.Log{})) })
	reading.Wait()
	if cause := context.Cause(ctx); cause == nil || !strings.Contains(cause.Error(), "is damaged") {
		t.Errorf("the node gave %v", cause)
	}
}

func TestReplaySkipsWhatADeposedLeaderLeftAfterTheSnapshot(t *testing.T) {
	s, _ := newStore(t)
	var applied []uint64
	err := errors.Join(
		s.StoreLogs([]*raft.Log{{Index: 5, Term: 1}, {Index: 6, Term: 2, Type: raft.LogNoop}, {Index: 7, Term: 2}}),
		s.Replay(Position{Term: 2, Index: 4}, 7, func(entry *raft.Log) error {
			applied = append(applied, entry.Index)
			return nil
		}),
	)
	if err != nil || !slices.Equal(applied, []uint64{7}) {
		t.Errorf("entries %v were applied: %v", applied, err)
	}
}
