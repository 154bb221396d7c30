package transport

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// This file has the only two ways in which a CA's key leaves a node, and implements cluster.CAKeys.

const caKeyPath = "/ruche.store.v1.Peer/CAKey"

// caFor returns the CA with this hash, or nil, for the node that has proved it holds the key behind id.
// A certificate is not enough, since whoever has the old CA's key can make one.
func caFor(node *cluster.Node, keys *pki.Keyring, id, hash string) *pki.CA {
	if !node.MayHaveCAKey(id, hash) {
		return nil
	}
	return keys.Find(hash)
}

// AddCA completes the reply to a join by the node with this id. A node that is behind the reply's header waits first, or it could
// hand out a CA that has been replaced.
func AddCA(ctx context.Context, node *cluster.Node, keys *pki.Keyring, id string, response *store.JoinResponse) *api.Error {
	ca := caFor(node, keys, id, node.AwaitCA(ctx, response.Header))
	if ca == nil {
		return refuse.With(api.ReasonNoCoordinator, "the node that was asked has not caught up with the cluster; try again")
	}
	response.CaCertificate, response.CaKey = ca.PEM(), ca.Key.PEM()
	return nil
}

func (r *router) caKeyHandler(id string) http.Handler {
	return connect.NewUnaryHandlerSimple(caKeyPath, func(_ context.Context, req *store.CAKeyRequest) (*store.CAKeyResponse, error) {
		ca := caFor(r.node, r.peers.keys, id, req.Hash)
		if ca == nil {
			return nil, r.wrap(refuse.With(api.ReasonForbidden, "this node lacks that CA's key, or does not know the caller as a member"))
		}
		return &store.CAKeyResponse{Key: ca.Key.PEM()}, nil
	}, connect.WithReadMaxBytes(maxPeerBytes))
}

// CAHashes implements cluster.CAKeys.
func (p *Peers) CAHashes() (current, next string) {
	return *p.caInUse.Load(), p.keys.Next().Hash()
}

// MakeCA implements cluster.CAKeys.
func (p *Peers) MakeCA() (*api.CARotation, error) {
	next, rotation, err := p.keys.Current().Successor()
	if err != nil {
		return nil, err
	}
	return rotation, p.keys.Stage(next)
}

// FetchCA implements cluster.CAKeys. The key must match the logged certificate, so it does not matter who sends it.
func (p *Peers) FetchCA(ctx context.Context, from wire.Peer, rotation *store.Rotation) error {
	life, hangUp := context.WithCancel(p.ctx)
	defer hangUp()
	reply, err := callPeer[store.CAKeyResponse](ctx, p.client(life, from, pipeline.Quiet), from.Addr, caKeyPath, "", &store.CAKeyRequest{Hash: rotation.Hash})
	if err != nil {
		return err
	}
	next, err := pki.ParseCA([]byte(rotation.Certificate), reply.Key)
	if err != nil {
		return err
	}
	return p.keys.Stage(next)
}

// PromoteCA implements cluster.CAKeys. Members' connections stay, so no forwarded call is lost.
func (p *Peers) PromoteCA() error {
	next := p.keys.Next()
	if err := p.issueCertificate(next); err != nil {
		return err
	}
	if err := p.keys.Promote(); err != nil {
		return err
	}
	for conn, state := range p.callers.Range {
		if !p.isMember(state.(*tls.ConnectionState)) {
			_ = conn.(net.Conn).Close()
		}
	}
	// Whoever answered at a seed's address was accepted for its certificate alone.
	for to, client := range p.clients.Range {
		if !p.isListed(to.(wire.Peer).ID) {
			p.clients.Delete(to)
			client.(*reportClient).hangUp()
		}
	}
	p.caInUse.Store(new(next.Hash()))
	return nil
}

// callerConn is a connection to the peer port. It leaves the map of open ones when it is closed.
type callerConn struct {
	net.Conn
	open *sync.Map
}

func (c *callerConn) Close() error {
	c.open.Delete(c)
	return c.Conn.Close()
}
