package cluster

import (
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/internal/store"
)

type tcpStream struct {
	net.Listener
}

func (tcpStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

func newStoreAndTransport(t *testing.T) (*raftstore.Store, *raftnet.Transport) {
	dir, log := t.TempDir(), hclog.NewNullLogger()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, raftstore.Create(dir, "id")); err != nil {
		t.Fatal(err)
	}
	s, err := raftstore.Open(dir, "id", log, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	p := raftnet.New(t.Context(), raftnet.Config{
		OnHangUp: func() {}, Stream: tcpStream{listener}, Store: s, Logger: log,
		Locate: func(address raft.ServerAddress) raft.ServerAddress { return address },
	})
	t.Cleanup(func() { _ = errors.Join(p.Close(), s.Close()) })
	return s, p
}

// storeOwn returns once Raft has been told that an entry is stored. The write lasts until finish is called.
func storeOwn(t *testing.T, s *raftstore.Store, entry *raft.Log) (finish func()) {
	release := make(chan struct{})
	finish = sync.OnceFunc(func() { close(release) })
	t.Cleanup(finish)
	s.OnAppend = func(time.Duration) { <-release }
	s.ExpectOwn(entry.Data)
	if err := s.StoreLog(entry); err != nil {
		t.Fatal(err)
	}
	return finish
}

func TestNothingRestsOnALeadersEntryUntilItIsOnItsDisk(t *testing.T) {
	s, p := newStoreAndTransport(t)
	r, _ := foundedReplica(t)
	r.awaitSynced = s.AwaitSynced
	entry := entryOf(t, 2, &store.Batch{Format: store.Format, Epoch: 1})
	finish := storeOwn(t, s, entry)

	done := make(chan string, 2)
	go func() {
		r.Apply(entry)
		done <- "the entry was applied"
	}()
	go func() {
		_ = s.Stable.SetUint64([]byte("LastVoteTerm"), 2)
		done <- "a vote was stored"
	}()
	toldOf := func() uint64 {
		go func() {
			req := &raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 2, LeaderCommitIndex: 2}
			_ = p.AppendEntries("id", p.LocalAddr(), req, &raft.AppendEntriesResponse{})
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
	if committed := toldOf(); committed != 2 || r.state.Index() != 2 {
		t.Errorf("once written, %d has committed and %d is applied", committed, r.state.Index())
	}
}
