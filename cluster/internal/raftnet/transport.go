// Package raftnet wraps hashicorp/raft's network transport. Every Raft message passes through it in both directions,
// so it is where the library's faults in replication and elections are worked around, where a leader's progress
// with each follower is tracked, and where ReadIndex is done. docs/design.md lists each workaround with its test.
//
// It opens no socket, does not read what entries hold, and does not decide who is held back: see Config.
package raftnet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
)

// RPCTimeout bounds one Raft request.
const RPCTimeout = 5 * time.Second

// Config is what a transport needs of its node. Every field is required.
type Config struct {
	// Self is this node's id.
	Self   string
	Stream raft.StreamLayer
	Store  *raftstore.Store
	Logger hclog.Logger
	// Fail stops the node.
	Fail func(error)
	// Locate returns the present address of the node that Raft's configuration has at an address.
	Locate func(raft.ServerAddress) raft.ServerAddress
	// NameOf returns a node's name, for the log.
	NameOf func(id string) string
	// CatchUpBytes returns how much of the log a leader may keep for followers that are behind.
	CatchUpBytes func() int64
	// OnHangUp is called when a connection from another node ends, as they all do when its process dies. It must not block.
	OnHangUp func()

	// IsHeldBack reports whether this node has lost data, and so must not stand for election.
	IsHeldBack func() bool
	// MayRequestVote returns nil if this node may ask a voter to elect it.
	MayRequestVote func(voter raft.ServerAddress) error
	// MayVote reports whether this node may consider a candidate whose log ends at a position.
	MayVote func(candidate string, end raftstore.Position) bool
}

// Transport is a raft.Transport. It embeds the library's struct, because the interface lacks pre-vote and Close.
type Transport struct {
	*raft.NetworkTransport
	config Config
	ctx    context.Context
	raft   atomic.Pointer[raft.Raft]
	// mutedTerm is a term in which this node sends no appends. Raft has no other way to make a leader step down.
	mutedTerm atomic.Uint64
	// toRaft carries the inbound requests that Raft may see.
	toRaft chan raft.RPC
	// vacantTerms carries the terms that StartElection is called with.
	vacantTerms chan uint64
	followers   followers
	heartbeats  heartbeatGates
	// handoverAt is when this node last saw a sign of a handover.
	handoverAt atomic.Pointer[time.Time]

	mu     sync.Mutex
	health map[string]health
}

// New returns a transport that works until ctx ends. Raft gets no inbound request until Serve is called.
func New(ctx context.Context, config Config) *Transport {
	return &Transport{
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: streamLayer{config.Stream, config.Locate, config.OnHangUp}, Logger: quietlog.New(config.Logger.Named("raft")),
			MaxPool: 3, Timeout: RPCTimeout, MsgpackUseNewTimeFormat: true,
			// Raft's pipelining can deadlock replication to a follower that still looks healthy (hashicorp/raft#612).
			MaxRPCsInFlight: 1,
		}),
		config: config, ctx: ctx,
		toRaft: make(chan raft.RPC), vacantTerms: make(chan uint64), health: map[string]health{},
	}
}

// StartRaft starts Raft on this transport and its store.
func (t *Transport) StartRaft(config *raft.Config, fsm raft.FSM) (*raft.Raft, error) {
	config.LocalID = raft.ServerID(t.config.Self)
	config.MaxAppendEntries, config.CommitTimeout = maxAppendEntries, emptyAppendInterval
	r, err := t.config.Store.NewRaft(config, fsm, t, t.limitCompaction, t.config.IsHeldBack)
	t.raft.Store(r)
	return r, err
}

// SetHeartbeatHandler does nothing, which keeps heartbeats on Raft's main loop. Raft's fast path changes the term
// concurrently with that loop, so a deposed leader can append under the new term, and the replicas diverge (hashicorp/raft#695).
func (*Transport) SetHeartbeatHandler(func(raft.RPC)) {}

// LeadsIn reports whether Raft takes this node for the leader of a term.
func (t *Transport) LeadsIn(term uint64) bool {
	r := t.raft.Load()
	return t.ctx.Err() == nil && r != nil && r.State() == raft.Leader && r.CurrentTerm() == term
}

// Servers returns Raft's latest configuration, by id.
func (t *Transport) Servers() map[string]raft.Server {
	servers := map[string]raft.Server{}
	for _, server := range t.raft.Load().GetConfiguration().Configuration().Servers {
		servers[string(server.ID)] = server
	}
	return servers
}
