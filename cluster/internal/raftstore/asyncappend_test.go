package raftstore

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
)

func TestAnEntryThatTheLeaderFailedToWriteNeverCounts(t *testing.T) {
	s, ctx := newStore(t)
	_ = s.Close()
	own := &raft.Log{Index: 2, Data: []byte("own")}
	s.ExpectOwn(own.Data)
	if err := s.StoreLog(own); err != nil {
		t.Fatal(err)
	}
	if err := s.AwaitSynced(2); err == nil || ctx.Err() == nil {
		t.Fatalf("the write gave %v, and the node goes on", err)
	}
	next := &raft.Log{Index: 3, Data: []byte("next")}
	s.ExpectOwn(next.Data)
	if err := s.StoreLog(next); !errors.Is(err, s.writeErr) || s.AwaitSynced(3) == nil || s.SyncedIndex(3) != 1 {
		t.Errorf("the next write gave %v, and entries up to %d count", err, s.SyncedIndex(3))
	}
}

func TestAFollowerIsNeverToldEarly(t *testing.T) {
	s, _ := newStore(t)
	s.ExpectOwn([]byte("same"))
	_ = s.Close()
	if err := s.StoreLog(&raft.Log{Index: 2, Data: []byte("same")}); err == nil {
		t.Error("an entry with the same bytes as this node's own was acknowledged before it was written")
	}
}
