// Package gateway serves each queue and agent as an A2A 1.0 agent, over JSON-RPC.
//
// It translates, and keeps nothing between requests. Every call that it makes carries its caller's token, so the state
// machine decides what a caller may do and see. It must never make a request to a URL that a caller gives.
package gateway

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/log"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// Prefix begins every path that the gateway serves.
	Prefix = "/a2a/"
	// MaxRequestBytes allows nearly 24 MiB of files, which come in base64.
	MaxRequestBytes = 32 << 20

	// keepAlive is below the 5 seconds after which Python's httpx gives up on a silent reply by default.
	keepAlive = 3 * time.Second
	// retryFor outlasts an election. A2A clients do not retry by themselves.
	retryFor   = 15 * time.Second
	retryPause = 100 * time.Millisecond
)

// Node is what one request needs from the node that received it. All of it counts against the caller's swarm.
type Node interface {
	// Call makes one attempt at an operation, with the caller's token.
	Call(ctx context.Context, operation string, request, response proto.Message) *api.Error
	// ReadBody passes the request's body to decode. The body counts against the node's budget until release is called.
	ReadBody(decode func(body []byte) *api.Error) (release func(), _ *api.Error)
	// BuildInTurn runs build, which may make calls, once there is room for one more reply to be built.
	BuildInTurn(ctx context.Context, build func() *api.Error) *api.Error
	// CountUnsent counts bytes that wait for the caller to read them. The holder must make no call until it releases them.
	CountUnsent(bytes int) (release func())
	// IsStopping reports whether the node has stopped taking calls.
	IsStopping() bool
}

// agent is one queue or agent, as one request sees it.
type agent struct {
	unsupported
	node Node
	// kind is "queue" or "agent". url ends in a slash.
	kind, name, url string
	// caller is the name that the token has in its swarm.
	caller string

	req   *http.Request
	reply replyWriter
	// envelope is the request's body without its message's parts.
	envelope []byte
	// content is that of the request's message, until it has been stored. releaseBody may be called more than once.
	content     content
	releaseBody func()
}

// Serve answers a request whose path begins with Prefix. origin is the scheme and host at which callers reach the node.
func Serve(w http.ResponseWriter, req *http.Request, node Node, origin string) {
	kind, rest, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, Prefix), "/")
	name, rest, _ := strings.Cut(rest, "/")
	name = wire.Fold(name)
	a := &agent{node: node, kind: kind, name: name, url: origin + Prefix + kind + "/" + name + "/", req: req, reply: replyWriter{w, node}}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	var refusal *api.Error
	switch isGet := req.Method == http.MethodGet; {
	case kind != "queue" && kind != "agent", !wire.IsName(name):
		refusal = refuse.With(api.ReasonNotFound, "an A2A agent's URL is /a2a/queue/NAME/ or /a2a/agent/NAME/, with the last slash")
	case isGet && rest == cardPath:
		refusal = a.serveCard()
	case isGet && strings.HasPrefix(rest, downloadPrefix):
		refusal = a.serveDownload(strings.TrimPrefix(rest, downloadPrefix))
	case req.Method == http.MethodPost && rest == "":
		refusal = a.serveRPC()
	default:
		refusal = refuse.With(api.ReasonNotFound, "POST JSON-RPC requests to %s, and GET the card from %s under it", a.url, cardPath)
	}
	if refusal != nil {
		writeRefusal(w, refusal)
	}
}

func (a *agent) recipient() string {
	if a.kind == "queue" {
		return "queue:" + a.name
	}
	return a.name
}

// serveRPC checks the token before it reads the body.
func (a *agent) serveRPC() *api.Error {
	caller := &api.GetCallerResponse{}
	if refusal := a.call(a.req.Context(), &api.GetCallerRequest{}, caller); refusal != nil {
		return refusal
	}
	a.caller = caller.Agent.GetName()
	if caller.Operator {
		a.caller = "@operator"
	}
	release, refusal := a.node.ReadBody(func(body []byte) (refusal *api.Error) {
		a.envelope, a.content, refusal = splitRequest(body)
		return refusal
	})
	if refusal != nil {
		return refusal
	}
	a.releaseBody = sync.OnceFunc(release)
	defer a.releaseBody()

	// The library logs only callers that have gone.
	req := a.req.Clone(log.AttachLogger(a.req.Context(), slog.New(slog.DiscardHandler)))
	req.Body = io.NopCloser(bytes.NewReader(a.envelope))
	// With this, a stream that is refused gets a plain error, which clients turn into the right type.
	req.Header.Add("Accept", typeJSON)
	a2asrv.NewJSONRPCHandler(&a2asrv.InterceptedHandler{Handler: a}, a2asrv.WithTransportKeepAlive(keepAlive)).ServeHTTP(a.reply, req)
	return nil
}

// call tries an operation again through an election. So a command must have an idempotency key, or be safe to repeat.
func (a *agent) call(ctx context.Context, request, response proto.Message) *api.Error {
	operation := strings.TrimSuffix(string(proto.MessageName(request).Name()), "Request")
	var giveUp time.Time
	for {
		refusal := a.node.Call(ctx, operation, request, response)
		if !isTransient(refusal) || a.node.IsStopping() {
			return refusal
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(retryFor)
		}
		if time.Now().After(giveUp) || !sleep.For(ctx, retryPause) {
			return refusal
		}
	}
}

func isTransient(refusal *api.Error) bool {
	reason := refusal.GetReason()
	return reason == api.ReasonNoCoordinator || reason == api.ReasonOutcomeUnknown || reason == api.ReasonOverloaded
}

// replyWriter counts what is being written, for as long as the caller takes to read it.
type replyWriter struct {
	http.ResponseWriter
	node Node
}

func (w replyWriter) Write(p []byte) (int, error) {
	defer w.node.CountUnsent(len(p))()
	if w.Header().Get("Content-Type") != "text/event-stream" {
		return w.ResponseWriter.Write(p)
	}
	// Python's httpx ends a line at U+0085, which Go's JSON leaves as it is.
	if _, err := w.ResponseWriter.Write(bytes.ReplaceAll(p, []byte("\u0085"), []byte(`\u0085`))); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w replyWriter) Flush() {
	// A failure shows at the next write.
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

// keepOpen writes spaces, which JSON allows before a value, so that no proxy or client gives up on a long wait.
// Nothing else may write until stop has returned.
func (w replyWriter) keepOpen(ctx context.Context) (stop func()) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Accel-Buffering", "no")
	ctx, cancel := context.WithCancel(ctx)
	var writing sync.WaitGroup
	writing.Go(func() {
		for sleep.For(ctx, keepAlive) {
			// If the caller has gone, the request's context ends too.
			_, _ = w.Write([]byte(" "))
			w.Flush()
		}
	})
	return func() {
		cancel()
		writing.Wait()
	}
}
