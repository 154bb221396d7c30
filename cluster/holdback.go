package cluster

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Raft is safe only while each node keeps what it has acknowledged. A node that starts on an older copy of its
// folder, or has lost entries, could help elect a leader that lacks committed writes, or vote twice in a term.
//
// So the nodes remember each other's high-water marks (raftstore.Mark). A node whose own mark is below what the others
// remember is held back: it takes entries, but neither votes nor stands until it has caught up with a leader.
//
// The check needs no quorum, so it cannot keep intact nodes from electing a leader. A node asks all the others as it
// starts, and no vote passes between two nodes before they have exchanged reports. A loss goes unnoticed only
// if no node that knows of it can be reached.

var errNoReport = errors.New("this node has yet to hear how far it had got")

// holdback is the state of that check.
type holdback struct {
	// exchanged is closed once the other nodes have had their chance to answer after a start.
	exchanged chan struct{}

	mu   sync.Mutex
	held bool
	// goal is where a leader's log ended after this node was held back. What the others remember may be a little
	// less than the node had acknowledged, but a leader has all of it that committed.
	goal raftstore.Position
}

// exchangeAtStart waits for each node to answer or fail. A silent one gets half an election timeout,
// which ends before this node could stand.
func (n *Node) exchangeAtStart() {
	defer close(n.holdback.exchanged)
	select {
	case <-n.exchangeAll():
	case <-time.After(n.electionTimeout() / 2):
	case <-n.ctx.Done():
	}
}

// isHeldBack brings the check up to date, and returns its result.
func (n *Node) isHeldBack() bool {
	h := &n.holdback
	h.mu.Lock()
	defer h.mu.Unlock()
	// In this order, a write between the two reads cannot make the node look behind.
	remembered := n.store.Marks.Of(n.id)
	own := n.store.OwnMark()
	// A node can win an election just before it learns of a loss. It then has no leader to catch up with.
	caughtUp := h.goal != raftstore.Position{} && !own.Log.Before(h.goal) || n.transport.LeadsIn(own.Term)
	behind := !own.Covers(remembered)
	switch {
	case behind && !h.held:
		h.held, h.goal = true, raftstore.Position{}
		n.log.Warn("this node has lost data or was started on an older copy of its folder, "+
			"so it is held back from elections until it has caught up",
			"term", own.Term, "index", own.Log.Index, "had_term", remembered.Term, "had_index", remembered.Log.Index)
	case !behind && h.held && caughtUp:
		h.held = false
		n.log.Info("this node has caught up, and takes part in elections again")
	}
	return h.held
}

// learnMarks takes in a report's marks. If this node is held back and the report is a leader's, it sets the goal.
func (n *Node) learnMarks(report *store.Report) {
	n.store.Marks.Learn(report.Marks)
	if !n.isHeldBack() || report.Role != api.Role_ROLE_COORDINATOR || report.Epoch < n.store.Marks.Of(n.id).Term {
		return
	}
	h := &n.holdback
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.goal.Term < report.Epoch {
		h.goal = raftstore.Position{Term: report.Epoch, Index: report.LastIndex}
	}
}

// mayRequestVote returns nil if this node may ask a voter to elect it.
func (n *Node) mayRequestVote(voter raft.ServerAddress) error {
	<-n.holdback.exchanged
	peer := wire.ParsePeer(string(voter))
	if n.reports.of(peer.ID).Report == nil {
		n.exchangeWith(n.locate(peer))
	}
	switch {
	case n.isHeldBack():
		return raftstore.ErrHeldBack
	case n.reports.of(peer.ID).Report == nil:
		return errNoReport
	}
	return nil
}

// mayVote reports whether Raft may consider a candidate whose log ends at a position.
func (n *Node) mayVote(candidate string, end raftstore.Position) bool {
	if n.reports.of(candidate).Report == nil {
		return false
	}
	return !n.isHeldBack() || isLastResort(candidate, end, n.voters(), n.store.Marks.All(), n.reportOf)
}

// isLastResort is the one case in which a held-back node votes:
//
//   - so many voters are held back that the rest cannot elect a leader for them to catch up with;
//   - every node answers; and
//   - the candidate's log reaches as far as any log that is left, or that a held-back node is known to have had.
func isLastResort(
	candidate string, end raftstore.Position, voters []string, marks map[string]raftstore.Mark, reportOf func(string) peerReport,
) bool {
	// This node's own list of voters may be out of date, so every node that has a mark is asked too.
	ids := slices.AppendSeq(slices.Clone(voters), maps.Keys(marks))
	for _, id := range without(ids, candidate) {
		report := reportOf(id)
		// A report with no last term cannot be compared.
		if !report.isFresh() || report.LastTerm == 0 && report.LastIndex != 0 || end.Before(endOf(report.Report)) {
			return false
		}
		if report.HeldBack && end.Before(marks[id].Log) {
			return false
		}
	}
	intact := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return reportOf(id).GetHeldBack() })
	return len(intact) < quorum(len(voters))
}

func endOf(report *store.Report) raftstore.Position {
	return raftstore.Position{Term: report.LastTerm, Index: report.LastIndex}
}
