package raftnet

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

func TestALeadersUnsyncedEntryIsInNoMark(t *testing.T) {
	s := openStore(t, t.TempDir())
	_ = s.Close()
	entry := &raft.Log{Index: 2, Term: 1, Data: []byte("own")}
	s.ExpectOwn(entry.Data)
	if err := s.StoreLog(entry); err != nil {
		t.Fatal(err)
	}
	_ = s.AwaitSynced(entry.Index)
	if own := s.OwnMark(); own.Log.Index != 0 {
		t.Errorf("the leader reports %v", own)
	}
	for _, req := range []*raft.AppendEntriesRequest{
		{PrevLogEntry: 1, PrevLogTerm: 1, Entries: []*raft.Log{entry}},
		{PrevLogEntry: 2, PrevLogTerm: 1},
	} {
		req.RPCHeader, req.Term, req.LeaderCommitIndex = headerOf("leader"), 1, s.SyncedIndex(2)
		if learnt := markOfLeader(req); learnt.Log.Index > 1 || learnt.VoteTerm != 1 {
			t.Errorf("a follower remembers %v", learnt)
		}
	}
}

// scriptedVoter votes for anyone, and acknowledges entries unless it is stalled.
type scriptedVoter struct {
	address raft.ServerAddress
	last    atomic.Uint64
	stalled atomic.Bool
}

func (v *scriptedVoter) serve(t *testing.T, p *Transport) {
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
	p := newLeader(t)
	var servers []raft.Server
	voters := map[raft.ServerID]*scriptedVoter{"forgetful": {}, "late": {}, "c": {}, "d": {}}
	for id, voter := range voters {
		port := newLoopback(t)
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
	p.heartbeat(raft.Server{ID: "forgetful", Address: voters["forgetful"].address}, term)
	voters["late"].stalled.Store(false)
	if applied.Error() == nil {
		t.Error("an entry that two of five voters hold has committed")
	}
}
