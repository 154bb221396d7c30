package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	reportInterval = 500 * time.Millisecond
	// reportTTL is how long a report counts as fresh, and how long an exchange may take.
	reportTTL = 2 * time.Second
	// leaderlessRounds is how many rounds of reports in a row find no leader before the node logs what to do.
	leaderlessRounds = 10
)

// peerReports holds the latest report of each other node. Every node sends every other a report, with no need for a leader,
// so addresses and status are still known when the quorum is lost.
type peerReports struct {
	mu   sync.Mutex
	byID map[string]peerReport
	// healthyAt is when a leader last called this node healthy.
	healthyAt time.Time
}

// peerReport is a report and when it arrived. Report is nil if the node has not been heard from.
type peerReport struct {
	*store.Report
	at time.Time
}

func (r peerReport) isFresh() bool {
	return r.Report != nil && time.Since(r.at) < reportTTL
}

func (r *peerReports) of(id string) peerReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id]
}

func (r *peerReports) put(report *store.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string]peerReport{}
	}
	r.byID[report.Node.Id] = peerReport{report, time.Now()}
	if report.YouAreHealthy {
		r.healthyAt = time.Now()
	}
}

func (r *peerReports) isCalledHealthy() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.healthyAt) < reportTTL
}

func (r *peerReports) fresh() (reports []*store.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, report := range r.byID {
		if report.isFresh() {
			reports = append(reports, report.Report)
		}
	}
	return reports
}

// unreachedAddrs returns the addresses at which others reach a node that this one does not.
func (r *peerReports) unreachedAddrs(self string) (addrs []string) {
	reached := []string{self}
	for _, report := range r.fresh() {
		reached = append(reached, report.Node.PeerAddr)
		addrs = append(addrs, report.Contacts...)
	}
	slices.Sort(addrs)
	return slices.DeleteFunc(slices.Compact(addrs), func(addr string) bool { return slices.Contains(reached, addr) })
}

// locate returns a peer at the address that it last gave, to this node or else to the cluster.
func (n *Node) locate(peer wire.Peer) wire.Peer {
	if report := n.reports.of(peer.ID); report.Report != nil {
		peer.Addr = report.Node.PeerAddr
		return peer
	}
	for _, node := range n.members() {
		if node.Id == peer.ID {
			peer.Addr = node.PeerAddr
		}
	}
	return peer
}

func (n *Node) reportLoop() {
	leaderless := 0
	for ; n.ctx.Err() == nil; sleep.Tick(n.ctx, reportInterval) {
		if _, leader := n.raft.LeaderWithID(); leader != "" {
			leaderless = 0
		} else {
			leaderless++
		}
		if leaderless == leaderlessRounds {
			n.log.Warn("there is no coordinator; start the nodes that are silent or, "+
				"if they have moved, give their peer addresses as --peers", "silent", n.silentMembers())
		}
		n.wakeChecks()
		n.checkDiskSpace()
		n.compareDigests()
		n.exchangeWhere(n.isReportDue)
	}
}

func (n *Node) silentMembers() (nodes []string) {
	for _, node := range n.members() {
		if !n.reportOf(node.Id).isFresh() {
			nodes = append(nodes, node.Name+" at "+node.PeerAddr)
		}
	}
	return nodes
}

// exchangeAll starts to exchange reports with every other node. The result is closed when all have answered or failed.
func (n *Node) exchangeAll() <-chan struct{} {
	return n.exchangeWhere(func(string) bool { return true })
}

// exchangeWhere is exchangeAll for the nodes whose ids pass a test.
func (n *Node) exchangeWhere(isDue func(id string) bool) <-chan struct{} {
	// Either the state or Raft's configuration can be the first to list a node. locate finds each one's present address.
	others := map[string]wire.Peer{}
	for _, node := range n.members() {
		others[node.Id] = wire.Peer{ID: node.Id}
	}
	for id, server := range n.transport.Servers() {
		others[id] = wire.ParsePeer(string(server.Address))
	}
	delete(others, n.id)
	var calls sync.WaitGroup
	missing := false
	for id, peer := range others {
		missing = missing || !n.reports.of(id).isFresh()
		if isDue(id) {
			calls.Go(func() { n.exchangeWith(n.locate(peer)) })
		}
	}
	if missing || len(others) == 0 {
		for _, addr := range append(n.reports.unreachedAddrs(n.config.Self.PeerAddr), n.config.Seeds...) {
			calls.Go(func() { n.exchangeWith(wire.Peer{Addr: addr}) })
		}
	}
	done := make(chan struct{})
	go func() {
		calls.Wait()
		close(done)
	}()
	return done
}

