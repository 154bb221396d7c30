package raftnet

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
)

var errStaleHandover = errors.New("the handover does not come from this node's leader")

// RequestPreVote sends the request only if Config.MayRequestVote allows it.
func (t *Transport) RequestPreVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse,
) error {
	if err := t.config.MayRequestVote(target); err != nil {
		return err
	}
	return t.NetworkTransport.RequestPreVote(id, target, req, resp)
}

// RequestVote sends the request only if Config.MayRequestVote allows it. A vote raises the voter's mark.
func (t *Transport) RequestVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse,
) error {
	if err := t.config.MayRequestVote(target); err != nil {
		return err
	}
	err := t.NetworkTransport.RequestVote(id, target, req, resp)
	if err == nil && resp.Granted {
		t.config.Store.Marks.Raise(string(id), raftstore.Mark{Term: req.Term, VoteTerm: req.Term})
	}
	return err
}

func (t *Transport) filterPreVote(rpc raft.RPC, req *raft.RequestPreVoteRequest) {
	if !t.config.MayVote(string(req.ID), raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex}) {
		rpc.Respond(&raft.RequestPreVoteResponse{Term: t.raft.Load().CurrentTerm()}, nil)
		return
	}
	t.deliver(rpc)
}

// filterVote also refuses a vote in a term in which this node has voted and lost the record.
func (t *Transport) filterVote(rpc raft.RPC, req *raft.RequestVoteRequest) {
	if req.LeadershipTransfer {
		t.handoverAt.Store(new(time.Now()))
	}
	stored := t.config.Store.OwnMark().VoteTerm
	remembered := t.config.Store.Marks.Of(t.config.Self).VoteTerm
	forgotVote := stored < remembered && req.Term <= remembered
	if forgotVote || !t.config.MayVote(string(req.ID), raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex}) {
		rpc.Respond(&raft.RequestVoteResponse{Term: t.raft.Load().CurrentTerm()}, nil)
		return
	}
	t.deliver(rpc)
}

// filterTimeoutNow refuses a handover that arrives late. It carries no term, and would depose the leader elected since.
func (t *Transport) filterTimeoutNow(rpc raft.RPC, req *raft.TimeoutNowRequest) {
	t.barrier()
	_, leader := t.raft.Load().LeaderWithID()
	switch {
	case string(leader) != string(req.ID):
		rpc.Respond(nil, errStaleHandover)
	case t.config.IsHeldBack():
		rpc.Respond(nil, raftstore.ErrHeldBack)
	default:
		t.handoverAt.Store(new(time.Now()))
		t.deliver(rpc)
	}
}

// LastHandover returns when this node was last asked to take the lead, or to vote for a node that stands without a timeout.
// It is the zero time if it never was.
func (t *Transport) LastHandover() time.Time {
	if at := t.handoverAt.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// StartElection makes this node stand at once, unless Raft has already left the term whose leader has gone.
func (t *Transport) StartElection(vacantTerm uint64) {
	select {
	case t.vacantTerms <- vacantTerm:
	case <-t.ctx.Done():
	}
}

// startElection runs on Serve's goroutine, so no request can change the term between the check and the election.
func (t *Transport) startElection(vacantTerm uint64) {
	t.barrier()
	r := t.raft.Load()
	if r.CurrentTerm() == vacantTerm && r.State() == raft.Follower && !t.config.IsHeldBack() {
		t.inject(&raft.TimeoutNowRequest{RPCHeader: localHeader})
	}
}

// restoreTerm returns Raft to a term that this node has lost the record of, so that it follows no leader of an earlier one.
func (t *Transport) restoreTerm() {
	remembered := t.config.Store.Marks.Of(t.config.Self).Term
	if t.config.Store.OwnMark().Term < remembered {
		t.inject(&raft.AppendEntriesRequest{RPCHeader: localHeader, Term: remembered})
	}
}
