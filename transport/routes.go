package transport

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/transport/internal/console"
	"github.com/ruchehq/ruche/transport/internal/gateway"
)

var errorWriter = connect.NewErrorWriter()

// clientRoutes serves every RPC of the .proto files, discovery, the console, A2A, and the monitoring routes.
func (r *router) clientRoutes(monitoring map[string]http.Handler) http.Handler {
	routes := map[string]http.Handler{}
	for _, method := range wire.Methods() {
		switch path := wire.Path(method); path {
		case wire.PipelinePath:
			routes[path] = r.pipelineHandler(false)
		case wire.WatchPath:
			routes[path] = r.withWholeBody(streamHandler(r, method, r.watch))
		case wire.BackupPath:
			routes[path] = r.withWholeBody(streamHandler(r, method, r.backup))
		default:
			routes[path] = r.withWholeBody(r.unaryHandler(method))
		}
	}
	pages := console.Handler(r.node.URLs)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == wire.DiscoveryPath && req.Method == http.MethodGet {
			req.Method, req.URL.Path, req.Body = http.MethodPost, wire.DescribePath, http.NoBody
			req.Header.Del("Content-Type")
		}
		route := routes[req.URL.Path]
		refusal := r.checkOrigin(w, req)
		switch {
		case refusal != nil:
		case isPreflight(req):
			route = http.HandlerFunc(preflight)
		case isForConsole(req):
			route = pages
		case strings.HasPrefix(req.URL.Path, gateway.Prefix):
			route = http.HandlerFunc(r.serveA2A)
		case route != nil:
			refusal = checkHTTP(req)
		default:
			route = monitoring[req.URL.Path]
			if route == nil {
				refusal = wire.NoSuchOperation(req.URL.Path)
			}
		}
		if refusal != nil {
			r.refuseHTTP(w, req, refusal)
			return
		}
		route.ServeHTTP(w, req)
	})
}

// isForConsole includes the addresses that a person would try for it.
func isForConsole(req *http.Request) bool {
	path := req.URL.Path
	return (req.Method == http.MethodGet || req.Method == http.MethodHead) && (path == "/" || strings.HasPrefix(path+"/", wire.ConsolePath))
}

func (r *router) refuseHTTP(w http.ResponseWriter, req *http.Request, refusal *api.Error) {
	// This fails only if the caller has gone.
	_ = errorWriter.Write(w, req, r.wrap(refusal))
}

func (r *router) wrap(refusal *api.Error) error {
	return rpcerror.Wrap(r.withHeader(refusal))
}

// wrapWithDeadline is wrap for a call that may have run past its caller's deadline. If that is why
// nothing was done, the refusal has the code that callers expect of a deadline.
func (r *router) wrapWithDeadline(ctx context.Context, refusal *api.Error) error {
	reason := refusal.GetReason()
	stopped := reason == api.ReasonCallCancelled || reason == api.ReasonNoCoordinator
	if !stopped || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return r.wrap(refusal)
	}
	late := refuse.With(api.ReasonCallCancelled,
		"the caller's deadline passed, and nothing was done; allow more time, or ask for a shorter wait")
	return rpcerror.WrapAs(connect.CodeDeadlineExceeded, r.withHeader(late))
}

// credentialOf returns the hash of the bearer token, or nil.
func credentialOf(header http.Header) []byte {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if token == "" || !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	return secret.Hash(token)
}

// replyKey finds, in a context, where a unary call keeps its reply until Connect has written it.
type replyKey struct{}

func (r *router) unaryHandler(method protoreflect.MethodDescriptor) http.Handler {
	serve := func(ctx context.Context, req *connect.Request[rawRequest]) (*connect.Response[rawResponse], error) {
		in := inbound{operation: string(method.Name()), credential: credentialOf(req.Header()), payload: req.Msg.data}
		copies := binaryCopies
		if req.Msg.isJSON {
			copies = decodedCopies
			refusal := r.decodeInTurn(ctx, r.node.SwarmOf(in.credential, ""), len(in.payload), func() (refusal *api.Error) {
				in.payload, refusal = req.Msg.binary(method.Input())
				return refusal
			})
			if refusal != nil {
				return nil, r.wrapWithDeadline(ctx, refusal)
			}
		}
		reply := ctx.Value(replyKey{}).(*outgoing)
		*reply = r.call(ctx, in, copies)
		if reply.Err != nil {
			if req.Peer().Protocol == connect.ProtocolGRPC {
				rpcerror.FitTrailer(reply.Err)
			}
			return nil, r.wrapWithDeadline(ctx, reply.Err)
		}
		return connect.NewResponse(&rawResponse{reply.Response, method.Output()}), nil
	}
	handler := connect.NewUnaryHandler(wire.Path(method), serve, handlerOptions())
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		reply := &outgoing{}
		defer reply.release()
		if req.ProtoMajor < 2 {
			w.Header().Set(pipeline.UnavailableHeader, req.Proto)
		}
		if req.ProtoMajor < 2 && !isEnveloped(req) {
			w = sizedWriter{w}
		}
		handler.ServeHTTP(w, req.WithContext(context.WithValue(req.Context(), replyKey{}, reply)))
	})
}

// streamHandler serves an operation that answers one request with many responses.
func streamHandler[Req proto.Message, Res any](r *router, method protoreflect.MethodDescriptor,
	run func(ctx context.Context, credential []byte, req Req, send func(*Res) error) error,
) http.Handler {
	serve := func(ctx context.Context, req *connect.Request[rawRequest], stream *connect.ServerStream[Res]) error {
		payload, refusal := req.Msg.binary(method.Input())
		if refusal != nil {
			return r.wrap(refusal)
		}
		message := newMessage(method.Input())
		if proto.Unmarshal(payload, message) != nil || len(message.ProtoReflect().GetUnknown()) > 0 {
			return r.wrap(refuse.Invalid("the request is not a %s; its fields are %s", method.Input().Name(), fieldNames(method.Input())))
		}
		// Otherwise nginx holds each response back until it has a buffer full.
		stream.ResponseHeader().Set("X-Accel-Buffering", "no")
		return run(ctx, credentialOf(req.Header()), message.(Req), stream.Send)
	}
	return connect.NewServerStreamHandler(wire.Path(method), serve, handlerOptions())
}
