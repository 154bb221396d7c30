package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

// When a leader's process dies and its machine does not, its port refuses connections. Once
// most voters have seen that, one stands at once. Time-outs short enough to do as well would
// depose a leader that is only busy. This changes when an election starts, never who can win it.

// quietShare of the election timeout is the longest that Raft leaves between heartbeats.
const quietShare = 5

func (n *Node) quietFor() time.Duration {
	return n.electionTimeout() / quietShare
}

func (n *Node) isLeaderQuiet() bool {
	_, known := n.Leader()
	silence := time.Since(n.raft.LastContact())
	// Past two timeouts, Raft would have noticed by itself, so it is this node that is busy.
	return known && silence > n.quietFor() && silence < 2*quietShare*n.quietFor()
}

// vacantTerm returns the present term if its leader is gone, or else 0. A held-back node takes no part.
func (n *Node) vacantTerm() uint64 {
	if term := n.raft.CurrentTerm(); n.refusedIn.Load() == term && n.isLeaderQuiet() && !n.isHeldBack() {
		return term
	}
	return 0
}

func (n *Node) watchLeader() {
	var (
		stoodAfter uint64
		asked      <-chan struct{}
	)
	for sleep.For(n.ctx, n.quietFor()/4) {
		if !n.isLeaderQuiet() {
			continue
		}
		if term := n.vacantTerm(); term > stoodAfter && heirOf(term, n.voterReports()) == n.id {
			stoodAfter = term
			n.log.Info("the coordinator's process has gone, so this node stands for election")
			select {
			case n.peers.vacated <- term:
			case <-n.ctx.Done():
			}
		}
		// A frozen leader holds up each exchange, and they must not pile up.
		if asked == nil || isClosed(asked) {
			asked = n.exchange()
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// voterReports has an element for each voter, which is nil if that one is silent.
func (n *Node) voterReports() (reports []*store.Report) {
	for id, server := range n.servers() {
		if h := n.reportOf(id); server.Suffrage == raft.Voter && h.isFresh() {
			reports = append(reports, h.Report)
		} else if server.Suffrage == raft.Voter {
			reports = append(reports, nil)
		}
	}
	return reports
}

// heirOf returns the id of the voter with the most up-to-date log among those that find a term vacant, if most do.
func heirOf(term uint64, voters []*store.Report) string {
	agreed := slices.DeleteFunc(slices.Clone(voters), func(r *store.Report) bool { return r.GetVacantTerm() != term })
	if len(agreed) <= len(voters)/2 {
		return ""
	}
	// A build that reports no last term goes by index alone, and all must choose the same heir.
	byIndex := slices.ContainsFunc(agreed, func(r *store.Report) bool { return r.LastTerm == 0 })
	return slices.MaxFunc(agreed, func(a, b *store.Report) int {
		order := endOf(a).compare(endOf(b))
		if byIndex {
			order = cmp.Compare(a.LastIndex, b.LastIndex)
		}
		return cmp.Or(order, cmp.Compare(a.Node.Id, b.Node.Id))
	}).Node.Id
}
