package cluster

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/internal/store"
)

func TestNoVotePassesBeforeAReportOrUntilTheLeadersEndIsReached(t *testing.T) {
	s, transport := newStoreAndTransport(t)
	n := &Node{id: "self", ctx: t.Context(), log: hclog.NewNullLogger(), store: s, transport: transport}
	if n.mayVote("other", raftstore.Position{}) {
		t.Error("it would vote for a node that it has had no report from")
	}
	other := &store.Node{Id: "other"}
	n.receiveReport(&store.Report{Node: other})
	if !n.mayVote("other", raftstore.Position{}) {
		t.Error("after a report, it still would not vote")
	}

	remembered := []*store.Mark{{NodeId: "self", LogTerm: 1, LogIndex: 1}}
	n.receiveReport(&store.Report{Node: other, Marks: remembered, Role: api.Role_ROLE_COORDINATOR, Epoch: 1, LastIndex: 2})
	// The node may have acknowledged entry 2 as well, so reaching the remembered mark is not enough.
	for index := range uint64(2) {
		if !n.isHeldBack() {
			t.Fatalf("it is released with %d of the leader's 2 entries", index)
		}
		if err := s.StoreLog(&raft.Log{Index: index + 1, Term: 1}); err != nil {
			t.Fatal(err)
		}
	}
	if n.isHeldBack() {
		t.Error("it is held back though it has caught up")
	}
}

func TestAHeldBackNodeVotesOnlyAsALastResort(t *testing.T) {
	// The candidate's log ends at index 10. This node is held back, and so is the third unless a case says otherwise.
	for name, test := range map[string]struct {
		third    *store.Report
		thirdHad uint64
		want     bool
	}{
		"the candidate has everything":     {&store.Report{HeldBack: true, LastTerm: 1, LastIndex: 5}, 10, true},
		"it lacks what the third had":      {&store.Report{HeldBack: true, LastTerm: 1, LastIndex: 5}, 11, false},
		"it lacks what the third has":      {&store.Report{HeldBack: true, LastTerm: 1, LastIndex: 11}, 10, false},
		"the third is silent":              {nil, 10, false},
		"the third gives no last term":     {&store.Report{HeldBack: true, LastIndex: 5}, 10, false},
		"the other two can elect a leader": {&store.Report{LastTerm: 1, LastIndex: 5}, 5, false},
	} {
		reports := map[string]*store.Report{"self": {HeldBack: true}, "candidate": {}, "third": test.third}
		marks := map[string]raftstore.Mark{"third": {Log: raftstore.Position{Term: 1, Index: test.thirdHad}}}
		got := isLastResort("candidate", raftstore.Position{Term: 1, Index: 10}, []string{"self", "candidate", "third"}, marks,
			func(id string) peerReport { return peerReport{reports[id], time.Now().Add(time.Hour)} })
		if got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
