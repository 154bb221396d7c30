package cluster

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	rpcTimeout = 5 * time.Second
	// healthyFor is how long a follower counts as caught up after it last was.
	healthyFor = time.Second
	holdPoll   = 20 * time.Millisecond
	// maxAppendBytes is where an append is cut, so that a slow link can carry it within rpcTimeout.
	maxAppendBytes = 2 << 20
)

// peers is Raft's network transport with its traps closed, and a record of how
// each follower is doing. It embeds the struct, since pre-vote and Close are not in the interface.
type peers struct {
	*raft.NetworkTransport
	ctx  context.Context
	log  hclog.Logger
	raft atomic.Pointer[raft.Raft]
	// abdicated is a term in which this node sends nothing. Raft has no other way to make a leader step down.
	abdicated atomic.Uint64
	screened  chan raft.RPC
	// vacated takes a term whose leader has gone, and whose heir this node is.
	vacated   chan uint64
	self      string
	rules     electionRules
	marks     marks
	followers followers
	nameOf    func(raft.ServerID) string
	// writtenOf lowers an index to what this node's own disk has.
	writtenOf func(uint64) uint64

	mu       sync.Mutex
	progress map[raft.ServerID]progress
}

type progress struct {
	caughtUp time.Time
	down     bool
}

var errAbdicated = errors.New("this node is giving up the lead")

func newPeers(ctx context.Context, stream raft.StreamLayer, log hclog.Logger) *peers {
	return &peers{
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: impatient{stream}, Logger: quiet(log.Named("raft")), MaxPool: 3, Timeout: rpcTimeout,
			// Raft's pipelining can wedge a follower that still looks healthy (hashicorp/raft#612).
			MaxRPCsInFlight:         1,
			MsgpackUseNewTimeFormat: true,
		}),
		ctx: ctx, log: log, progress: map[raft.ServerID]progress{}, screened: make(chan raft.RPC),
		vacated: make(chan uint64),
		nameOf:  func(id raft.ServerID) string { return string(id) }, writtenOf: func(index uint64) uint64 { return index },
	}
}

// SetHeartbeatHandler keeps heartbeats on Raft's main loop. Its fast path
// changes the term beside that loop, so a deposed leader can append under the
// new term and the replicas diverge (hashicorp/raft#695).
func (*peers) SetHeartbeatHandler(func(raft.RPC)) {}

func (p *peers) AppendEntries(
	id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse,
) error {
	if req.Term == p.abdicated.Load() {
		return errAbdicated
	}
	// Raft learns from req how far the follower got.
	req.Entries = withinBytes(req.Entries, maxAppendBytes)
	heartbeat := req.PrevLogEntry == 0 && len(req.Entries) == 0
	reached := req.PrevLogEntry + uint64(len(req.Entries))
	sent := *req
	// A follower commits up to its own last entry, which may be a stale one past those sent.
	sent.LeaderCommitIndex = p.writtenOf(min(req.LeaderCommitIndex, reached))
	goal := req.LeaderCommitIndex
	if r := p.raft.Load(); r != nil {
		// A leader that has just restarted knows of nothing committed.
		goal = r.LastIndex()
	}
	matched := p.followers.of(id, req.Term).matched
	err := p.NetworkTransport.AppendEntries(id, target, &sent, resp)
	caughtUp := !heartbeat && resp.Success && reached+maxAppendEntries >= goal
	p.note(id, err, caughtUp)
	if err != nil {
		if !heartbeat {
			p.hold(id, target, req.Term)
		}
		return err
	}
	if resp.Term == req.Term && resp.LastLog < matched {
		p.disownMatch(id, req.Term, matched)
	}
	// An answer that was on its way must not complete a quorum either.
	if req.Term == p.abdicated.Load() {
		return errAbdicated
	}
	if !heartbeat {
		p.noteAppend(id, req, resp, caughtUp)
	}
	return nil
}

