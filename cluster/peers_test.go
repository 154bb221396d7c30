package cluster

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

var _ interface {
	raft.WithPreVote
	raft.WithClose
} = (*peers)(nil)

// plainStream dials only itself; any other peer is down.
type plainStream struct {
	net.Listener
}

func (s plainStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	if string(address) != s.Addr().String() {
		return nil, net.ErrClosed
	}
	return net.DialTimeout("tcp", string(address), timeout)
}

func newPlainPeers(t *testing.T) *peers {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := newPeers(t.Context(), plainStream{listener}, hclog.NewNullLogger())
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// https://github.com/hashicorp/raft/issues/695
func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	p := newPlainPeers(t)
	fastPath := make(chan raft.RPC, 1)
	p.SetHeartbeatHandler(func(rpc raft.RPC) { fastPath <- rpc })
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{Addr: []byte("leader")}, Term: 1}
	go func() { _ = p.AppendEntries("id", p.LocalAddr(), heartbeat, &raft.AppendEntriesResponse{}) }()
	select {
	case <-p.Consumer():
	case <-fastPath:
		t.Fatal("the heartbeat took the fast path")
	}
}

// https://github.com/hashicorp/raft/issues/612
func TestAppendsAreNotPipelined(t *testing.T) {
	p := newPlainPeers(t)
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

func TestRaftDoesNotBackOffFromAPeerThatIsDown(t *testing.T) {
	p, seen, stored := newPlainPeers(t), &failures{Logger: hclog.NewNullLogger()}, raft.NewInmemStore()
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = "self", seen
	config.HeartbeatTimeout, config.ElectionTimeout = 50*time.Millisecond, 50*time.Millisecond
	config.LeaderLeaseTimeout = config.HeartbeatTimeout
	r, err := raft.NewRaft(config, &raft.MockFSM{}, stored, stored, raft.NewInmemSnapshotStore(), p)
	if err != nil {
		t.Fatal(err)
	}
	p.raft.Store(r)
	defer r.Shutdown()
	if err := r.BootstrapCluster(raft.Configuration{Servers: []raft.Server{
		{ID: "self", Address: p.LocalAddr()}, {ID: "down", Address: "down", Suffrage: raft.Nonvoter},
	}}).Error(); err != nil {
		t.Fatal(err)
	}
	for seen.heartbeats.Load() < 10 {
		time.Sleep(time.Millisecond)
	}
	if appends := seen.appends.Load(); appends > 0 {
		t.Fatalf("Raft saw %d failed appends", appends)
	}
}
