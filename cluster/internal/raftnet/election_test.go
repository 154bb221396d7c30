package raftnet

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
)

// startFollower runs Raft on a transport. It never times out, so only requests move it.
func startFollower(t *testing.T, p *Transport) *raft.Raft {
	config := raft.DefaultConfig()
	config.Logger = hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	r, err := p.StartRaft(config, &raft.MockFSM{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Shutdown().Error() })
	go p.Serve()
	return r
}

func headerOf(id string) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(id), Addr: []byte(id)}
}

// https://github.com/hashicorp/raft/issues/661
func TestACrashInMidVoteGivesThePreviousCandidateNoVote(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir)
	err := errors.Join(
		s.Stable.SetUint64([]byte("LastVoteTerm"), 2),
		s.Stable.Set([]byte("LastVoteCand"), []byte("previous")),
		s.StoreLog(&raft.Log{Index: 1, Term: 2, Type: raft.LogNoop}),
		s.Stable.SetUint64([]byte("CurrentTerm"), 3),
		// The crash comes before the candidate of term 3 is stored.
		s.Stable.SetUint64([]byte("LastVoteTerm"), 3),
		s.Close(),
	)
	if err != nil {
		t.Fatal(err)
	}
	p := newTransport(t, loopbackStream{newListener(t)}, openStore(t, dir))
	startFollower(t, p)
	for _, lastIndex := range []uint64{0, 1} {
		req := &raft.RequestVoteRequest{
			RPCHeader: headerOf("previous"), Term: 3, LastLogIndex: lastIndex, LastLogTerm: 2,
		}
		var vote raft.RequestVoteResponse
		err := p.RequestVote("follower", p.LocalAddr(), req, &vote)
		if err != nil || vote.Granted != (lastIndex == 1) {
			t.Errorf("a candidate with %d of 1 entries got %+v, %v", lastIndex, vote, err)
		}
	}
}

func TestOnlyThePresentLeaderCanHandOver(t *testing.T) {
	p := newLoopback(t)
	r := startFollower(t, p)
	followLeader(t, p, "old", 1)
	followLeader(t, p, "new", 2)
	for _, sender := range []string{"old", "new"} {
		req := &raft.TimeoutNowRequest{RPCHeader: headerOf(sender)}
		err := p.TimeoutNow("follower", p.LocalAddr(), req, &raft.TimeoutNowResponse{})
		p.barrier()
		if want := sender == "new"; (err == nil) != want || (r.State() == raft.Candidate) != want {
			t.Fatalf("the %s leader got %v, and the node is a %v", sender, err, r.State())
		}
	}
}

func TestAFastElectionForAPastTermIsDropped(t *testing.T) {
	p := newLoopback(t)
	r := startFollower(t, p)
	followLeader(t, p, "new", 2)
	for _, vacant := range []uint64{1, 2} {
		p.StartElection(vacant)
		// Serve takes one thing at a time, and term 0 is always past.
		p.StartElection(0)
		p.barrier()
		if (r.State() == raft.Candidate) != (vacant == 2) {
			t.Fatalf("once term %d is found vacant, the node is a %v", vacant, r.State())
		}
	}
}

func followLeader(t *testing.T, p *Transport, leader string, term uint64) {
	t.Helper()
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: headerOf(leader), Term: term}
	if err := p.AppendEntries("follower", p.LocalAddr(), heartbeat, &raft.AppendEntriesResponse{}); err != nil {
		t.Fatal(err)
	}
}

func TestAForgottenTermAndVoteStillBind(t *testing.T) {
	p := newLoopback(t)
	s := p.config.Store
	startFollower(t, p)
	followLeader(t, p, "old", 4)
	remembered := raftstore.Mark{Term: 5, VoteTerm: 5}
	s.Marks.Raise("self", remembered)

	var appended raft.AppendEntriesResponse
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: headerOf("old"), Term: 4}
	if err := p.AppendEntries("", p.LocalAddr(), heartbeat, &appended); err != nil || appended.Success {
		t.Errorf("the leader of an earlier term got %+v, %v", appended, err)
	}
	if own := s.OwnMark(); own.Term != 5 || own.Covers(remembered) {
		t.Errorf("with its term restored and its vote still lost, the node is at %v", own)
	}
	for _, term := range []uint64{5, 6} {
		var vote raft.RequestVoteResponse
		err := p.RequestVote("", p.LocalAddr(), &raft.RequestVoteRequest{RPCHeader: headerOf("rival"), Term: term}, &vote)
		if err != nil || vote.Granted != (term == 6) {
			t.Errorf("a candidate in term %d got %+v, %v", term, vote, err)
		}
	}
}
