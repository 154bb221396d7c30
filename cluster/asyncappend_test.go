package cluster

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/store"
)

// storeOwn returns once Raft has been told that an entry is stored. The write lasts until finish is called.
func storeOwn(t *testing.T, s *storage, entry *raft.Log) (finish func()) {
	release := make(chan struct{})
	finish = sync.OnceFunc(func() { close(release) })
	t.Cleanup(finish)
	s.appended = func(time.Duration) { <-release }
	s.own.Store(&entry.Data[0])
	if err := s.StoreLog(entry); err != nil {
		t.Fatal(err)
	}
	return finish
}

func TestNothingRestsOnALeadersEntryUntilItIsOnItsDisk(t *testing.T) {
	s, _ := newStorage(t)
	r, _ := foundedReplica(t)
	p := newPlainPeers(t)
	r.awaitWritten, p.writtenOf = s.awaitWritten, s.writtenOf
	entry := entryOf(t, 2, &store.Batch{Format: store.Format, Epoch: 1})
	finish := storeOwn(t, s, entry)

	done := make(chan string, 2)
	go func() {
		r.Apply(entry)
		done <- "the entry was applied"
	}()
	go func() {
		_ = s.facts.set("LastVoteTerm", number(2))
		done <- "a vote was stored"
	}()
	toldOf := func() uint64 {
		go func() {
			_ = p.AppendEntries("id", p.LocalAddr(), &raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 2, LeaderCommitIndex: 2}, &raft.AppendEntriesResponse{})
		}()
		rpc := <-p.NetworkTransport.Consumer()
		rpc.Respond(&raft.AppendEntriesResponse{}, nil)
		return rpc.Command.(*raft.AppendEntriesRequest).LeaderCommitIndex
	}
	// Each of these round trips gives the two above a turn.
	for range 50 {
		if committed := toldOf(); committed != 1 {
			t.Fatalf("a follower was told that entry %d has committed", committed)
		} else if len(done) > 0 {
			t.Fatal(<-done)
		}
	}
	finish()
	<-done
	<-done
	if committed := toldOf(); committed != 2 || r.machine.Index() != 2 {
		t.Errorf("once written, %d has committed and %d is applied", committed, r.machine.Index())
	}
}

func TestAnEntryThatTheLeaderFailedToWriteNeverCounts(t *testing.T) {
	s, ctx := newStorage(t)
	_ = s.Close()
	storeOwn(t, s, &raft.Log{Index: 2, Data: []byte("own")})()
	if err := s.awaitWritten(2); err == nil || ctx.Err() == nil {
		t.Fatalf("the write gave %v, and the node goes on", err)
	}
	next := &raft.Log{Index: 3, Data: []byte("next")}
	s.own.Store(&next.Data[0])
	if err := s.StoreLog(next); !errors.Is(err, s.broken) || s.awaitWritten(3) == nil || s.writtenOf(3) != 1 {
		t.Errorf("the next write gave %v, and entries up to %d count", err, s.writtenOf(3))
	}
}

func TestAFollowerIsNeverToldEarly(t *testing.T) {
	s, _ := newStorage(t)
	s.own.Store(&[]byte("same")[0])
	_ = s.Close()
	if err := s.StoreLog(&raft.Log{Index: 2, Data: []byte("same")}); err == nil {
		t.Error("an entry with the same bytes as this node's own was acknowledged before it was written")
	}
}
