package pipeline

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Quiet is how long a node that owes an answer may be silent before it is asked for a sign of life.
	Quiet = time.Second
	// lifeLimit is how long it then has to give one.
	lifeLimit = 2 * time.Second
)

// NewTransport returns an HTTP/2 transport that pings a node after a silence, and hangs up on one that is frozen.
func NewTransport(silence time.Duration) *http.Transport {
	protocols := &http.Protocols{}
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:       protocols,
		IdleConnTimeout: 30 * time.Second,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: silence, PingTimeout: lifeLimit},
	}
}

// CloseWith returns a connection that closes, at the latest, when ctx ends.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	release := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &bound{Conn: conn, close: sync.OnceValue(func() error {
		release()
		return conn.Close()
	})}
}

type bound struct {
	net.Conn
	close func() error
	reads atomic.Uint64
}

func (b *bound) Read(p []byte) (int, error) {
	n, err := b.Conn.Read(p)
	b.reads.Add(1)
	return n, err
}

func (b *bound) Close() error {
	return b.close()
}
