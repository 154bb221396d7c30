package cluster

import (
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// silenceLimit is how long a peer may fall silent in the middle of a request.
const silenceLimit = 3 * time.Second

// impatient gives Raft connections that drop such a peer. Raft reads a snapshot on
// its main loop with no deadline, so a leader that froze then would keep this node from voting.
type impatient struct {
	raft.StreamLayer
}

func (s impatient) Accept() (net.Conn, error) {
	conn, err := s.StreamLayer.Accept()
	if err != nil {
		return nil, err
	}
	return &inbound{Conn: conn}, nil
}

// inbound relies on requests and replies taking turns. Between a reply and the next request it may idle.
type inbound struct {
	net.Conn
	midRequest bool
}

func (c *inbound) Read(p []byte) (int, error) {
	var deadline time.Time
	if c.midRequest {
		deadline = time.Now().Add(silenceLimit)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	c.midRequest = true
	n, err := c.Conn.Read(p)
	if err != nil {
		// Raft would go on to drain the rest.
		_ = c.Close()
	}
	return n, err
}

func (c *inbound) Write(p []byte) (int, error) {
	c.midRequest = false
	return c.Conn.Write(p)
}
