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
	// Quiet is how long a node that owes an answer may be silent before it is pinged.
	Quiet = time.Second
	// pingTimeout is how long it then has to answer.
	pingTimeout = 2 * time.Second
)

// NewTransport returns an HTTP/2 transport that pings a node after a silence, and hangs up on one that is frozen.
func NewTransport(silence time.Duration) *http.Transport {
	protocols := &http.Protocols{}
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:       protocols,
		IdleConnTimeout: 30 * time.Second,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: silence, PingTimeout: pingTimeout},
	}
}

// Dialer returns a DialContext whose connections close, at the latest, when life ends.
func Dialer(life context.Context, timeout time.Duration) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return CloseWith(life, conn), nil
	}
}

// CloseWith returns a connection that closes, at the latest, when ctx ends.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	release := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &trackedConn{Conn: conn, close: sync.OnceValue(func() error {
		release()
		return conn.Close()
	})}
}

// trackedConn counts its reads, so that a probe can tell a slow node from a frozen one.
type trackedConn struct {
	net.Conn
	close func() error
	reads atomic.Uint64
}

func (c *trackedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.reads.Add(1)
	return n, err
}

func (c *trackedConn) Close() error {
	return c.close()
}
