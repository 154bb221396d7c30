package rig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	relayTimeout = 5 * time.Second
	// maxRepeatBytes bounds a request that is kept to be sent again.
	maxRepeatBytes = 8 << 20
)

// relays is a network that needs no root. Each node advertises a relay's address. The relay terminates TLS with the
// nodes' own keys, so it knows which node is calling and where each request ends.
type relays struct {
	rig  *Rig
	host string
	port int
	ctx  context.Context
	stop context.CancelFunc
	// cut holds the directions that are cut, each as a [2]int of slot indexes: from and to.
	cut      sync.Map
	degraded atomic.Bool
}

func newRelays(r *Rig) *relays {
	// The ports lie below those that systems give to outgoing connections.
	s := &relays{rig: r, host: "127.0.0.1", port: 10_000 + rand.IntN(20_000)}
	if runtime.GOOS == "linux" {
		// Linux has all of loopback, so concurrent runs do not collide.
		s.host = fmt.Sprintf("127.%d.%d.1", 1+rand.IntN(254), rand.IntN(256))
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *relays) assignAddresses(n *Node) error {
	addr := func(i int) string { return net.JoinHostPort(s.host, strconv.Itoa(s.port+3*n.Index+i)) }
	n.URL, n.listen = "http://"+addr(0), addr(2)
	n.addresses = []string{"--client-addr", addr(0), "--peer-addr", addr(1), "--peer-listen", n.listen}
	listener, err := net.Listen("tcp", addr(1))
	if err != nil {
		return err
	}
	context.AfterFunc(s.ctx, func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			// A failure is a connection that drops, which the nodes must tolerate.
			go func() { _ = s.relay(pipeline.CloseWith(s.ctx, conn), n) }()
		}
	}()
	return nil
}

func (s *relays) Cut(from, to *Node) error {
	s.cut.Store([2]int{from.Index, to.Index}, true)
	return nil
}

func (s *relays) Degrade() error {
	s.degraded.Store(true)
	return nil
}

func (s *relays) Heal() error {
	s.cut.Clear()
	s.degraded.Store(false)
	return nil
}

func (s *relays) close() {
	s.stop()
}

func keyOf(n *Node) (pki.Key, error) {
	return keyIn(n, "node.key")
}

func keyIn(n *Node, file string) (pki.Key, error) {
	data, err := os.ReadFile(filepath.Join(n.Dir(), file))
	if err != nil {
		return pki.Key{}, err
	}
	return pki.ParseKey(data)
}

// impersonate returns a TLS config with the identity of the node now in slot n, signed by the CA in member's folder.
func impersonate(n, member *Node, protocols ...string) (*tls.Config, error) {
	cert, certErr := os.ReadFile(filepath.Join(member.Dir(), "ca.pem"))
	caKey, caKeyErr := os.ReadFile(filepath.Join(member.Dir(), "ca.key"))
	ca, caErr := pki.ParseCA(cert, caKey)
	key, keyErr := keyOf(n)
	if err := errors.Join(certErr, caKeyErr, caErr, keyErr); err != nil {
		return nil, err
	}
	own, err := ca.NodeCertificate(key)
	// Both ends are the rig's own processes.
	return &tls.Config{
		Certificates: []tls.Certificate{own}, NextProtos: protocols, ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
	}, err
}

func (s *relays) relay(conn net.Conn, to *Node) error {
	defer conn.Close()
	caller := tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, clustersecret.Protocol) {
			return impersonateApplicant(to)
		}
		return impersonate(to, to, hello.SupportedProtos...)
	}})
	if err := caller.HandshakeContext(s.ctx); err != nil {
		return err
	}
	state := caller.ConnectionState()
	if state.NegotiatedProtocol == clustersecret.Protocol {
		return s.relayManifest(caller, to)
	}
	for _, from := range s.rig.Slots {
		if key, err := keyOf(from); err == nil && key.NodeID() == pki.NodeID(state.PeerCertificates[0]) {
			return (&link{relays: s, from: from, to: to, protocol: state.NegotiatedProtocol}).carry(caller)
		}
	}
	return errors.New("the caller is no node of the rig")
}

// link is one relayed connection.
type link struct {
	*relays
	from, to *Node
	protocol string

	mu sync.Mutex
	// request is what the caller has sent since the last reply. Raft's requests and replies alternate.
	request []byte
}

func (l *link) dial() (net.Conn, error) {
	config, err := impersonate(l.from, l.to, l.protocol)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(l.ctx, relayTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", l.to.listen)
	if err != nil {
		return nil, err
	}
	return pipeline.CloseWith(l.ctx, conn), nil
}

func (l *link) carry(caller net.Conn) error {
	callee, err := l.dial()
	if err != nil {
		return err
	}
	defer callee.Close()
	go func() {
		defer caller.Close()
		l.pump(caller, callee, [2]int{l.to.Index, l.from.Index}, func([]byte) { l.replied() })
	}()
	l.pump(callee, caller, [2]int{l.from.Index, l.to.Index}, l.requested)
	return nil
}

// pump holds bytes back while their direction is cut, as TCP would. They may then arrive long after their sender gave up.
func (l *link) pump(to io.Writer, from io.Reader, direction [2]int, saw func([]byte)) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !l.pass(direction) {
			return
		}
		if l.degraded.Load() && rand.IntN(4) == 0 {
			if rand.IntN(20) == 0 {
				return
			}
			time.Sleep(rand.N(40 * time.Millisecond))
		}
		saw(buffer[:n])
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (s *relays) pass(direction [2]int) bool {
	for {
		if _, cut := s.cut.Load(direction); !cut {
			return true
		}
		if !sleep.For(s.ctx, 10*time.Millisecond) {
			return false
		}
	}
}

func (l *link) requested(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.protocol != "h2" && len(l.request) < maxRepeatBytes {
		l.request = append(l.request, data...)
	}
}

// replied sometimes delivers the request again later, on a new connection. A large request, such as a snapshot, is rare
// and so is always duplicated.
func (l *link) replied() {
	l.mu.Lock()
	request := l.request
	l.request = nil
	l.mu.Unlock()
	if len(request) == 0 || !l.degraded.Load() || len(request) < 64<<10 && rand.IntN(8) > 0 {
		return
	}
	time.AfterFunc(rand.N(2*time.Second), func() {
		if !l.pass([2]int{l.from.Index, l.to.Index}) {
			return
		}
		if conn, err := l.dial(); err == nil {
			defer conn.Close()
			// Nobody waits for the answer.
			_ = conn.SetDeadline(time.Now().Add(relayTimeout))
			_, _ = conn.Write(request)
			_, _ = conn.Read(make([]byte, 1))
		}
	})
}
