package raftnet

import (
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// midRequestTimeout is how long a peer may be silent in the middle of a request.
const midRequestTimeout = 3 * time.Second

// streamLayer follows nodes that have moved, drops peers that freeze, and reports those that hang up.
type streamLayer struct {
	raft.StreamLayer
	locate   func(raft.ServerAddress) raft.ServerAddress
	onHangUp func()
}

// Dial reaches a node at its present address. Raft's configuration keeps the first one, because a change there needs
// a quorum first, and races with the replication to that node.
func (s streamLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return s.StreamLayer.Dial(s.locate(address), timeout)
}

func (s streamLayer) Accept() (net.Conn, error) {
	conn, err := s.StreamLayer.Accept()
	if err != nil {
		return nil, err
	}
	return &deadlineConn{Conn: conn, onHangUp: s.onHangUp}, nil
}

// deadlineConn has a read deadline in the middle of a request. Raft reads a snapshot on its main loop with none,
// so a leader that froze then would keep this node from voting.
//
// It relies on requests and replies taking turns. Between a reply and the next request, a connection may be idle.
type deadlineConn struct {
	net.Conn
	midRequest bool
	onHangUp   func()
}

func (c *deadlineConn) Read(p []byte) (int, error) {
	var deadline time.Time
	if c.midRequest {
		deadline = time.Now().Add(midRequestTimeout)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	c.midRequest = true
	n, err := c.Conn.Read(p)
	if err != nil {
		// Raft would otherwise wait again, to drain the rest of the request.
		_ = c.Close()
	}
	return n, err
}

// Close is called once a request has failed or the peer has hung up.
func (c *deadlineConn) Close() error {
	c.onHangUp()
	return c.Conn.Close()
}

func (c *deadlineConn) Write(p []byte) (int, error) {
	c.midRequest = false
	return c.Conn.Write(p)
}
