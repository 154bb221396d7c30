package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

// link carries calls to one endpoint. It is a [*pipeline.Link], whose methods say what each does, or else a [*unaryLink].
type link interface {
	Call(call *api.PipelineCall, done func(*api.PipelineReply)) uint64
	Cancel(id uint64)
	Probe()
	Open() bool
	Close()
}

// openLink opens a stream where one can work, and otherwise falls back to unary calls. It sends the token only after
// the node has shown that it belongs to this cluster.
func (c *Client) openLink(ctx context.Context, e *endpoint) (link, error) {
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := c.verifyEndpoint(bounded, e); err != nil {
		return nil, err
	}
	if e.mayStream.Load() {
		stream, err := pipeline.Dial(bounded, c.httpFor(e), e.url, c.config.Token)
		if err == nil {
			return stream, nil
		}
		// Either the node has just gone, or a proxy that gave no sign of itself has refused the stream or held it back.
		again, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if err := c.verifyEndpoint(again, e); err != nil {
			return nil, err
		}
	}
	return newUnaryLink(c.httpFor(e), e.url, c.config.Token), nil
}

func (c *Client) httpFor(e *endpoint) *http.Client {
	if strings.HasPrefix(e.url, "http:") && !e.lacksH2C.Load() {
		return c.h2c
	}
	return c.http
}

// negotiate calls Describe, and notes in the endpoint how it can be spoken to.
func (c *Client) negotiate(ctx context.Context, e *endpoint) (*api.DescribeResponse, error) {
	client := c.httpFor(e)
	reply, err := describe(ctx, client, e.url)
	if client == c.h2c && mayLackH2C(err) && ctx.Err() == nil {
		reply, err = describe(ctx, c.http, e.url)
		lacksH2C := err == nil
		if err == nil && !namesProxy(reply.Header()) {
			// A node that was restarting at the first try must not be spoken to in HTTP/1 from now on.
			if again, err := describe(ctx, client, e.url); err == nil {
				reply, lacksH2C = again, false
			}
		}
		e.lacksH2C.Store(lacksH2C)
	}
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		return nil, refusal
	}
	if err != nil {
		return nil, causeOf(err)
	}
	// A proxy that buffers requests never refuses a stream, so trying one would cost a timeout.
	e.mayStream.Store(!e.lacksH2C.Load() && !namesProxy(reply.Header()) && reply.Header().Get(pipeline.UnavailableHeader) == "")
	return reply.Msg, nil
}

func describe(ctx context.Context, client *http.Client, url string) (*connect.Response[api.DescribeResponse], error) {
	return connect.NewClient[api.DescribeRequest, api.DescribeResponse](client, url+wire.DescribePath,
		connect.WithReadMaxBytes(wire.MaxRequestBytes), connect.WithAcceptCompression("gzip", nil, nil),
	).CallUnary(ctx, connect.NewRequest(&api.DescribeRequest{}))
}

// mayLackH2C reports whether a request failed after it had connected, and with no answer in HTTP/2.
func mayLackH2C(err error) bool {
	_, answered := errors.AsType[*httpclient.ProxyError](err)
	network, _ := errors.AsType[*net.OpError](err)
	return err != nil && !answered && rpcerror.Unwrap(err) == nil && (network == nil || network.Op != "dial")
}

// namesProxy looks for the headers that proxies add to a reply. A node sends neither.
func namesProxy(reply http.Header) bool {
	return reply.Get("Server") != "" || reply.Get("Via") != ""
}

// errInNoCluster takes the place of a certificate error, which would tell Connect that waiting cannot help.
var errInNoCluster = errors.New("the node has yet to form or join a cluster, and its log says why")

// causeOf strips a failed request's error of the layers that only repeat its address.
func causeOf(err error) error {
	if answer, ok := errors.AsType[*httpclient.ProxyError](err); ok {
		return answer
	}
	untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if ok && slices.ContainsFunc(untrusted.UnverifiedCertificates, pki.IsPlaceholder) {
		return errInNoCluster
	}
	network, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok:
		return err
	case network.Op == "proxyconnect":
		return fmt.Errorf("the proxy in HTTPS_PROXY cannot be reached: %w", network.Err)
	}
	return network.Err
}
