package raftnet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
)

var _ interface {
	raft.WithPreVote
	raft.WithClose
} = (*Transport)(nil)

// loopbackStream dials only itself; any other peer is down.
type loopbackStream struct {
	net.Listener
}

func (s loopbackStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	if string(address) != s.Addr().String() {
		return nil, net.ErrClosed
	}
	return net.DialTimeout("tcp", string(address), timeout)
}

func newListener(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func openStore(t *testing.T, dir string) *raftstore.Store {
	if err := raftstore.Create(dir, "id"); err != nil {
		t.Fatal(err)
	}
	s, err := raftstore.Open(dir, "id", hclog.NewNullLogger(), func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// newTransport returns the transport of the node "self", which may take part in every election.
func newTransport(t *testing.T, stream raft.StreamLayer, s *raftstore.Store) *Transport {
	p := New(t.Context(), Config{
		Self: "self", Stream: stream, Store: s, Logger: hclog.NewNullLogger(),
		Fail:           func(err error) { t.Error(err) },
		Locate:         func(address raft.ServerAddress) raft.ServerAddress { return address },
		NameOf:         func(id string) string { return id },
		OnHangUp:       func() {},
		IsHeldBack:     func() bool { return false },
		MayRequestVote: func(raft.ServerAddress) error { return nil },
		MayVote:        func(string, raftstore.Position) bool { return true },
	})
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// newLoopback returns a transport that sends its requests to itself.
func newLoopback(t *testing.T) *Transport {
	return newTransport(t, loopbackStream{newListener(t)}, openStore(t, t.TempDir()))
}

// newLeader returns a transport that can reach others.
func newLeader(t *testing.T) *Transport {
	return newTransport(t, openStream{newListener(t)}, openStore(t, t.TempDir()))
}

// https://github.com/hashicorp/raft/issues/695
func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	p := newLoopback(t)
	fastPath := make(chan raft.RPC, 1)
	p.SetHeartbeatHandler(func(rpc raft.RPC) { fastPath <- rpc })
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{Addr: []byte("leader")}, Term: 1}
	go func() { _ = p.AppendEntries("id", p.LocalAddr(), heartbeat, &raft.AppendEntriesResponse{}) }()
	select {
	case <-p.NetworkTransport.Consumer():
	case <-fastPath:
		t.Fatal("the heartbeat took the fast path")
	}
}

// https://github.com/hashicorp/raft/issues/612
func TestAppendsAreNotPipelined(t *testing.T) {
	p := newLoopback(t)
	if _, err := p.AppendEntriesPipeline("id", p.LocalAddr()); err == nil {
		t.Fatal("Raft got a pipeline")
	}
}

// failures counts what Raft reports, and so what it backs off for.
type failures struct {
	hclog.Logger
	heartbeats, appends atomic.Int64
}

func (f *failures) Error(message string, _ ...any) {
	switch message {
	case "failed to heartbeat to":
		f.heartbeats.Add(1)
	case "failed to appendEntries to":
		f.appends.Add(1)
	}
}

// bootstrap runs Raft as "self", in a new cluster with some others.
func bootstrap(t *testing.T, p *Transport, log hclog.Logger, timeout time.Duration, others ...raft.Server) *raft.Raft {
	config, stored := raft.DefaultConfig(), raft.NewInmemStore()
	config.LocalID, config.Logger = "self", log
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	r, err := raft.NewRaft(config, &raft.MockFSM{}, stored, stored, raft.NewInmemSnapshotStore(), p)
	if err != nil {
		t.Fatal(err)
	}
	p.raft.Store(r)
	t.Cleanup(func() { r.Shutdown() })
	servers := append([]raft.Server{{ID: "self", Address: p.LocalAddr()}}, others...)
	if err := r.BootstrapCluster(raft.Configuration{Servers: servers}).Error(); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestRaftDoesNotBackOffFromAPeerThatIsDown(t *testing.T) {
	p, seen := newLoopback(t), &failures{Logger: hclog.NewNullLogger()}
	bootstrap(t, p, seen, 50*time.Millisecond, raft.Server{ID: "down", Address: "down", Suffrage: raft.Nonvoter})
	for seen.heartbeats.Load() < 10 {
		time.Sleep(time.Millisecond)
	}
	if appends := seen.appends.Load(); appends > 0 {
		t.Fatalf("Raft saw %d failed appends", appends)
	}
}

func TestAnAppendIsCutByBytesAndCommitsNoFurtherThanItReaches(t *testing.T) {
	p := newLoopback(t)
	req := &raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 10, LeaderCommitIndex: 99}
	for range maxAppendEntries {
		req.Entries = append(req.Entries, &raft.Log{Data: make([]byte, maxAppendBytes/2)})
	}
	go func() { _ = p.AppendEntries("id", p.LocalAddr(), req, &raft.AppendEntriesResponse{}) }()
	got := (<-p.NetworkTransport.Consumer()).Command.(*raft.AppendEntriesRequest)
	if len(got.Entries) != 2 || len(req.Entries) != 2 || got.LeaderCommitIndex != 12 {
		t.Fatalf("%d entries came, committed to %d, and Raft counts %d", len(got.Entries), got.LeaderCommitIndex, len(req.Entries))
	}
	if kept := withinBytes(req.Entries, 1); len(kept) != 1 {
		t.Fatalf("an entry over the limit left %d", len(kept))
	}
}

func TestAppendsToAFollowerThatIsBehindAreExtended(t *testing.T) {
	leader, follower := newLeader(t), newLoopback(t)
	leader.config.CatchUpBytes = func() int64 { return 1 << 30 }
	config := raft.DefaultConfig()
	config.Logger, config.BatchApplyCh = hclog.NewNullLogger(), true
	config.HeartbeatTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond
	r, err := leader.StartRaft(config, &raft.MockFSM{})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Shutdown()
	servers := []raft.Server{{ID: "self", Address: leader.LocalAddr()}}
	if err := r.BootstrapCluster(raft.Configuration{Servers: servers}).Error(); err != nil {
		t.Fatal(err)
	}
	<-r.LeaderCh()
	for range 2 * maxCatchUpEntries {
		r.Apply([]byte("x"), 0)
	}
	if err := errors.Join(r.Barrier(0).Error(), r.AddNonvoter("follower", follower.LocalAddr(), 0, 0).Error()); err != nil {
		t.Fatal(err)
	}

	var (
		has   uint64
		sizes []int
	)
	for has < r.LastIndex() {
		rpc := <-follower.NetworkTransport.Consumer()
		req := rpc.Command.(*raft.AppendEntriesRequest)
		follows := req.PrevLogEntry <= has
		if follows && len(req.Entries) > 0 {
			sizes = append(sizes, len(req.Entries))
			for _, entry := range req.Entries {
				has++
				if entry.Index != has {
					t.Fatalf("entry %d came in place of %d", entry.Index, has)
				}
			}
		}
		rpc.Respond(&raft.AppendEntriesResponse{Term: req.Term, Success: follows, LastLog: has}, nil)
	}
	if len(sizes) != 3 || sizes[0] != maxCatchUpEntries {
		t.Errorf("the appends had %v entries", sizes)
	}
}

func TestALeaderThatFreezesInMidSnapshotIsDropped(t *testing.T) {
	t.Parallel()
	p := newLoopback(t)
	frozen, thaw := io.Pipe()
	defer thaw.Close()
	state := io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), frozen)
	go func() {
		_ = p.InstallSnapshot("id", p.LocalAddr(), &raft.InstallSnapshotRequest{Size: 1 << 30}, &raft.InstallSnapshotResponse{}, state)
	}()
	if _, err := io.Copy(io.Discard, (<-p.NetworkTransport.Consumer()).Reader); err == nil {
		t.Fatal("the snapshot came whole")
	}
}

