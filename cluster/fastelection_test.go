package cluster

import (
	"testing"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/store"
)

func TestOnlyMostVotersTogetherCanCutALeadersTimeShort(t *testing.T) {
	voter := func(id string, vacant, last uint64) *store.Report {
		return &store.Report{Node: &store.Node{Id: id}, VacantTerm: vacant, LastIndex: last}
	}
	endingIn := func(term uint64, r *store.Report) *store.Report {
		r.LastTerm = term
		return r
	}
	for name, test := range map[string]struct {
		voters []*store.Report
		want   string
	}{
		"one that a firewall refuses": {[]*store.Report{nil, voter("a", 7, 9), voter("b", 0, 9)}, ""},
		"one that means an old term":  {[]*store.Report{nil, voter("a", 7, 9), voter("b", 6, 9)}, ""},
		"half":                        {[]*store.Report{nil, nil, voter("a", 7, 9), voter("b", 7, 9)}, ""},
		"the longer log":              {[]*store.Report{nil, voter("a", 7, 10), voter("b", 7, 9)}, "a"},
		"the later term": {
			[]*store.Report{nil, endingIn(6, voter("a", 7, 10)), endingIn(7, voter("b", 7, 9))}, "b",
		},
		"one that gives no term": {[]*store.Report{nil, voter("a", 7, 10), endingIn(7, voter("b", 7, 9))}, "a"},
		"equal logs":             {[]*store.Report{voter("b", 7, 9), nil, voter("a", 7, 9)}, "b"},
	} {
		if got := heirOf(7, test.voters); got != test.want {
			t.Errorf("%s: the heir is %q", name, got)
		}
	}
}

func TestOnlyThePresentLeaderCanHandOver(t *testing.T) {
	s, _ := newStorage(t)
	p, r := startFollower(t, s)
	followLeader(t, p, "old", 1)
	followLeader(t, p, "new", 2)
	for _, sender := range []string{"old", "new"} {
		req := &raft.TimeoutNowRequest{RPCHeader: headerOf(sender)}
		err := p.TimeoutNow("follower", p.LocalAddr(), req, &raft.TimeoutNowResponse{})
		p.settle()
		if want := sender == "new"; (err == nil) != want || (r.State() == raft.Candidate) != want {
			t.Fatalf("the %s leader got %v, and the node is a %v", sender, err, r.State())
		}
	}
}

func TestAnEarlyElectionForAPastTermIsDropped(t *testing.T) {
	s, _ := newStorage(t)
	p, r := startFollower(t, s)
	followLeader(t, p, "new", 2)
	for _, vacant := range []uint64{1, 2} {
		p.vacated <- vacant
		// The screen takes one thing at a time, and term 0 is always past.
		p.vacated <- 0
		p.settle()
		if (r.State() == raft.Candidate) != (vacant == 2) {
			t.Fatalf("once term %d is found vacant, the node is a %v", vacant, r.State())
		}
	}
}

func followLeader(t *testing.T, p *peers, leader string, term uint64) {
	t.Helper()
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: headerOf(leader), Term: term}
	if err := p.AppendEntries("follower", p.LocalAddr(), heartbeat, &raft.AppendEntriesResponse{}); err != nil {
		t.Fatal(err)
	}
}
