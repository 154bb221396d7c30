package cluster

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Raft is safe only while each node keeps what it has acknowledged. A node that starts on an older copy of its
// folder, or has lost entries, could help elect a leader that lacks committed writes, or vote twice in a term.
//
// So the nodes remember each other's marks. A node that finds its own mark below what the others remember is
// held back: it takes entries, but neither votes nor stands until it has caught up with a leader.
//
// The check needs no quorum, so it cannot keep sound nodes from electing. A node asks all the others as it starts,
// and no vote passes between two nodes before they have traded reports. A loss goes unnoticed only if no node
// that knows of it can be reached.

var (
	errHeldBack  = errors.New("this node is held back until it has caught up")
	errUnchecked = errors.New("this node has yet to hear how far it had got")
)

// holdback is the state of that check.
type holdback struct {
	// asked is closed once the other nodes have had their chance to answer after a start.
	asked chan struct{}

	mu   sync.Mutex
	held bool
	// goal is where a leader's log ended after this node was held back. What the others remember may be a little
	// less than the node had acknowledged, but a leader has all of it that committed.
	goal position
}

// askPeers waits for each node to answer or fail. A silent one gets half an election timeout, which ends before
// this node could stand.
func (n *Node) askPeers() {
	defer close(n.holdback.asked)
	select {
	case <-n.exchange():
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
	remembered := n.peers.marks.of(n.id)
	own, _ := n.storage.durable.get()
	// A node can win an election just before it learns of a loss. It then has no leader to catch up with.
	caughtUp := h.goal != position{} && !own.log.before(h.goal) || n.peers.leadsIn(own.term)
	switch behind := !own.covers(remembered); {
	case behind && !h.held:
		h.held, h.goal = true, position{}
		n.log.Warn("this node has lost data or was started on an older copy of its folder, "+
			"so it is held back from elections until it has caught up",
			"term", own.term, "index", own.log.index, "had_term", remembered.term, "had_index", remembered.log.index)
	case !behind && h.held && caughtUp:
		h.held = false
		n.log.Info("this node has caught up, and takes part in elections again")
	}
	return h.held
}

// checkAgainst takes in what a report says of this node's past.
func (n *Node) checkAgainst(report *store.Report) {
	n.peers.marks.learn(report.Marks)
	if !n.isHeldBack() || report.Role != api.Role_ROLE_COORDINATOR || report.Epoch < n.peers.marks.of(n.id).term {
		return
	}
	h := &n.holdback
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.goal.term < report.Epoch {
		h.goal = position{report.Epoch, report.LastIndex}
	}
}

// reportedMarks returns all that this node knows, its own present mark included.
func (n *Node) reportedMarks() []*store.Mark {
	known := n.peers.marks.all()
	own, _ := n.storage.durable.get()
	known[n.id] = known[n.id].merge(own)
	return encodeMarks(known)
}

// mayAsk returns nil if this node may ask a voter to elect it.
func (n *Node) mayAsk(voter raft.ServerAddress) error {
	<-n.holdback.asked
	peer := wire.ParsePeer(string(voter))
	if n.roll.of(peer.ID).Report == nil {
		n.trade(n.locate(peer))
	}
	switch {
	case n.isHeldBack():
		return errHeldBack
	case n.roll.of(peer.ID).Report == nil:
		return errUnchecked
	}
	return nil
}

// mayVote reports whether Raft may consider a candidate whose log ends at a position.
func (n *Node) mayVote(candidate string, end position) bool {
	if n.roll.of(candidate).Report == nil {
		return false
	}
	return !n.isHeldBack() || n.isOnlyWayOut(candidate, end)
}

// isOnlyWayOut is the one case in which a node that is held back votes. So many are held back that no leader could
// be elected for them to catch up with, every node answers, and the candidate's log reaches as far as any log
// that is left or that a held-back node is known to have had.
func (n *Node) isOnlyWayOut(candidate string, end position) bool {
	known, voters := n.peers.marks.all(), n.voters()
	ids := slices.Clone(voters)
	// This node's own list of voters may be out of date.
	for id := range known {
		ids = append(ids, id)
	}
	for _, id := range without(ids, candidate) {
		h := n.reportOf(id)
		// A report with no last term cannot be compared.
		if !h.isFresh() || h.LastTerm == 0 && h.LastIndex != 0 || end.before(endOf(h.Report)) {
			return false
		}
		if h.HeldBack && end.before(known[id].log) {
			return false
		}
	}
	needed := quorum(len(voters))
	sound := slices.DeleteFunc(voters, func(id string) bool { return n.reportOf(id).GetHeldBack() })
	return len(sound) < needed
}

func endOf(report *store.Report) position {
	return position{report.LastTerm, report.LastIndex}
}
