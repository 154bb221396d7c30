package transport

import (
	"context"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

// envelopeBytes is what gRPC puts before a message.
const envelopeBytes = 5

var errorWriter = connect.NewErrorWriter()

// clientRoutes serves every RPC of the .proto files, and discovery.
func (r *router) clientRoutes() http.Handler {
	routes := map[string]http.Handler{}
	for _, method := range wire.Methods() {
		switch path := wire.Path(method); path {
		case wire.PipelinePath:
			routes[path] = r.pipelineHandler(false)
		case wire.WatchPath:
			routes[path] = r.bounded(r.watchHandler(method))
		default:
			routes[path] = r.bounded(r.unaryHandler(method))
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == wire.DiscoveryPath && req.Method == http.MethodGet {
			req.Method, req.URL.Path, req.Body = http.MethodPost, wire.DescribePath, http.NoBody
			req.Header.Del("Content-Type")
		}
		route := routes[req.URL.Path]
		refusal := checkSource(req)
		if refusal == nil && route == nil {
			refusal = wire.NoSuchOperation(req.URL.Path)
		}
		if refusal == nil {
			refusal = checkForm(req)
		}
		if refusal != nil {
			r.refuseHTTP(w, req, refusal)
			return
		}
		route.ServeHTTP(w, req)
	})
}

// checkSource keeps web pages out. Without TLS, only the Host header gives away
// a page that has pointed its own name at loopback.
func checkSource(req *http.Request) *api.Error {
	host, _, err := net.SplitHostPort(req.Host)
	if err != nil {
		host = strings.Trim(req.Host, "[]")
	}
	if req.TLS == nil && !wire.IsLoopback(host) {
		return refuse.With(api.ReasonForbidden, "plain HTTP is served only for loopback, not for host %s; use 127.0.0.1",
			refuse.Quote(req.Host))
	}
	if origin := req.Header.Get("Origin"); origin != "" {
		if page, err := url.Parse(origin); err != nil || page.Host != req.Host {
			return refuse.With(api.ReasonForbidden, "pages from %s may not call this node; call it from a program",
				refuse.Quote(origin))
		}
	}
	return nil
}

// checkForm refuses, with a reason, what Connect would refuse without one.
func checkForm(req *http.Request) *api.Error {
	if req.Method != http.MethodPost {
		return refuse.Invalid("operations take POST, not %s", refuse.Quote(req.Method))
	}
	for _, header := range []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := req.Header.Get(header); encoding != "" && encoding != "identity" {
			return refuse.Invalid("the request is compressed with %s; send it as it is", refuse.Quote(encoding))
		}
	}
	streams := req.URL.Path == wire.WatchPath || req.URL.Path == wire.PipelinePath
	kind, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	protocol, codec, _ := strings.Cut(strings.TrimPrefix(kind, "application/"), "+")
	switch known := codec == "" || codec == "proto" || codec == "json"; {
	case known && (protocol == "grpc" || protocol == "grpc-web"), known && streams && protocol == "connect" && codec != "":
	case streams:
		return refuse.Invalid("this operation streams, so it needs gRPC or Connect; with plain JSON, call ListEvents with a wait")
	case kind == "application/proto":
	case kind == "application/json", kind == "", kind == "application/x-www-form-urlencoded":
		// The last is what curl -d sends unless told otherwise.
		kind = "application/json"
	default:
		return refuse.Invalid("the content type is %s; send application/json, application/proto or gRPC", refuse.Quote(kind))
	}
	req.Header.Set("Content-Type", kind)
	return nil
}

func (r *router) refuseHTTP(w http.ResponseWriter, req *http.Request, refusal *api.Error) {
	// This fails only if the caller has gone.
	_ = errorWriter.Write(w, req, r.wrap(refusal))
}

func (r *router) wrap(refusal *api.Error) error {
	return rpcerror.Wrap(r.withHeader(refusal))
}

// credentialOf returns the hash of the bearer token, or nil.
func credentialOf(header http.Header) []byte {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); token == "" || !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	return secret.Hash(token)
}

func (r *router) unaryHandler(method protoreflect.MethodDescriptor) http.Handler {
	serve := func(ctx context.Context, req *connect.Request[received]) (*connect.Response[encoded], error) {
		payload, refusal := req.Msg.binary(method.Input())
		if refusal != nil {
			return nil, r.wrap(refusal)
		}
		reply := r.call(ctx, inbound{operation: string(method.Name()), credential: credentialOf(req.Header()), payload: payload})
		if reply.Err != nil {
			return nil, r.wrap(reply.Err)
		}
		return connect.NewResponse(&encoded{reply.Response, method.Output()}), nil
	}
	return connect.NewUnaryHandler(wire.Path(method), serve, handlerOptions())
}

// bounded refuses an oversized request: at once if it declares its length, or else as soon as it shows.
func (r *router) bounded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		const limit = wire.MaxRequestBytes + envelopeBytes
		if req.ContentLength > limit {
			r.refuseHTTP(w, req, wire.RequestTooLarge())
			return
		}
		req.Body = &boundedBody{ReadCloser: req.Body, left: limit, router: r}
		next.ServeHTTP(w, req)
	})
}

type boundedBody struct {
	io.ReadCloser
	left   int
	router *router
}

func (b *boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.left -= n; b.left < 0 {
		return 0, b.router.wrap(wire.RequestTooLarge())
	}
	return n, err
}
