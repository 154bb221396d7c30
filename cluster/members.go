package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const admitEvery = 100 * time.Millisecond

// admitMembers brings Raft's configuration in line with the replicated list of
// nodes, for as long as this node coordinates. A join that an election cuts
// short is thus finished by the next coordinator.
func (n *Node) admitMembers(ctx context.Context) {
	for ; ctx.Err() == nil; sleep.For(ctx, admitEvery) {
		var nodes []*store.Node
		n.replica.read(func(m *fsm.Machine) { nodes = m.Nodes() })
		servers := n.servers()
		for _, node := range nodes {
			if err := n.admit(ctx, node, servers); err != nil && ctx.Err() == nil {
				n.log.Warn("cannot admit a node yet", "node", node.Name, "error", err)
			}
		}
	}
}

// admit gives a node a vote only once it has caught up. Before, the quorum would wait for it.
func (n *Node) admit(ctx context.Context, node *store.Node, servers map[string]raft.Server) error {
	id := raft.ServerID(node.Id)
	switch server, known := servers[node.Id]; {
	case !known:
		return await(ctx, n.raft.AddNonvoter(id, addressOf(node), 0, rpcTimeout))
	case server.Suffrage != raft.Voter && n.peers.isHealthy(id):
		n.log.Info("a node has caught up and gets its vote", "node", node.Name)
		return await(ctx, n.raft.AddVoter(id, addressOf(node), 0, rpcTimeout))
	}
	return nil
}

func (n *Node) servers() map[string]raft.Server {
	servers := map[string]raft.Server{}
	for _, server := range n.raft.GetConfiguration().Configuration().Servers {
		servers[string(server.ID)] = server
	}
	return servers
}

// addHealth completes the state machine's GetStatus reply with what only the leader knows.
func (n *Node) addHealth(reply []byte) []byte {
	var status api.GetStatusResponse
	if proto.Unmarshal(reply, &status) != nil {
		return reply
	}
	servers := n.servers()
	for _, node := range status.Nodes {
		server, known := servers[node.Id]
		node.Voter = known && server.Suffrage == raft.Voter
		node.Healthy = node.Id == n.id || n.peers.isHealthy(raft.ServerID(node.Id))
	}
	if completed, err := proto.Marshal(&status); err == nil {
		return completed
	}
	return reply
}