// exchangeWith exchanges reports with one node. A failure shows only as a report that grows old,
// unless the leader refuses the connection: see fastelection.go.
func (n *Node) exchangeWith(with wire.Peer) {
	ctx, cancel := context.WithTimeout(n.ctx, reportTTL)
	defer cancel()
	term := n.raft.CurrentTerm()
	leader, known := n.Leader()
	own := n.report(with.ID)
	theirs, err := n.config.Network.Exchange(ctx, with, own)
	if err == nil {
		n.sentReports.put(with.ID, own)
		n.receiveReport(theirs)
	}
	switch {
	case !known || leader.ID != with.ID:
	case err == nil:
		n.refusedIn.Store(0)
	case errors.Is(err, syscall.ECONNREFUSED):
		n.refusedIn.Store(term)
		sleep.Wake(n.leaderSuspect)
	}
}

// Exchange takes in a member's report, and returns this node's.
func (n *Node) Exchange(theirs *store.Report) *store.Report {
	n.receiveReport(theirs)
	id := theirs.GetNode().GetId()
	own := n.report(id)
	n.sentReports.put(id, own)
	return own
}

func (n *Node) receiveReport(report *store.Report) {
	switch id := report.GetNode().GetId(); {
	case id == "" || id == n.id || n.ctx.Err() != nil:
	case report.YouAreRemoved:
		n.store.MarkRemoved()
	default:
		// The marks come first, because votes may pass between the two nodes as soon as the report is stored.
		n.learnMarks(report)
		before := n.reports.of(id)
		n.reports.put(report)
		// A leader that has yet to begin its epoch may not have applied this node's removal.
		if report.Role == api.Role_ROLE_COORDINATOR && report.Epoch == report.LastTerm {
			n.confirmed.Store(true)
		}
		if !before.isFresh() || before.MemoryLow != report.MemoryLow || !proto.Equal(before.Node, report.Node) {
			n.wakeChecks()
		}
		if report.VacantTerm != 0 {
			sleep.Wake(n.leaderSuspect)
		}
	}
}

var roles = map[raft.RaftState]api.Role{
	raft.Leader: api.Role_ROLE_COORDINATOR, raft.Follower: api.Role_ROLE_FOLLOWER, raft.Candidate: api.Role_ROLE_CANDIDATE,
}

// report returns this node's report for the node with this id.
func (n *Node) report(to string) *store.Report {
	report := &store.Report{
		Node: n.config.Self, Marks: n.store.ReportMarks(n.id), HeldBack: n.isHeldBack(),
		DiskLow: n.diskLow.Load(), MemoryLow: n.memory.low.Load(), Audits: n.auditor.reported(), VacantTerm: n.vacantTerm(),
		YouAreHealthy: n.proposer.Load() != nil && n.transport.IsHealthy(to),
	}
	report.CaHash, report.NextCaHash = n.config.Network.CAHashes()
	for _, other := range n.reports.fresh() {
		report.Contacts = append(report.Contacts, other.Node.PeerAddr)
	}
	slices.Sort(report.Contacts)
	if reading := n.clockReading.Load(); reading != nil {
		report.ClockEpoch, report.ClockNs = reading.epoch, int64(reading.stamp)
	}
	n.replica.read(func(m fsm.Machine) {
		report.Epoch, report.Applied, report.YouAreRemoved = m.Header().Epoch, m.Index(), m.IsRemoved(to)
	})
	// In this order, a leader's last index is never one from before its epoch.
	report.LastTerm = n.store.LastSynced().Term
	report.LastIndex = n.raft.LastIndex()
	report.Role = roles[n.raft.State()]
	report.WallMs = time.Now().UnixMilli()
	return report
}

// reportOf returns the latest report of any node, this one included.
func (n *Node) reportOf(id string) peerReport {
	if id == n.id {
		return peerReport{n.report(id), time.Now()}
	}
	return n.reports.of(id)
}
