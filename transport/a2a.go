package transport

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/transport/internal/gateway"
)

// a2aReplyBytes is counted for each A2A reply while it is built. Few are that large.
const a2aReplyBytes = 8 << 20

// a2aRequest lends the router and its budgets to the gateway, for one request.
type a2aRequest struct {
	router     *router
	w          http.ResponseWriter
	req        *http.Request
	credential []byte
}

func (r *router) serveA2A(w http.ResponseWriter, req *http.Request) {
	// A drain ends the request's wait, and must then let it say so.
	r.unanswered.Add(1)
	defer r.unanswered.Add(-1)
	if req.ContentLength == 0 {
		// A download may take longer than a request has to arrive.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	}
	gateway.Serve(w, req, &a2aRequest{r, w, req, credentialOf(req.Header)}, r.publicOrigin(req))
}

// publicOrigin returns the scheme and host at which a request's caller reaches this node. A proxy may have replaced
// the Host header with the node's own address, so a node that has public URLs always gives one of those.
func (r *router) publicOrigin(req *http.Request) string {
	called := &url.URL{Scheme: "http", Host: req.Host}
	if req.TLS != nil {
		called.Scheme = "https"
	}
	best, bestScore := called.String(), 0
	for _, public := range r.proxy.PublicURLs {
		score := 1
		switch u, err := url.Parse(public); {
		case err != nil:
		case strings.EqualFold(u.Host, called.Host):
			score = 3
		case strings.EqualFold(u.Hostname(), called.Hostname()):
			score = 2
		}
		if score > bestScore {
			best, bestScore = strings.TrimSuffix(public, "/"), score
		}
	}
	return best
}

func (a *a2aRequest) swarm() string {
	return a.router.node.SwarmOf(a.credential, "")
}

func (a *a2aRequest) Call(ctx context.Context, operation string, request, response proto.Message) *api.Error {
	return a.router.invoke(ctx, operation, a.credential, request, response)
}

func (a *a2aRequest) IsStopping() bool {
	return a.router.serving.Err() != nil
}

func (a *a2aRequest) CountUnsent(bytes int) (release func()) {
	counted := reservation{a.router.encoded, a.swarm(), decodedCopies * bytes}
	counted.budget.Add(counted.owner, counted.bytes)
	return counted.release
}

func (a *a2aRequest) BuildInTurn(ctx context.Context, build func() *api.Error) *api.Error {
	turn := reservation{a.router.building, a.swarm(), a2aReplyBytes}
	if !a.await(ctx, turn) {
		return refuse.With(api.ReasonOverloaded, "this node is building too many A2A replies for the swarm; try again after a pause")
	}
	defer turn.release()
	return build()
}

// await reports whether a reservation was granted within the caller timeout.
func (a *a2aRequest) await(ctx context.Context, wanted reservation) bool {
	ctx, cancel := context.WithTimeout(ctx, a.router.callerTimeout)
	defer cancel()
	return wanted.budget.Acquire(ctx, wanted.owner, wanted.bytes) == nil
}

func (a *a2aRequest) ReadBody(decode func(body []byte) *api.Error) (release func(), refusal *api.Error) {
	reserved := &reservation{}
	body, refusal := a.readBody(reserved)
	if refusal == nil {
		// The answer may be a wait or a stream, which the deadline for the body must not end.
		_ = http.NewResponseController(a.w).SetReadDeadline(time.Time{})
		refusal = a.router.decodeInTurn(a.req.Context(), a.swarm(), len(body), func() *api.Error { return decode(body) })
	}
	if refusal != nil {
		reserved.release()
	}
	return reserved.release, refusal
}

func (a *a2aRequest) readBody(reserved *reservation) ([]byte, *api.Error) {
	if encoding := a.req.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, refuse.Invalid("the request's encoding is %s; send A2A requests uncompressed", refuse.Quote(encoding))
	}
	size := a.req.ContentLength
	if size > gateway.MaxRequestBytes {
		return nil, a2aRequestTooLarge()
	}
	if size < 0 {
		size = gateway.MaxRequestBytes
	}
	body, err := io.ReadAll(io.LimitReader(a.req.Body, largeRequestBytes))
	if len(body) == largeRequestBytes && err == nil {
		wanted := reservation{a.router.bodies, a.swarm(), int(size)}
		if !a.reserveBody(wanted) {
			return nil, tooManyLargeRequests()
		}
		*reserved = wanted
		body, err = readRest(body, a.req.Body, size)
	}
	switch {
	case len(body) > gateway.MaxRequestBytes:
		return nil, a2aRequestTooLarge()
	case err != nil:
		return nil, refuse.Invalid("the body broke off (%v); send it again", err)
	}
	return body, nil
}

// reserveBody waits for room if it can, because A2A clients do not retry. Over HTTP/2 it cannot: an unread body would
// block the other requests on its connection.
func (a *a2aRequest) reserveBody(wanted reservation) bool {
	if a.req.ProtoMajor > 1 {
		return wanted.budget.TryAdd(wanted.owner, wanted.bytes)
	}
	granted := a.await(a.req.Context(), wanted)
	_ = http.NewResponseController(a.w).SetReadDeadline(time.Now().Add(a.router.callerTimeout))
	return granted
}

func a2aRequestTooLarge() *api.Error {
	return refuse.With(api.ReasonTooLarge, "an A2A request has at most %d MiB, and base64 makes a file a third larger; send smaller files",
		gateway.MaxRequestBytes>>20)
}
