package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	reconcileInterval = 100 * time.Millisecond
	// caughtUpTimeout is how long voters have to show that they are alive and have caught up.
	caughtUpTimeout = 3 * time.Second
)

// reconcileLoop runs on the leader. It keeps the replicated list of nodes in line with what the nodes report of themselves,
// and Raft's configuration in line with that list. If an election interrupts a change, the next leader finishes it.
func (n *Node) reconcileLoop(ctx context.Context) {
	log := quietlog.New(n.log)
	for range sleep.Rounds(ctx, n.reconcileDue, reconcileInterval) {
		err := n.reconcileMembers(ctx)
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot change the membership yet", "error", err)
		}
		// Nothing signals that a new node has caught up, so a change that is under way is polled.
		if err != nil || len(n.voters()) != len(n.members()) {
			sleep.Wake(n.reconcileDue)
		}
	}
}

// reconcileMembers makes at most one change.
func (n *Node) reconcileMembers(ctx context.Context) error {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	servers := n.transport.Servers()
	// Removals come first. If a replacement got its vote beside its former self, losing it again would cost the quorum.
	for id, server := range servers {
		if n.IsRemoved(id) {
			return await(ctx, n.raft.RemoveServer(server.ID, 0, raftnet.RPCTimeout))
		}
	}
	for _, node := range n.members() {
		if own := n.selfDescription(node.Id); own != nil && !proto.Equal(own, node) {
			if refusal := n.submitOwn(ctx, "UpdateNode", &store.UpdateNodeRequest{Node: own}); refusal != nil {
				return refusal
			}
			n.log.Info("a node has new addresses or a new build",
				"node", node.Name, "clients", own.Url, "peers", own.PeerAddr, "version", own.Version)
			return nil
		}
		id := raft.ServerID(node.Id)
		switch server, known := servers[node.Id]; {
		case !known:
			// It gets no vote yet, or the quorum would wait for it.
			return await(ctx, n.raft.AddNonvoter(id, serverOf(node).Address, 0, raftnet.RPCTimeout))
		case server.Suffrage != raft.Voter && n.transport.IsHealthy(node.Id):
			n.log.Info("a node has caught up and gets its vote", "node", node.Name)
			return await(ctx, n.raft.AddVoter(id, server.Address, 0, raftnet.RPCTimeout))
		}
	}
	return nil
}

// selfDescription returns the addresses and the build that a node has lately reported, or nil.
func (n *Node) selfDescription(id string) *store.Node {
	if id == n.id {
		return n.config.Self
	}
	if report := n.reports.of(id); report.isFresh() {
		return report.Node
	}
	return nil
}

func (n *Node) members() (nodes []*store.Node) {
	n.replica.read(func(m fsm.Machine) { nodes = m.Nodes() })
	return nodes
}

// IsRemoved reports whether this node knows that the one with this id was removed.
func (n *Node) IsRemoved(id string) (removed bool) {
	n.replica.read(func(m fsm.Machine) { removed = m.IsRemoved(id) })
	return removed
}

// voters returns the ids of the voters in Raft's latest configuration.
func (n *Node) voters() (ids []string) {
	for id, server := range n.transport.Servers() {
		if server.Suffrage == raft.Voter {
			ids = append(ids, id)
		}
	}
	return ids
}

func without(ids []string, id string) []string {
	return slices.DeleteFunc(ids, func(other string) bool { return other == id })
}

func quorum(voters int) int {
	return voters/2 + 1
}

// awaitCaughtUp waits for enough of some nodes to show that they have caught up, and returns those
// that have. It counts only answers from now on: a node that died a moment ago still looks healthy.
func (n *Node) awaitCaughtUp(ctx context.Context, ids []string, enough int) (caughtUp []string) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, caughtUpTimeout)
	defer cancel()
	n.poll(ctx, func() bool {
		caughtUp = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
			return id != n.id && !n.transport.CaughtUpAt(id).After(began)
		})
		return len(caughtUp) >= min(enough, len(ids)) || n.raft.State() != raft.Leader
	})
	return caughtUp
}

// removeNode takes the node out of Raft's configuration, and then out of the state. If an election comes
// between the two, the node is added to Raft again, and the caller repeats the call.
func (n *Node) removeNode(ctx context.Context, request *fsm.Request) Reply {
	var (
		node      *store.Node
		mayReplay bool
		refusal   *api.Error
	)
	n.replica.read(func(m fsm.Machine) { node, mayReplay, refusal = m.NodeToRemove(request) })
	if refusal != nil {
		// The refusal is right only if this node's state is current, which a linearizable read proves.
		return Reply{Err: cmp.Or(n.submitOwn(ctx, "Describe", &api.DescribeRequest{}), refusal)}
	}
	if node == nil {
		return n.submitAndWait(ctx, &call{Request: request})
	}
	n.configMu.Lock()
	defer n.configMu.Unlock()
	if refusal := n.checkRemoval(ctx, node); refusal != nil {
		return Reply{Err: refusal}
	}
	if mayReplay {
		// It may be a retry, which must change nothing. If it does remove the node, reconcileMembers updates Raft.
		return n.submitAndWait(ctx, &call{Request: request})
	}
	if node.Id == n.id {
		// A leader does not remove itself. The call is retried, and reaches the next leader.
		if refusal := n.handOver(ctx, without(n.voters(), n.id)); refusal != nil {
			return Reply{Err: refusal}
		}
		return Reply{Err: noCoordinator()}
	}
	if err := await(n.ctx, n.raft.RemoveServer(raft.ServerID(node.Id), 0, raftnet.RPCTimeout)); err != nil {
		return Reply{Err: noCoordinator()}
	}
	reply := n.submitAndWait(n.ctx, &call{Request: request})
	if reply.Err == nil {
		n.log.Info("a node has been removed", "node", node.Name)
	}
	return reply
}

func (n *Node) checkRemoval(ctx context.Context, node *store.Node) *api.Error {
	left := without(n.voters(), node.Id)
	if len(left) == 0 {
		return refuse.With(api.ReasonUnsafeChange, "%s is the only voter; join another first, and wait until it is healthy", node.Name)
	}
	caughtUp := n.awaitCaughtUp(ctx, left, quorum(len(left)))
	switch {
	case n.proposer.Load() == nil || n.raft.State() != raft.Leader || ctx.Err() != nil:
		return noCoordinator()
	case len(caughtUp) >= quorum(len(left)):
		return nil
	}
	absent := slices.DeleteFunc(slices.Clone(left), func(id string) bool { return slices.Contains(caughtUp, id) })
	return refuse.With(api.ReasonUnsafeChange,
		"without %s, the cluster would need %d of its %d voters and have %d; first bring back or remove %s",
		node.Name, quorum(len(left)), len(left), len(caughtUp), n.names(absent))
}

// names lists the members that have these ids.
func (n *Node) names(ids []string) string {
	var names []string
	for _, node := range n.members() {
		if slices.Contains(ids, node.Id) {
			names = append(names, node.Name)
		}
	}
	return strings.Join(names, ", ")
}
