package pipeline

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// prober finds a frozen node as soon as pings would, without the cost of a ping from every idle client.
type prober struct {
	client *http.Client
	// conn is nil unless the link's connection came from CloseWith.
	conn    atomic.Pointer[bound]
	probing atomic.Bool
}

// tracing returns a context whose request tells the prober its connection.
func (p *prober) tracing(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if secure, ok := got.Conn.(*tls.Conn); ok {
			got.Conn = secure.NetConn()
		}
		conn, _ := got.Conn.(*bound)
		p.conn.Store(conn)
	}})
}

// Probe asks the node for a sign of life, and drops the connection if not a byte comes. It does not block.
func (l *Link) Probe() {
	conn := l.conn.Load()
	if conn == nil || l.probing.Swap(true) {
		return
	}
	go func() {
		defer l.probing.Store(false)
		ctx, cancel := context.WithTimeout(l.ctx, lifeLimit)
		defer cancel()
		before := conn.reads.Load()
		if request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.url+"/livez", nil); err != nil {
			return
		} else if response, err := l.client.Do(request); err == nil {
			_ = response.Body.Close()
		} else if ctx.Err() != nil && l.Open() && conn.reads.Load() == before {
			_ = conn.Close()
		}
	}()
}
