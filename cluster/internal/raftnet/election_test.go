package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// startFollower runs Raft on a log. It never times out, so only requests move it.
func startFollower(t *testing.T, s *storage) (*peers, *raft.Raft) {
	p := newPlainPeers(t)
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = "follower", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	r, err := raft.NewRaft(config, &raft.MockFSM{}, s.cached, &s.facts, s.snapshots, p)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Shutdown().Error() })
	p.raft.Store(r)
	go p.screen(s)
	return p, r
}

func headerOf(id string) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(id), Addr: []byte(id)}
}

// https://github.com/hashicorp/raft/issues/661
func TestACrashInMidVoteGivesThePreviousCandidateNoVote(t *testing.T) {
	s, _ := newStorage(t)
	err := errors.Join(
		s.facts.SetUint64([]byte("LastVoteTerm"), 2),
		s.facts.Set([]byte("LastVoteCand"), []byte("previous")),
		s.StoreLog(&raft.Log{Index: 1, Term: 2, Type: raft.LogNoop}),
		s.facts.SetUint64([]byte("CurrentTerm"), 3),
		// The crash comes before the candidate of term 3 is stored.
		s.facts.SetUint64([]byte("LastVoteTerm"), 3),
		s.facts.load(),
	)
	if err != nil {
		t.Fatal(err)
	}
	p, _ := startFollower(t, s)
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
