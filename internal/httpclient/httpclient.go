// Package httpclient makes the HTTP transports with which programs call a node's client port, directly or through proxies.
// It does not retry. Nodes do not use it to reach each other, so their traffic never goes through a proxy.
package httpclient

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/url"
	"time"

	"github.com/ruchehq/ruche/internal/pipeline"
)

const (
	// DialTimeout bounds the making of a connection.
	DialTimeout = 3 * time.Second
	// maxIdle is how many connections to one address are kept. Over HTTP/1, each call in flight needs its own.
	maxIdle = 64
)

// Standard returns a transport that speaks HTTP/2 where TLS negotiates it, and otherwise HTTP/1.1. It turns an answer that
// is not a node's, a redirect included, into a [*ProxyError]. It pings an HTTP/2 connection after a silence, and its
// connections close, at the latest, when life ends.
func Standard(life context.Context, config *tls.Config, silence time.Duration) http.RoundTripper {
	transport := newTransport(life, silence)
	transport.Protocols.SetHTTP1(true)
	transport.TLSClientConfig, transport.MaxIdleConnsPerHost = config, maxIdle
	transport.Proxy, transport.OnProxyConnectResponse = forwardProxy, checkTunnel
	return nodeAnswers{transport}
}

// H2C is [Standard] for HTTP/2 without TLS, which a node speaks and few proxies do.
func H2C(life context.Context, silence time.Duration) http.RoundTripper {
	return nodeAnswers{newTransport(life, silence)}
}

func newTransport(life context.Context, silence time.Duration) *http.Transport {
	transport := pipeline.NewTransport(silence)
	transport.DialContext, transport.DisableCompression = pipeline.Dialer(life, DialTimeout), true
	return transport
}

// forwardProxy follows HTTPS_PROXY and NO_PROXY. It ignores HTTP_PROXY, since that proxy could read the token.
func forwardProxy(req *http.Request) (*url.URL, error) {
	if req.URL.Scheme != "https" {
		return nil, nil
	}
	return http.ProxyFromEnvironment(req)
}
