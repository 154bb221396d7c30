package testcluster

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Gate owns a loopback port for a whole test, so that a restarted node gets the
// same one, and decides what becomes of its connections.
type Gate struct {
	socket net.Listener
	muted  atomic.Bool
	// spareDialled keeps muting from the connections that the node makes.
	spareDialled atomic.Bool
	narrowed     atomic.Bool

	mu    sync.Mutex
	conns map[*gated]struct{}
	cut   bool
	// open is the listener of the node that is running, if one is.
	open *gateListener
}

func newGate(t testing.TB) *Gate {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := &Gate{socket: socket, conns: map[*gated]struct{}{}}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			g.pass(conn)
		}
	}()
	return g
}

// Addr returns the port's host:port.
func (g *Gate) Addr() string {
	return g.socket.Addr().String()
}

// Refuse closes the port for good, as the end of its process would.
func (g *Gate) Refuse() {
	_ = g.socket.Close()
	g.Cut()
}

// Cut drops the port's connections, and refuses new ones until Heal.
func (g *Gate) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cut = true
	for conn := range g.conns {
		_ = conn.Conn.Close()
	}
}

// Mute lets requests through and loses all that the node sends back, until Heal.
func (g *Gate) Mute() {
	g.spareDialled.Store(false)
	g.muted.Store(true)
}

// MuteAccepted is Mute for only the connections made to the port. On a leader's
// peer port, it loses the replies to forwarded calls while Raft goes on.
func (g *Gate) MuteAccepted() {
	g.spareDialled.Store(true)
	g.muted.Store(true)
}

// Narrow loses, for good, all that the node sends in writes of more than 16 KiB, as a wrong MTU would.
func (g *Gate) Narrow() {
	g.narrowed.Store(true)
}

// Heal takes connections again. Those that were muted are dropped.
func (g *Gate) Heal() {
	if g.muted.Load() {
		g.Cut()
		g.muted.Store(false)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cut = false
}

func (g *Gate) silencesDialled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.cut || g.muted.Load() && !g.spareDialled.Load()
}

// adopt puts a connection under the gate's control, or closes it if the gate is cut.
func (g *Gate) adopt(conn net.Conn) (net.Conn, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cut {
		_ = conn.Close()
		return nil, false
	}
	adopted := &gated{conn, g}
	g.conns[adopted] = struct{}{}
	return adopted, true
}

func (g *Gate) pass(conn net.Conn) {
	conn, ok := g.adopt(conn)
	if !ok {
		return
	}
	g.mu.Lock()
	open := g.open
	g.mu.Unlock()
	if open == nil {
		_ = conn.Close()
		return
	}
	select {
	case open.conns <- conn:
	case <-open.closed:
		_ = conn.Close()
	}
}

func (g *Gate) listen() net.Listener {
	g.mu.Lock()
	defer g.mu.Unlock()
	closed := make(chan struct{})
	g.open = &gateListener{g.socket.Addr(), make(chan net.Conn), closed, sync.OnceFunc(func() { close(closed) })}
	return g.open
}

type gated struct {
	net.Conn
	gate *Gate
}

func (c *gated) Write(p []byte) (int, error) {
	if c.gate.muted.Load() && (!c.gate.spareDialled.Load() || c.LocalAddr().String() == c.gate.Addr()) {
		return len(p), nil
	}
	if len(p) > 16<<10 && c.gate.narrowed.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *gated) Close() error {
	c.gate.mu.Lock()
	delete(c.gate.conns, c)
	c.gate.mu.Unlock()
	return c.Conn.Close()
}

type gateListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l *gateListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *gateListener) Close() error {
	l.close()
	return nil
}

func (l *gateListener) Addr() net.Addr {
	return l.addr
}
