package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/manifest"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/transport"
)

// confirmPause is how often a node that no coordinator has confirmed asks whether it was removed.
const confirmPause = 2 * time.Second

// manifestMember is a running node, as the nodes that have the cluster secret see it.
type manifestMember struct {
	folder  *folder
	running *cluster.Node
	network secretNetwork
	// founders is how many its own manifest has.
	founders int
	// admitting is held from the check of the cluster's size until the node has been added.
	admitting *sync.Mutex
}

// attend returns the handler with which a running node answers those that look for its cluster.
func (m *manifestNode) attend(ctx context.Context, f *folder, running *cluster.Node) func(*tls.Conn) {
	m.running = running
	member := manifestMember{f, running, secretNetwork{m.secret, f.key}, len(manifest.Founders(m.Seeds, m.Expect)), &sync.Mutex{}}
	go member.watchForRemoval(ctx, m.Seeds)
	return m.handler(func(caller string, request *store.ManifestRequest) *store.ManifestAnswer {
		return member.answer(ctx, caller, request)
	})
}

func (m manifestMember) answer(ctx context.Context, caller string, request *store.ManifestRequest) *store.ManifestAnswer {
	answer := &store.ManifestAnswer{
		Node: m.folder.member(), ClusterId: m.folder.ClusterID,
		CoordinatorAddr: m.running.CoordinatorAddr(), YouAreRemoved: m.running.IsRemoved(caller),
	}
	if request.Join == nil || answer.YouAreRemoved {
		return answer
	}
	if err := m.admit(ctx, caller, request.Join); err != nil {
		answer.Refusal = err.Error()
		return answer
	}
	joined := &store.JoinResponse{Header: m.running.Header()}
	if refusal := transport.AddCA(ctx, m.running, m.folder.keys, caller, joined); refusal != nil {
		answer.Refusal = refusal.Message
		return answer
	}
	answer.Genesis, answer.Joined = m.running.GenesisFor(caller), joined
	return answer
}

// admit returns nil once the caller is a member. That needs no quorum if it is one already, since a founder's vote may be
// needed for the first election.
func (m manifestMember) admit(ctx context.Context, caller string, node *store.Node) error {
	switch {
	case node.Id != caller:
		return errors.New("the node's id is not that of its key")
	case m.running.HasMember(caller):
		return nil
	case !m.running.Coordinates():
		return errors.New("it knows no coordinator, which needs most of the voters running")
	}
	ctx, cancel := context.WithTimeout(ctx, admitTimeout)
	defer cancel()
	reply := m.network.AskAll(ctx, []string{node.PeerAddr}, &store.ManifestRequest{})[0]
	switch {
	case reply.Err != nil:
		return fmt.Errorf("it cannot reach this node at %s: %w", node.PeerAddr, reply.Err)
	case reply.Node.Id != caller:
		return fmt.Errorf("%s leads it to another node, named %s; give each node an address of its own", node.PeerAddr, reply.Node.Name)
	}
	m.admitting.Lock()
	defer m.admitting.Unlock()
	if names := m.running.MemberNames(); !slices.Contains(names, node.Name) {
		// The new node has the newest manifest, which this one may get only when it restarts.
		if err := manifest.CheckSize(cmp.Or(len(reply.Founders), m.founders), len(names)+1); err != nil {
			return err
		}
	}
	if refusal := m.running.Admit(ctx, node); refusal != nil {
		return errors.New(refusal.Message)
	}
	return nil
}

// watchForRemoval finds out whether the node was removed while it was down. Reports usually say so first, but they
// cannot once the cluster has replaced its CA.
func (m manifestMember) watchForRemoval(ctx context.Context, peers []string) {
	for {
		select {
		case <-m.running.Done():
			return
		case <-time.After(confirmPause):
		}
		if m.running.WasConfirmed() {
			return
		}
		for _, reply := range m.network.AskAll(ctx, peers, &store.ManifestRequest{}) {
			if reply.GetYouAreRemoved() && reply.ClusterId == m.folder.ClusterID {
				m.running.MarkRemoved()
				return
			}
		}
	}
}
