package pipeline

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// NewTransport returns an HTTP/2 transport that notices a frozen peer within three seconds.
func NewTransport() *http.Transport {
	protocols := &http.Protocols{}
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:       protocols,
		IdleConnTimeout: 30 * time.Second,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: 2 * time.Second},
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
}

func (b *bound) Close() error {
	return b.close()
}
