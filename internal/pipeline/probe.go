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
	conn    atomic.Pointer[trackedConn]
	probing atomic.Bool
}

// tracing returns a context whose request tells the prober its connection.
func (p *prober) tracing(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		// A tunnel through a proxy may have TLS of its own.
		for range 2 {
			if secure, ok := got.Conn.(*tls.Conn); ok {
				got.Conn = secure.NetConn()
			}
		}
		conn, _ := got.Conn.(*trackedConn)
		p.conn.Store(conn)
	}})
}

// Probe sends the node a request, and drops the connection if not one byte arrives in time. It does not block.
func (l *Link) Probe() {
	conn := l.conn.Load()
	if conn == nil {
		return
	}
	alreadyProbing := l.probing.Swap(true)
	if alreadyProbing {
		return
	}
	go func() {
		defer l.probing.Store(false)
		ctx, cancel := context.WithTimeout(l.ctx, pingTimeout)
		defer cancel()
		before := conn.reads.Load()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.url+"/livez", nil)
		if err != nil {
			return
		}
		response, err := l.client.Do(request)
		if err == nil {
			_ = response.Body.Close()
		} else if ctx.Err() != nil && l.Open() && conn.reads.Load() == before {
			_ = conn.Close()
		}
	}()
}
