package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// protocolRaft marks, in the TLS handshake, a connection that carries Raft and not HTTP/2.
	protocolRaft     = "ruche-raft/1"
	protocolHTTP     = "h2"
	handshakeTimeout = 5 * time.Second
	acceptRetry      = 50 * time.Millisecond
)

// Peers is the peer port, and the network that package cluster runs over.
type Peers struct {
	*connQueue
	http *connQueue

	*identity
	socket net.Listener
	// clients maps each wire.Peer that reports are sent to, to its *reportClient.
	clients sync.Map
	// callers maps each *callerConn that is open to its *tls.ConnectionState.
	callers sync.Map
	// caInUse is the hash of the current CA, once no connection is left that only an earlier one vouches for.
	caInUse atomic.Pointer[string]
	// node is set once it runs. It knows who is a member, and who has been removed.
	node atomic.Pointer[cluster.Node]
	// manifest is set once a node that has the cluster secret runs.
	manifest atomic.Pointer[func(*tls.Conn)]
}

// identity is what a member proves itself with, and checks others against.
type identity struct {
	keys        *pki.Keyring
	key         pki.Key
	certificate atomic.Pointer[tls.Certificate]
	// isListed reports whether an id is known to be a member's.
	isListed func(id string) bool
}

func newIdentity(keys *pki.Keyring, key pki.Key, isListed func(id string) bool) (*identity, error) {
	i := &identity{keys: keys, key: key, isListed: isListed}
	return i, i.issueCertificate(keys.Current())
}

func (i *identity) issueCertificate(ca *pki.CA) error {
	certificate, err := ca.NodeCertificate(i.key)
	if err == nil {
		i.certificate.Store(&certificate)
	}
	return err
}

// NewPeers takes over a listener. addr is the host:port that the node advertises for it.
func NewPeers(socket net.Listener, addr string, keys *pki.Keyring, key pki.Key) (_ *Peers, err error) {
	self := wire.Peer{ID: key.NodeID(), Addr: addr}
	p := &Peers{connQueue: newConnQueue(self), http: newConnQueue(self), socket: limitConnections(socket, 1)}
	p.identity, err = newIdentity(keys, key, func(id string) bool {
		node := p.node.Load()
		return node != nil && node.IsListed(id)
	})
	if err != nil {
		return nil, err
	}
	p.caInUse.Store(new(keys.Current().Hash()))
	go p.listen()
	return p, nil
}

func (p *Peers) listen() {
	config := &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.certificate.Load(), nil },
		MinVersion:     tls.VersionTLS13,
		NextProtos:     []string{protocolRaft, protocolHTTP, clustersecret.Protocol},
		// A joining node has only its own signature, so membership is checked for each use.
		ClientAuth: tls.RequireAnyClientCert,
	}
	acceptEach(p.socket, func(conn net.Conn) { p.demux(tls.Server(&callerConn{conn, &p.callers}, config)) })
}

// acceptEach serves each connection on a goroutine of its own, until the socket is closed.
func acceptEach(socket net.Listener, serve func(net.Conn)) {
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptRetry)
			continue
		}
		go serve(conn)
	}
}

// demux passes a new connection to Raft, to the HTTP server or to the manifest's handler.
func (p *Peers) demux(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	err := conn.HandshakeContext(ctx)
	state := conn.ConnectionState()
	if err == nil {
		// This comes before the checks, so a change of CA either finds the connection or is seen by them.
		p.callers.Store(conn.NetConn(), &state)
	}
	switch {
	case err == nil && state.NegotiatedProtocol == protocolHTTP:
		p.http.offer(conn)
	case err == nil && state.NegotiatedProtocol == protocolRaft && p.isMember(&state) && !p.isRemoved(&state):
		// Raft does not close its connections when it shuts down.
		p.offer(pipeline.CloseWith(p.ctx, conn))
	case err == nil && state.NegotiatedProtocol == clustersecret.Protocol && p.manifest.Load() != nil:
		(*p.manifest.Load())(conn)
	default:
		_ = conn.Close()
	}
}

func (p *Peers) isRemoved(state *tls.ConnectionState) bool {
	node := p.node.Load()
	return node != nil && node.IsRemoved(pki.NodeID(state.PeerCertificates[0]))
}

// isMember also accepts a listed node whichever CA signed its certificate, since the handshake has proved that it holds the key
// behind its id. So members stay connected while they change CA, each in its own time.
func (i *identity) isMember(state *tls.ConnectionState) bool {
	if state == nil || len(state.PeerCertificates) == 0 {
		return false
	}
	return i.keys.Trusts(state.PeerCertificates[0]) || i.isListed(pki.NodeID(state.PeerCertificates[0]))
}

// clientTLS accepts only the node with this id, if one is given. A wiped node
// at the same address has another, so it is never asked for its vote.
func (i *identity) clientTLS(to wire.Peer, protocol string) *tls.Config {
	return &tls.Config{
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return i.certificate.Load(), nil },
		MinVersion:           tls.VersionTLS13,
		NextProtos:           []string{protocol},
		// Nodes are known by their keys, not by host names; the check below replaces the usual one.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !i.isMember(&state) {
				return fmt.Errorf("the node at %s belongs to another cluster, or one of the two was removed before the CA was replaced", to.Addr)
			}
			if id := pki.NodeID(state.PeerCertificates[0]); to.ID != "" && id != to.ID {
				return fmt.Errorf("the node at %s is %s, not %s; its data folder has been replaced", to.Addr, id, to.ID)
			}
			return nil
		},
	}
}

// Dial connects Raft to the node at id@host:port.
func (p *Peers) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	to := wire.ParsePeer(string(address))
	conn, err := (&tls.Dialer{Config: p.clientTLS(to, protocolRaft)}).DialContext(ctx, "tcp", to.Addr)
	if err != nil {
		return nil, err
	}
	return pipeline.CloseWith(p.ctx, conn), nil
}

// Close frees the port and drops Raft's connections.
func (p *Peers) Close() error {
	err := p.socket.Close()
	if errors.Is(err, net.ErrClosed) {
		err = nil
	}
	return errors.Join(err, p.connQueue.Close(), p.http.Close())
}

// connQueue is a listener for connections that have been accepted elsewhere.
type connQueue struct {
	addr     net.Addr
	accepted chan net.Conn
	ctx      context.Context
	stop     context.CancelFunc
}

func newConnQueue(addr net.Addr) *connQueue {
	c := &connQueue{addr: addr, accepted: make(chan net.Conn)}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *connQueue) offer(conn net.Conn) {
	select {
	case c.accepted <- conn:
	case <-c.ctx.Done():
		_ = conn.Close()
	}
}

// Accept returns the next connection.
func (c *connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-c.accepted:
		return conn, nil
	case <-c.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Addr returns id@host:port.
func (c *connQueue) Addr() net.Addr {
	return c.addr
}

func (c *connQueue) Close() error {
	c.stop()
	return nil
}
