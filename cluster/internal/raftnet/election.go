package cluster

import (
	"errors"

	"github.com/hashicorp/raft"
)

// electionRules is the node's say in Raft's elections. holdback.go gives the reasons.
type electionRules interface {
	isHeldBack() bool
	mayAsk(voter raft.ServerAddress) error
	mayVote(candidate string, end position) bool
}

var errStaleHandover = errors.New("the handover does not come from this node's leader")

func (p *peers) RequestPreVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse,
) error {
	if err := p.rules.mayAsk(target); err != nil {
		return err
	}
	return p.NetworkTransport.RequestPreVote(id, target, req, resp)
}

func (p *peers) RequestVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse,
) error {
	if err := p.rules.mayAsk(target); err != nil {
		return err
	}
	err := p.NetworkTransport.RequestVote(id, target, req, resp)
	if err == nil && resp.Granted {
		p.marks.raise(string(id), mark{term: req.Term, voteTerm: req.Term})
	}
	return err
}

func (p *peers) screenPreVote(rpc raft.RPC, req *raft.RequestPreVoteRequest) {
	if !p.rules.mayVote(string(req.ID), position{req.LastLogTerm, req.LastLogIndex}) {
		rpc.Respond(&raft.RequestPreVoteResponse{Term: p.raft.Load().CurrentTerm()}, nil)
		return
	}
	p.pass(rpc)
}

func (p *peers) screenVote(s *storage, rpc raft.RPC, req *raft.RequestVoteRequest) {
	own, _ := s.durable.get()
	voted := p.marks.of(p.self).voteTerm
	forgotVote := own.voteTerm < voted && req.Term <= voted
	if forgotVote || !p.rules.mayVote(string(req.ID), position{req.LastLogTerm, req.LastLogIndex}) {
		rpc.Respond(&raft.RequestVoteResponse{Term: p.raft.Load().CurrentTerm()}, nil)
		return
	}
	p.pass(rpc)
}

// screenHandover drops a TimeoutNow that comes late. It carries no term, and would depose the leader elected since.
func (p *peers) screenHandover(rpc raft.RPC, req *raft.TimeoutNowRequest) {
	p.settle()
	_, leader := p.raft.Load().LeaderWithID()
	switch {
	case string(leader) != string(req.ID):
		rpc.Respond(nil, errStaleHandover)
	case p.rules.isHeldBack():
		rpc.Respond(nil, errHeldBack)
	default:
		p.pass(rpc)
	}
}

// standAfter starts an election at once, unless Raft has left the term whose leader is gone.
func (p *peers) standAfter(term uint64) {
	p.settle()
	r := p.raft.Load()
	if r.CurrentTerm() == term && r.State() == raft.Follower && !p.rules.isHeldBack() {
		p.inject(&raft.TimeoutNowRequest{RPCHeader: localHeader})
	}
}

// restoreTerm returns Raft to a term that this node has forgotten, so that it follows no leader of an earlier one.
func (p *peers) restoreTerm(s *storage) {
	term := p.marks.of(p.self).term
	own, _ := s.durable.get()
	if own.term < term {
		p.inject(&raft.AppendEntriesRequest{RPCHeader: localHeader, Term: term})
	}
}
