package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// silentTimeouts is for how many election timeouts a member must be silent before a node at another address may take its name.
const silentTimeouts = 60

// Admit adds a node to the cluster, in place of any member of the same name that is gone. Only the coordinator can.
// The caller has checked that the node has the cluster secret, and that its peer address leads to it.
//
// The entry commits under the voters that include the former member, so a quorum of them has every earlier write.
func (n *Node) Admit(ctx context.Context, node *store.Node) *api.Error {
	if !n.Coordinates() {
		return noCoordinator()
	}
	request := &store.AdmitNodeRequest{Node: node}
	for _, member := range n.members() {
		if member.Name != node.Name || member.Id == node.Id {
			continue
		}
		if refusal := n.checkGone(member, node.PeerAddr); refusal != nil {
			return refusal
		}
		request.Replaces = member.Id
	}
	refusal := n.submitOwn(ctx, "AdmitNode", request)
	if refusal == nil {
		n.log.Info("a node has joined", "node", node.Name, "id", node.Id, "replaces", request.Replaces)
	}
	return refusal
}

// checkGone returns nil if a member may be replaced by the node that answers at an address.
func (n *Node) checkGone(member *store.Node, newAddr string) *api.Error {
	peer := n.locate(wire.Peer{ID: member.Id})
	if member.Id != n.id {
		n.exchangeWith(peer)
	}
	report := n.reportOf(member.Id)
	if report.isFresh() || n.transport.IsHealthy(member.Id) {
		return refuse.With(api.ReasonAlreadyExists,
			"the cluster has a node named %s at %s, which has just been heard from; if that is still running, choose another name",
			member.Name, peer.Addr)
	}
	if peer.Addr == newAddr {
		return nil
	}
	// It may only be restarting.
	silentSince := report.at
	if report.Report == nil {
		first, _ := n.contested.LoadOrStore(member.Id, time.Now())
		silentSince = first.(time.Time)
	}
	if limit := silentTimeouts * n.electionTimeout(); time.Since(silentSince) < limit {
		return refuse.With(api.ReasonAlreadyExists,
			"the cluster has a node named %s at %s, which is replaced once it has been silent for %v", member.Name, peer.Addr, limit)
	}
	return nil
}

// Coordinates reports whether this node is the coordinator.
func (n *Node) Coordinates() bool {
	return n.proposer.Load() != nil
}

// CoordinatorAddr returns the present peer address of the other node that this one takes for the leader, or "".
func (n *Node) CoordinatorAddr() string {
	if leader, known := n.Leader(); known {
		return n.locate(leader).Addr
	}
	return ""
}

// HasMember reports whether this node's state has a member with this id.
func (n *Node) HasMember(id string) bool {
	return slices.ContainsFunc(n.members(), func(member *store.Node) bool { return member.Id == id })
}

// MemberNames returns the names of the members in this node's state.
func (n *Node) MemberNames() (names []string) {
	for _, member := range n.members() {
		names = append(names, member.Name)
	}
	return names
}

// GenesisFor returns the cluster's first batch, if the node with this id is among its founders and the log still has it.
func (n *Node) GenesisFor(id string) *store.Batch {
	entry, err := n.store.Entry(fsm.GenesisIndex)
	if err != nil {
		return nil
	}
	genesis, err := decode(entry)
	if err != nil || !slices.ContainsFunc(foundersOf(genesis), func(founder *store.Node) bool { return founder.GetId() == id }) {
		return nil
	}
	return genesis
}

// WasConfirmed reports whether this node has coordinated, or a coordinator has taken it for a member, since it was opened.
// If so, any removal came while it ran.
func (n *Node) WasConfirmed() bool {
	return n.confirmed.Load()
}

// MarkRemoved stops the node with ErrRemoved, and makes every later Open of its folder fail so.
func (n *Node) MarkRemoved() {
	n.store.MarkRemoved()
}
