package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

// When a leader's process dies and its machine does not, its port refuses connections. Once
// most voters have seen that, one stands at once. Timeouts short enough to do as well would
// depose a leader that is only busy. This changes when an election starts, never who can win it.

// heartbeatsPerTimeout is the fewest heartbeats that Raft sends in one election timeout.
const heartbeatsPerTimeout = 5

func (n *Node) heartbeatInterval() time.Duration {
	return n.electionTimeout() / heartbeatsPerTimeout
}

func (n *Node) isLeaderSilent() bool {
	_, known := n.Leader()
	silence := time.Since(n.raft.LastContact())
	// Past two timeouts, Raft would have noticed by itself, so it is this node that is busy.
	return known && silence > n.heartbeatInterval() && silence < 2*n.electionTimeout()
}

// vacantTerm returns the present term if its leader is gone, or else 0. A held-back node takes no part.
func (n *Node) vacantTerm() uint64 {
	if term := n.raft.CurrentTerm(); n.refusedIn.Load() == term && n.isLeaderSilent() && !n.isHeldBack() {
		return term
	}
	return 0
}

// watchLeader sleeps until there is a sign that a process has died: a peer hangs up, the leader refuses a connection,
// or a report calls a term vacant. It then watches for as long as isLeaderSilent could be true.
func (n *Node) watchLeader() {
	var (
		stoodAfter uint64
		exchanged  <-chan struct{}
	)
	for sleep.Until(n.ctx, n.leaderSuspect) {
		for start := time.Now(); time.Since(start) < 2*n.electionTimeout() && sleep.For(n.ctx, n.heartbeatInterval()/4); {
			if !n.isLeaderSilent() {
				continue
			}
			if term := n.vacantTerm(); term > stoodAfter && successorOf(term, n.voterReports()) == n.id {
				stoodAfter = term
				n.log.Info("the coordinator's process has gone, so this node stands for election")
				n.transport.StartElection(term)
			}
			// A frozen leader holds up each exchange, and they must not pile up.
			if exchanged == nil || isClosed(exchanged) {
				exchanged = n.exchangeAll()
			}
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
func (n *Node) voterReports() []*store.Report {
	voters := n.voters()
	reports := make([]*store.Report, len(voters))
	for i, id := range voters {
		if report := n.reportOf(id); report.isFresh() {
			reports[i] = report.Report
		}
	}
	return reports
}

// successorOf returns the id of the voter with the most up-to-date log among those that report a term as vacant.
// It returns "" unless those are a majority.
func successorOf(term uint64, voters []*store.Report) string {
	agreed := slices.DeleteFunc(slices.Clone(voters), func(r *store.Report) bool { return r.GetVacantTerm() != term })
	if len(agreed) <= len(voters)/2 {
		return ""
	}
	// A build that reports no last term goes by index alone, and all must choose the same successor.
	byIndex := slices.ContainsFunc(agreed, func(r *store.Report) bool { return r.LastTerm == 0 })
	return slices.MaxFunc(agreed, func(a, b *store.Report) int {
		order := endOf(a).Compare(endOf(b))
		if byIndex {
			order = cmp.Compare(a.LastIndex, b.LastIndex)
		}
		return cmp.Or(order, cmp.Compare(a.Node.Id, b.Node.Id))
	}).Node.Id
}
