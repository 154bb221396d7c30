package testcluster

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/transport"
)

// Node is one member, running or not.
type Node struct {
	Name, Dir, URL string
	Key            pki.Key
	// KeysDir holds its CA. It is apart from Dir, which tests copy and damage.
	KeysDir string
	// Clients and Peers are its ports. Cutting Peers also cuts the node's own calls to its peers.
	Clients, Peers *Gate
	// These apply at the next start.
	ElectionTimeout time.Duration
	Seeds           []string
	MinFreeBytes    uint64
	Memory          cluster.Memory
	// Running is nil while the node is stopped.
	Running *cluster.Node

	cluster *Cluster
	stop    func() error
}

// Member returns the node as the cluster records it.
func (n *Node) Member() *store.Node {
	return &store.Node{Id: n.Key.NodeID(), Name: n.Name, Url: n.URL, PeerAddr: n.Peers.Addr(), Level: store.Level}
}

// Start runs the node on its folder.
func (n *Node) Start() {
	n.cluster.t.Helper()
	n.cluster.must(n.TryStart())
}

// TryStart is Start for a folder that may be damaged.
func (n *Node) TryStart() error {
	c := n.cluster
	keys, err := pki.OpenKeyring(n.KeysDir)
	if err != nil {
		return err
	}
	peers, err := transport.NewPeers(n.Peers.listen(), n.Peers.Addr(), keys, n.Key)
	if err != nil {
		return err
	}
	running, err := cluster.Open(cluster.Config{
		Dir: n.Dir, Self: n.Member(), Network: gatedStream{peers, n.Peers}, Seeds: n.Seeds, Logger: c.log.Named(n.Name),
		SnapshotBytes: c.options.SnapshotBytes, VerifyEvery: c.options.VerifyEvery, MinFreeBytes: n.MinFreeBytes,
		ElectionTimeout: n.ElectionTimeout, Memory: n.Memory,
	})
	if err != nil {
		return errors.Join(err, peers.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	config := transport.Config{
		Node: running, Peers: peers, Clients: n.Clients.listen(), URL: n.URL, Drain: c.options.Drain, CallerTimeout: c.options.CallerTimeout,
		Proxy: c.options.Proxy,
	}
	go func() { served <- transport.Serve(ctx, config) }()
	n.Running, n.stop = running, func() error {
		cancel()
		return errors.Join(<-served, running.Close())
	}
	return nil
}

// AwaitToken waits until the node has applied the entry that added a token.
func (n *Node) AwaitToken(token string) {
	n.cluster.t.Helper()
	n.cluster.Eventually(n.Name+" to know the token", func() bool { return n.Running.SwarmOf(secret.Hash(token), "") != "" })
}

// Move gives a stopped node new ports.
func (n *Node) Move() {
	n.Clients, n.Peers = newGate(n.cluster.t), newGate(n.cluster.t)
	if n.URL = "http://" + n.Clients.Addr(); n.cluster.options.TLS {
		n.URL = "https://" + n.Clients.Addr()
	}
}

// Stop ends the node, with no warning unless the cluster drains. It returns why the node had failed, if it had.
func (n *Node) Stop() error {
	if n.Running == nil {
		return nil
	}
	n.Running = nil
	return n.stop()
}

var errCutOff = errors.New("the test has cut this node off")

type gatedStream struct {
	*transport.Peers
	gate *Gate
}

func (s gatedStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := s.Peers.Dial(address, timeout)
	if err != nil {
		return nil, err
	}
	if conn, ok := s.gate.adopt(conn); ok {
		return conn, nil
	}
	return nil, errCutOff
}

func (s gatedStream) Exchange(ctx context.Context, to wire.Peer, own *store.Report) (*store.Report, error) {
	if s.gate.silencesDialled() {
		return nil, errCutOff
	}
	return s.Peers.Exchange(ctx, to, own)
}
