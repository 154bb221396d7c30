package cluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// shelve stores entries 1 to 5 in term 1, and then a snapshot.
func shelve(t *testing.T, s *storage, on raft.SnapshotStore, index, term uint64) (id string) {
	for i := uint64(1); i <= 5; i++ {
		if err := s.cached.StoreLog(&raft.Log{Index: i, Term: 1}); err != nil {
			t.Fatal(err)
		}
	}
	sink, err := on.Create(1, index, term, raft.Configuration{}, 1, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := sink.Write([]byte("state")); errors.Join(err, sink.Close()) != nil {
		t.Fatal("the snapshot was not stored")
	}
	return sink.ID()
}

func TestASnapshotDropsTheEntriesThatDoNotLeadToIt(t *testing.T) {
	for name, test := range map[string]struct{ index, term, dropped uint64 }{
		"the log has its last entry": {4, 1, 0},
		"that entry is another's":    {4, 2, 4},
		"the log ends before it":     {9, 2, 5},
	} {
		for _, crash := range []bool{false, true} {
			s, _ := newStorage(t)
			if !crash {
				shelve(t, s, s.snapshots, test.index, test.term)
			} else {
				shelve(t, s, s.snapshots.SnapshotStore, test.index, test.term)
				if err := s.facts.set(factSnapshots, describe(s.snapshots.latest())); err != nil {
					t.Fatal(err)
				}
				if err := s.openShelf(hclog.NewNullLogger()); err != nil {
					t.Fatal(err)
				}
			}
			for i := uint64(1); i <= 5; i++ {
				if kept := s.cached.GetLog(i, &raft.Log{}) == nil; kept != (i > test.dropped) {
					t.Errorf("%s, crash %v: entry %d: kept is %v", name, crash, i, kept)
				}
			}
		}
	}
}

func TestALostSnapshotIsNoticedThoughTheLogIsEmpty(t *testing.T) {
	s, _ := newStorage(t)
	shelve(t, s, s.snapshots, 9, 2)
	if err := os.RemoveAll(filepath.Join(s.dir, "snapshots")); err != nil {
		t.Fatal(err)
	}
	if err := s.openShelf(hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Fatalf("got %v", err)
	}
}

func TestADamagedSnapshotStopsARunningNodeAndAReplacedOneDoesNot(t *testing.T) {
	s, ctx := newStorage(t)
	old, latest := shelve(t, s, s.snapshots, 3, 1), shelve(t, s, s.snapshots, 4, 1)
	if _, _, err := s.snapshots.Open(old); err == nil || ctx.Err() != nil {
		t.Fatalf("the replaced one gave %v, and the node %v", err, context.Cause(ctx))
	}
	if err := os.WriteFile(filepath.Join(s.dir, "snapshots", latest, "state.bin"), []byte("stale"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, _, err := s.snapshots.Open(latest); err == nil || ctx.Err() == nil {
		t.Fatalf("the damaged one gave %v, and the node %v", err, context.Cause(ctx))
	}
}

func TestOnlyTheSnapshotsOwnLastEntryIsVouchedFor(t *testing.T) {
	s, _ := newStorage(t)
	shelve(t, s, s.snapshots, 9, 2)
	for previous, want := range map[[2]uint64]uint64{{9, 2}: 0, {9, 1}: 9, {8, 2}: 8, {10, 2}: 10} {
		req := &raft.AppendEntriesRequest{PrevLogEntry: previous[0], PrevLogTerm: previous[1]}
		if s.snapshots.vouch(req); req.PrevLogEntry != want {
			t.Errorf("after %v, Raft is to check entry %d", previous, req.PrevLogEntry)
		}
	}
}