// noteAppend records what a follower's answer shows of its log.
func (p *peers) noteAppend(
	id raft.ServerID, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse, caughtUp bool,
) {
	if !resp.Success {
		p.followers.update(id, req.Term, func(f *follower) { f.needs = min(req.PrevLogEntry, resp.LastLog) })
		return
	}
	end := position{req.PrevLogTerm, req.PrevLogEntry}
	if len(req.Entries) > 0 {
		end = positionOf(req.Entries[len(req.Entries)-1])
	}
	p.marks.raise(string(id), mark{term: req.Term, log: end})
	p.followers.update(id, req.Term, func(f *follower) {
		f.matched, f.needs = max(f.matched, end.index), end.index
		if caughtUp {
			f.catchingUp, f.tooSlow = false, false
		}
	})
}

// disownMatch keeps Raft from counting entries that a voter acknowledged and has lost. Raft never lowers a match
// index within a term, so if any of them has yet to commit, this node gives up the lead.
func (p *peers) disownMatch(id raft.ServerID, term, matched uint64) {
	if !p.leadsIn(term) {
		return
	}
	r := p.raft.Load()
	isVoter := slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool {
		return s.ID == id && s.Suffrage == raft.Voter
	})
	if isVoter && matched > r.CommitIndex() && p.abdicated.Swap(term) != term {
		p.log.Warn("a node has lost entries that it acknowledged, so this node gives up the lead", "node", p.nameOf(id))
	}
}

// abdicateAfter silences this node in a term, from the limit until stop is called.
func (p *peers) abdicateAfter(limit time.Duration, term uint64) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(limit, func() {
		defer close(done)
		p.log.Warn("an entry has not committed, so this node gives up the lead; check the network", "after", limit)
		p.abdicated.Store(term)
	})
	return func() {
		if !timer.Stop() {
			<-done
			p.abdicated.Store(0)
		}
	}
}

// withinBytes keeps at least one entry.
func withinBytes(entries []*raft.Log, limit int) []*raft.Log {
	for i, entry := range entries {
		if limit -= len(entry.Data); limit < 0 && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

func (p *peers) InstallSnapshot(
	id raft.ServerID, target raft.ServerAddress,
	req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader,
) error {
	p.followers.update(id, req.Term, func(f *follower) { f.needs, f.catchingUp = req.LastLogIndex, true })
	err := p.NetworkTransport.InstallSnapshot(id, target, req, resp, data)
	if err != nil || !resp.Success {
		// Raft starts again from its latest snapshot.
		p.followers.update(id, req.Term, func(f *follower) { f.catchingUp = false })
	}
	// Heartbeats say whether the node answers. One with a full disk does, and fails each snapshot.
	if err != nil {
		p.hold(id, target, req.Term)
	}
	return err
}

func (p *peers) note(id raft.ServerID, err error, caughtUp bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.progress[id]
	if err != nil {
		if !state.down && p.ctx.Err() == nil {
			p.log.Warn("a node does not answer", "node", p.nameOf(id), "error", err)
		}
		p.progress[id] = progress{down: true}
		return
	}
	if state.down {
		p.log.Info("a node answers again", "node", p.nameOf(id))
	}
	state.down = false
	if caughtUp {
		state.caughtUp = time.Now()
	}
	p.progress[id] = state
}

// hold keeps a failure from Raft until the peer answers a heartbeat. Raft backs
// off further at each one, up to ten seconds, and heartbeats do not reset that.
func (p *peers) hold(id raft.ServerID, target raft.ServerAddress, term uint64) {
	for p.of(id).down && p.replicatesTo(target, term) {
		sleep.For(p.ctx, holdPoll)
	}
}

func (p *peers) leadsIn(term uint64) bool {
	r := p.raft.Load()
	return p.ctx.Err() == nil && r != nil && r.State() == raft.Leader && r.CurrentTerm() == term
}

func (p *peers) replicatesTo(target raft.ServerAddress, term uint64) bool {
	return p.leadsIn(term) && slices.ContainsFunc(p.raft.Load().GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Address == target })
}

func (p *peers) of(id raft.ServerID) progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.progress[id]
}

// isHealthy means something only on the leader.
func (p *peers) isHealthy(id raft.ServerID) bool {
	return time.Since(p.of(id).caughtUp) < healthyFor
}
