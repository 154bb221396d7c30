package wire

import "strings"

// Peer is a node as another dials it. The id lets the dialler check who answers.
type Peer struct {
	ID   string
	Addr string
}

// ParsePeer reads what String wrote.
func ParsePeer(text string) Peer {
	id, addr, _ := strings.Cut(text, "@")
	return Peer{ID: id, Addr: addr}
}

// String returns id@host:port, which is the node's address in Raft's configuration.
func (p Peer) String() string {
	return p.ID + "@" + p.Addr
}

// Network makes a Peer a net.Addr that keeps its host name.
func (Peer) Network() string {
	return "tcp"
}
