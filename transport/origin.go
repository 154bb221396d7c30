package transport

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// checkOrigin refuses calls from web pages, except the consoles of members, so that a console can outlive the node that served it.
// Without TLS, only the Host header reveals DNS rebinding, in which a page has pointed its own name at loopback.
func (r *router) checkOrigin(w http.ResponseWriter, req *http.Request) *api.Error {
	host, _, err := net.SplitHostPort(req.Host)
	if err != nil {
		host = strings.Trim(req.Host, "[]")
	}
	if req.TLS == nil && !wire.IsLoopback(host) && !r.isProxyHost(host) {
		return refuse.With(api.ReasonForbidden, "plain HTTP is not served for host %s; use 127.0.0.1, "+
			"or have the proxy pass on the host that the node has as --public-url", refuse.Quote(req.Host))
	}
	origin := req.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	switch page, err := url.Parse(origin); {
	case err == nil && page.Host == req.Host:
	case err == nil && slices.ContainsFunc(r.proxy.PublicURLs, func(public string) bool { return isServedBy(page, public) }):
		// This is the node's own console, behind a proxy that has rewritten Host.
	case err == nil && slices.ContainsFunc(r.node.URLs(), func(member string) bool { return isServedBy(page, member) }):
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "Ruche-Reason, Ruche-Applied")
	default:
		return refuse.With(api.ReasonForbidden, "pages from %s may not call this node; call it from a program or, "+
			"if that is your proxy's address, give it to ruche serve as --public-url", refuse.Quote(origin))
	}
	return nil
}

// isServedBy treats all names of loopback as the same host, because people type localhost.
func isServedBy(page *url.URL, member string) bool {
	own, err := url.Parse(member)
	return err == nil && page.Scheme == own.Scheme && portOf(page) == portOf(own) &&
		(strings.EqualFold(page.Hostname(), own.Hostname()) || wire.IsLoopback(page.Hostname()) && wire.IsLoopback(own.Hostname()))
}

// portOf supplies the port that a browser leaves out.
func portOf(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

func isPreflight(req *http.Request) bool {
	return req.Method == http.MethodOptions && req.Header.Get("Origin") != ""
}

// preflight answers a browser's CORS preflight request, which checkOrigin has passed.
func preflight(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}
