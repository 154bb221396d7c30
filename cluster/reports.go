package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	rollEvery = 500 * time.Millisecond
	// freshFor is how long a report is believed, and how long one may take.
	freshFor = 2 * time.Second
	// lonelyRolls is how many in a row find no leader before the node says what to do.
	lonelyRolls = 10
)

// roll holds the latest report of each other node. Reports pass between all nodes
// and need no leader, so they still tell who is where when the quorum is lost.
type roll struct {
	mu    sync.Mutex
	heard map[string]heard
	// vouched is when a leader last called this node healthy.
	vouched time.Time
}

// heard has no Report if the node has not been heard from.
type heard struct {
	*store.Report
	at time.Time
}

func (h heard) isFresh() bool {
	return h.Report != nil && time.Since(h.at) < freshFor
}

func (r *roll) of(id string) heard {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.heard[id]
}

func (r *roll) note(report *store.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard == nil {
		r.heard = map[string]heard{}
	}
	r.heard[report.Node.Id] = heard{report, time.Now()}
	if report.YouAreHealthy {
		r.vouched = time.Now()
	}
}

func (r *roll) isVouchedFor() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.vouched) < freshFor
}

// contacts returns the peer addresses of the nodes that are heard from, and of those that they hear from.
func (r *roll) contacts() (own, theirs []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.heard {
		if h.isFresh() {
			own, theirs = append(own, h.Node.PeerAddr), append(theirs, h.Contacts...)
		}
	}
	return own, theirs
}

// leads returns the addresses at which others reach a node that this one does not.
func (r *roll) leads(self string) []string {
	own, theirs := r.contacts()
	slices.Sort(theirs)
	return slices.DeleteFunc(slices.Compact(theirs), func(addr string) bool { return addr == self || slices.Contains(own, addr) })
}

// locate returns a peer at the address that it last gave, to this node or else to the cluster.
func (n *Node) locate(peer wire.Peer) wire.Peer {
	if h := n.roll.of(peer.ID); h.Report != nil {
		peer.Addr = h.Node.PeerAddr
		return peer
	}
	for _, node := range n.members() {
		if node.Id == peer.ID {
			peer.Addr = node.PeerAddr
		}
	}
	return peer
}

// redirected lets Raft reach a node that has moved. Raft's configuration keeps the first address:
// a change there needs a quorum first, and races with the replication to that node.
type redirected struct {
	raft.StreamLayer
	locate func(wire.Peer) wire.Peer
}

func (s redirected) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return s.StreamLayer.Dial(raft.ServerAddress(s.locate(wire.ParsePeer(string(address))).String()), timeout)
}

func (n *Node) callRoll() {
	for leaderless := 0; n.ctx.Err() == nil; sleep.For(n.ctx, rollEvery) {
		if _, leader := n.raft.LeaderWithID(); leader != "" {
			leaderless = 0
		} else if leaderless++; leaderless == lonelyRolls {
			n.log.Warn("there is no coordinator; start the nodes that are silent or, if they have moved, give their peer addresses as --peers",
				"silent", n.silent())
		}
		n.checkRoom()
		n.compareDigests()
		n.exchange()
	}
}

func (n *Node) silent() (nodes []string) {
	for _, node := range n.members() {
		if !n.reportOf(node.Id).isFresh() {
			nodes = append(nodes, node.Name+" at "+node.PeerAddr)
		}
	}
	return nodes
}

// exchange starts to trade reports with every other node. The result is closed when all have answered or failed.
func (n *Node) exchange() <-chan struct{} {
	// Either list can be ahead of the other. Where a member is now is for locate to say.
	others := map[string]wire.Peer{}
	for _, node := range n.members() {
		others[node.Id] = wire.Peer{ID: node.Id}
	}
	for id, server := range n.servers() {
		others[id] = wire.ParsePeer(string(server.Address))
	}
	delete(others, n.id)
	var calls sync.WaitGroup
	missing := false
	for id, peer := range others {
		missing = missing || !n.roll.of(id).isFresh()
		calls.Go(func() { n.trade(n.locate(peer)) })
	}
	if missing || len(others) == 0 {
		for _, addr := range append(n.roll.leads(n.config.Self.PeerAddr), n.config.Seeds...) {
			calls.Go(func() { n.trade(wire.Peer{Addr: addr}) })
		}
	}
	done := make(chan struct{})
	go func() {
		calls.Wait()
		close(done)
	}()
	return done
}

// trade's failure shows as a report that grows old.
func (n *Node) trade(with wire.Peer) {
	ctx, cancel := context.WithTimeout(n.ctx, freshFor)
	defer cancel()
	term := n.raft.CurrentTerm()
	leader, known := n.Leader()
	theirs, err := n.config.Network.Exchange(ctx, with, n.report(with.ID))
	if err == nil {
		n.hear(theirs)
	}
	switch {
	case !known || leader.ID != with.ID:
	case err == nil:
		n.refusedIn.Store(0)
	case errors.Is(err, syscall.ECONNREFUSED):
		n.refusedIn.Store(term)
	}
}

// Exchange takes in a member's report, and returns this node's.
func (n *Node) Exchange(theirs *store.Report) *store.Report {
	n.hear(theirs)
	return n.report(theirs.GetNode().GetId())
}

func (n *Node) hear(report *store.Report) {
	switch id := report.GetNode().GetId(); {
	case id == "" || id == n.id || n.ctx.Err() != nil:
	case report.YouAreRemoved:
		// If this is not stored, the node is told again when it next starts.
		_ = n.storage.facts.set(factRemoved, []byte{1})
		n.stop(removed(n.config.Dir))
	default:
		// Once the report is noted, votes may pass between the two nodes.
		n.checkAgainst(report)
		n.roll.note(report)
	}
}

var roles = map[raft.RaftState]api.Role{
	raft.Leader: api.Role_ROLE_COORDINATOR, raft.Follower: api.Role_ROLE_FOLLOWER, raft.Candidate: api.Role_ROLE_CANDIDATE,
}

// report is for the node with this id.
func (n *Node) report(to string) *store.Report {
	report := &store.Report{
		Node: n.config.Self, Marks: n.reportedMarks(), HeldBack: n.isHeldBack(),
		DiskLow: n.diskLow.Load(), MemoryLow: n.memory.low.Load(), Audits: n.auditor.digests(), VacantTerm: n.vacantTerm(),
		YouAreHealthy: n.proposer.Load() != nil && n.peers.isHealthy(raft.ServerID(to)),
	}
	report.Contacts, _ = n.roll.contacts()
	if reading := n.clockReading.Load(); reading != nil {
		report.ClockEpoch, report.ClockNs = reading.epoch, int64(reading.stamp)
	}
	n.replica.read(func(m fsm.Machine) {
		report.Epoch, report.Applied, report.YouAreRemoved = m.Header().Epoch, m.Index(), m.IsRemoved(to)
	})
	// In this order, a leader's last index is never one from before its epoch.
	_, last := n.storage.durable.get()
	report.LastTerm, report.LastIndex = last.term, n.raft.LastIndex()
	report.Role = roles[n.raft.State()]
	report.WallMs = time.Now().UnixMilli()
	return report
}

// reportOf is roll.of for any node, this one too.
func (n *Node) reportOf(id string) heard {
	if id == n.id {
		return heard{n.report(id), time.Now()}
	}
	return n.roll.of(id)
}
