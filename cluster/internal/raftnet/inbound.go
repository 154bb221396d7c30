package cluster

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// Consumer gives Raft the requests that screen has let through.
func (p *peers) Consumer() <-chan raft.RPC {
	return p.screened
}

// screen stands between Raft and its requests. It closes two traps in how a follower's snapshot
// and log meet, and applies the rules of votes.go.
func (p *peers) screen(s *storage) {
	for {
		select {
		case rpc := <-p.NetworkTransport.Consumer():
			p.restoreTerm(s)
			switch req := rpc.Command.(type) {
			case *raft.InstallSnapshotRequest:
				p.install(s, rpc, req)
			case *raft.AppendEntriesRequest:
				p.marks.learnFromLeader(req)
				s.snapshots.vouch(req)
				p.pass(rpc)
			case *raft.RequestPreVoteRequest:
				p.screenPreVote(rpc, req)
			case *raft.RequestVoteRequest:
				p.screenVote(s, rpc, req)
			case *raft.TimeoutNowRequest:
				p.screenHandover(rpc, req)
			default:
				p.pass(rpc)
			}
		case term := <-p.vacated:
			p.standAfter(term)
		case <-p.ctx.Done():
			return
		}
	}
}

func (p *peers) pass(rpc raft.RPC) {
	select {
	case p.screened <- rpc:
	case <-p.ctx.Done():
	}
}

// settle returns once Raft has finished with all that it was passed. It takes
// one request at a time, and does nothing with an empty one of term 0.
func (p *peers) settle() {
	p.inject(&raft.AppendEntriesRequest{RPCHeader: localHeader})
}

// localHeader names no sender.
var localHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// inject gives Raft a request that no peer sent, and drops the answer.
func (p *peers) inject(request any) {
	p.pass(raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)})
}

// install keeps a snapshot that comes late from Raft, which would take its list of nodes
// in place of a later one in the log, and so count votes against the wrong quorum.
func (p *peers) install(s *storage, rpc raft.RPC, req *raft.InstallSnapshotRequest) {
	r := p.raft.Load()
	if p.settle(); req.Term == r.CurrentTerm() && s.holds(req.LastLogIndex, req.LastLogTerm) {
		go func() {
			_, err := io.Copy(io.Discard, rpc.Reader)
			rpc.Respond(&raft.InstallSnapshotResponse{Term: req.Term, Success: true}, err)
		}()
		return
	}
	p.pass(rpc)
	if p.settle(); s.snapshots.end.Load().Index > r.AppliedIndex() {
		s.fail(errors.New("a snapshot was stored and could not be loaded; start the node again"))
	}
}

// vouch spares an append the check of its previous entry, if that is the snapshot's last. Raft looks for it
// only in the log, so once an entry follows the snapshot, one lost reply would have it refuse every append.
func (sh *shelf) vouch(req *raft.AppendEntriesRequest) {
	if end := sh.end.Load(); req.PrevLogEntry == end.Index && req.PrevLogTerm == end.Term {
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
}

// holds reports whether the log, or a snapshot, has an entry that has committed.
func (s *storage) holds(index, term uint64) bool {
	var entry raft.Log
	return s.read(index, &entry) == nil && entry.Term == term || s.snapshots.end.Load().Index >= index
}