func TestAnAppendThatFollowsASnapshotCanBeSentAgain(t *testing.T) {
	p := newLoopback(t)
	startFollower(t, p)
	header := headerOf("leader")
	emptyList := []byte{0x90}
	var installed raft.InstallSnapshotResponse
	if err := p.InstallSnapshot("follower", p.LocalAddr(), &raft.InstallSnapshotRequest{
		RPCHeader: header, SnapshotVersion: 1, Term: 1, LastLogIndex: 100, LastLogTerm: 1, Size: 1,
		Configuration: raft.EncodeConfiguration(raft.Configuration{}),
	}, &installed, bytes.NewReader(emptyList)); err != nil || !installed.Success {
		t.Fatalf("got %+v, %v", installed, err)
	}
	for attempt := range 2 {
		var appended raft.AppendEntriesResponse
		if err := p.AppendEntries("follower", p.LocalAddr(), &raft.AppendEntriesRequest{
			RPCHeader: header, Term: 1, PrevLogEntry: 100, PrevLogTerm: 1, Entries: []*raft.Log{{Index: 101, Term: 1}},
		}, &appended); err != nil || !appended.Success {
			t.Fatalf("attempt %d got %+v, %v", attempt, appended, err)
		}
	}
}

func TestOnlyTheSnapshotsOwnLastEntryGoesUnchecked(t *testing.T) {
	for previous, want := range map[[2]uint64]uint64{{9, 2}: 0, {9, 1}: 9, {8, 2}: 8, {10, 2}: 10} {
		req := &raft.AppendEntriesRequest{PrevLogEntry: previous[0], PrevLogTerm: previous[1]}
		skipCheckOfSnapshotEnd(req, raft.SnapshotMeta{Index: 9, Term: 2})
		if req.PrevLogEntry != want {
			t.Errorf("after %v, Raft is to check entry %d", previous, req.PrevLogEntry)
		}
	}
}

func TestASnapshotThatCannotBeLoadedStopsTheNode(t *testing.T) {
	p := newLoopback(t)
	failures := make(chan error, 1)
	p.config.Fail = func(err error) { failures <- err }
	startFollower(t, p)
	req := &raft.InstallSnapshotRequest{
		RPCHeader: headerOf("leader"), SnapshotVersion: 1, Term: 1, LastLogIndex: 100, LastLogTerm: 1, Size: 1,
		Configuration: raft.EncodeConfiguration(raft.Configuration{}),
	}
	notMsgpack := []byte{0xc1}
	if p.InstallSnapshot("follower", p.LocalAddr(), req, &raft.InstallSnapshotResponse{}, bytes.NewReader(notMsgpack)) == nil {
		t.Fatal("the snapshot was acknowledged")
	}
	select {
	case <-failures:
	case <-time.After(time.Minute):
		t.Error("the node goes on")
	}
}
