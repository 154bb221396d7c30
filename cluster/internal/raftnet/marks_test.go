package cluster

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

func TestATruncatedLogHasNotGoneBackwards(t *testing.T) {
	s, _ := newStorage(t)
	if err := s.StoreLogs([]*raft.Log{{Index: 1, Term: 1}, {Index: 2, Term: 3}, {Index: 3, Term: 3}}); err != nil {
		t.Fatal(err)
	}
	reported, _ := s.durable.get()
	// The leader of term 4 has an entry of term 2 in their place.
	if err := errors.Join(s.DeleteRange(2, 3), s.StoreLog(&raft.Log{Index: 2, Term: 2}), s.Close()); err != nil {
		t.Fatal(err)
	}
	s, err := openStorage(s.dir, "id", hclog.NewNullLogger(), func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	own, last := s.durable.get()
	if reported.log != (position{3, 3}) || !own.covers(reported) || last != (position{2, 2}) {
		t.Errorf("it reported %v, and is now at %v with a log that ends at %v", reported, own, last)
	}
}

func TestALeadersUnsyncedEntryIsInNoMark(t *testing.T) {
	s, _ := newStorage(t)
	_ = s.Close()
	entry := &raft.Log{Index: 2, Term: 1, Data: []byte("own")}
	storeOwn(t, s, entry)()
	_ = s.awaitWritten(entry.Index)
	if own, _ := s.durable.get(); own.log.index != 0 {
		t.Errorf("the leader reports %v", own)
	}
	for _, req := range []*raft.AppendEntriesRequest{
		{PrevLogEntry: 1, PrevLogTerm: 1, Entries: []*raft.Log{entry}},
		{PrevLogEntry: 2, PrevLogTerm: 1},
	} {
		var follower marks
		req.RPCHeader, req.Term, req.LeaderCommitIndex = headerOf("leader"), 1, s.writtenOf(2)
		follower.learnFromLeader(req)
		if learnt := follower.of("leader"); learnt.log.index > 1 || learnt.voteTerm != 1 {
			t.Errorf("a follower remembers %v", learnt)
		}
	}
}

func TestMarksAreWrittenOnlyWhenTheyChange(t *testing.T) {
	s, _ := newStorage(t)
	reached := mark{3, 2, position{3, 9}}
	var first, restarted marks
	first.raise("a", reached)
	if err := errors.Join(first.save(&s.facts), restarted.load(&s.facts)); err != nil || restarted.of("a") != reached {
		t.Fatalf("after a restart the mark is %v, %v", restarted.of("a"), err)
	}
	before := s.writes.Load()
	for _, m := range []*marks{&first, &restarted} {
		m.raise("a", reached)
		m.raise("a", mark{1, 1, position{1, 20}})
		if err := m.save(&s.facts); err != nil || s.writes.Load() != before {
			t.Errorf("old news was written: %v", err)
		}
	}
}

func TestAForgottenTermAndVoteStillBind(t *testing.T) {
	s, _ := newStorage(t)
	p, _ := startFollower(t, s)
	followLeader(t, p, "old", 4)
	remembered := mark{term: 5, voteTerm: 5}
	p.marks.raise("follower", remembered)

	var appended raft.AppendEntriesResponse
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: headerOf("old"), Term: 4}
	if err := p.AppendEntries("", p.LocalAddr(), heartbeat, &appended); err != nil || appended.Success {
		t.Errorf("the leader of an earlier term got %+v, %v", appended, err)
	}
	if own, _ := s.durable.get(); own.term != 5 || own.covers(remembered) {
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

// scriptedVoter votes for anyone, and acknowledges entries unless it is stalled.
type scriptedVoter struct {
	address raft.ServerAddress
	last    atomic.Uint64
	stalled atomic.Bool
}

func (v *scriptedVoter) serve(t *testing.T, p *peers) {
	for {
		select {
		case <-t.Context().Done():
			return
		case rpc := <-p.NetworkTransport.Consumer():
			rpc.Respond(v.answer(rpc.Command), nil)
		}
	}
}

func (v *scriptedVoter) answer(request any) any {
	switch req := request.(type) {
	case *raft.RequestPreVoteRequest:
		return &raft.RequestPreVoteResponse{Term: req.Term, Granted: true}
	case *raft.RequestVoteRequest:
		return &raft.RequestVoteResponse{Term: req.Term, Granted: true}
	case *raft.AppendEntriesRequest:
		resp := &raft.AppendEntriesResponse{Term: req.Term, LastLog: v.last.Load()}
		resp.Success = req.PrevLogEntry <= resp.LastLog && (len(req.Entries) == 0 || !v.stalled.Load())
		if resp.Success && len(req.Entries) > 0 {
			v.last.Store(req.Entries[len(req.Entries)-1].Index)
		}
		return resp
	}
	return nil
}

func TestALeaderDoesNotCountAnEntryThatAVoterHasLost(t *testing.T) {
	t.Parallel()
	p := newPeers(t.Context(), openStream{newListener(t)}, hclog.NewNullLogger())
	p.rules = openElections{}
	defer p.Close()
	var servers []raft.Server
	voters := map[raft.ServerID]*scriptedVoter{"forgetful": {}, "late": {}, "c": {}, "d": {}}
	for id, voter := range voters {
		port := newPlainPeers(t)
		voter.address = port.LocalAddr()
		voter.stalled.Store(id != "forgetful")
		go voter.serve(t, port)
		servers = append(servers, raft.Server{ID: id, Address: voter.address})
	}
	r := bootstrap(t, p, hclog.NewNullLogger(), time.Second, servers...)
	<-r.LeaderCh()
	term, applied := r.CurrentTerm(), r.Apply([]byte("entry"), 0)
	for p.followers.of("forgetful", term).matched < 3 {
		time.Sleep(time.Millisecond)
	}
	voters["forgetful"].stalled.Store(true)
	voters["forgetful"].last.Store(0)
	p.isFollowedBy(raft.Server{ID: "forgetful", Address: voters["forgetful"].address}, "self", term)
	voters["late"].stalled.Store(false)
	if applied.Error() == nil {
		t.Error("an entry that two of five voters hold has committed")
	}
}
