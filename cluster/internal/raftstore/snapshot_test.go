package raftstore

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

// storeSnapshot stores entries 1 to 5 in term 1, and then a snapshot.
func storeSnapshot(t *testing.T, s *Store, on raft.SnapshotStore, index, term uint64) (id string) {
	for i := uint64(1); i <= 5; i++ {
		if err := s.cache.StoreLog(&raft.Log{Index: i, Term: 1}); err != nil {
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
			s, _ := newStore(t)
			if !crash {
				storeSnapshot(t, s, s.Snapshots, test.index, test.term)
			} else {
				storeSnapshot(t, s, s.Snapshots.SnapshotStore, test.index, test.term)
				if err := s.Stable.set(keySnapshots, metaChecksum(s.Snapshots.readLatest())); err != nil {
					t.Fatal(err)
				}
				if err := s.openSnapshots(hclog.NewNullLogger()); err != nil {
					t.Fatal(err)
				}
			}
			for i := uint64(1); i <= 5; i++ {
				if kept := s.cache.GetLog(i, &raft.Log{}) == nil; kept != (i > test.dropped) {
					t.Errorf("%s, crash %v: entry %d: kept is %v", name, crash, i, kept)
				}
			}
		}
	}
}

func TestALostSnapshotIsNoticedThoughTheLogIsEmpty(t *testing.T) {
	s, _ := newStore(t)
	storeSnapshot(t, s, s.Snapshots, 9, 2)
	if err := os.RemoveAll(filepath.Join(s.dir, "snapshots")); err != nil {
		t.Fatal(err)
	}
	if err := s.openSnapshots(hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Fatalf("got %v", err)
	}
}

func TestADamagedSnapshotStopsARunningNodeAndAReplacedOneDoesNot(t *testing.T) {
	s, ctx := newStore(t)
	old, latest := storeSnapshot(t, s, s.Snapshots, 3, 1), storeSnapshot(t, s, s.Snapshots, 4, 1)
	if _, _, err := s.Snapshots.Open(old); err == nil || ctx.Err() != nil {
		t.Fatalf("the replaced one gave %v, and the node %v", err, context.Cause(ctx))
	}
	if err := os.WriteFile(filepath.Join(s.dir, "snapshots", latest, "state.bin"), []byte("stale"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, _, err := s.Snapshots.Open(latest); err == nil || ctx.Err() == nil {
		t.Fatalf("the damaged one gave %v, and the node %v", err, context.Cause(ctx))
	}
}
