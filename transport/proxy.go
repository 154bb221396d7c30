package transport

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Proxy is what the operator has said of a reverse proxy in front of the client port.
// It is all that a node believes about one: it never reads Forwarded or X-Forwarded-* headers, which any caller can send.
type Proxy struct {
	// PublicURLs are where callers reach the proxy. Each has a scheme, a host and perhaps a port.
	PublicURLs []string
	// EndsTLS lets the client port serve plain HTTP away from loopback.
	EndsTLS bool
}

// isProxyHost reports whether a proxy may send this host name in a request's Host header.
func (r *router) isProxyHost(host string) bool {
	hasHost := func(address string) bool {
		u, err := url.Parse(address)
		return err == nil && strings.EqualFold(u.Hostname(), host)
	}
	// The proxy and the probes may call the node by its own name or by any IP address. No page can rebind an IP address.
	_, notIP := netip.ParseAddr(host)
	return slices.ContainsFunc(r.proxy.PublicURLs, hasHost) || r.proxy.EndsTLS && (notIP == nil || hasHost(r.url))
}

// isBehindTLSProxy reports whether a member serves plain HTTP away from loopback, which is only for its proxy.
func isBehindTLSProxy(member string) bool {
	return strings.HasPrefix(member, "http://") && !wire.IsLoopbackURL(member)
}

// withoutPlainEndpoints wraps done to leave such members out of a reply to Describe. A client that learned
// of one would go round the proxy, and send its token in the clear.
func (r *router) withoutPlainEndpoints(done func(cluster.Reply)) func(cluster.Reply) {
	if !slices.ContainsFunc(r.node.URLs(), isBehindTLSProxy) && !r.proxy.EndsTLS {
		return done
	}
	return func(reply cluster.Reply) {
		if reply.Err != nil {
			done(reply)
			return
		}
		found := &api.DescribeResponse{}
		err := proto.Unmarshal(reply.Encoded().Response, found)
		if err == nil {
			found.Endpoints = slices.DeleteFunc(found.Endpoints, func(e *api.Endpoint) bool { return isBehindTLSProxy(e.Url) })
			reply = cluster.Reply{}
			reply.Response, err = proto.Marshal(found)
		}
		if err != nil {
			reply = cluster.Reply{Err: refuse.Unknown("the reply cannot be encoded")}
		}
		done(reply)
	}
}

// sizedWriter declares the length of a reply that is written in one piece. Over HTTP/1.0, which nginx speaks to a node,
// a reply with no length ends when its connection does. One that a crash cut short could then pass for a whole one.
type sizedWriter struct {
	http.ResponseWriter
}

func (w sizedWriter) Write(p []byte) (int, error) {
	w.Header().Set("Content-Length", strconv.Itoa(len(p)))
	return w.ResponseWriter.Write(p)
}
