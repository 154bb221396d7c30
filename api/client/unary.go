package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

// paths maps each operation to its route.
var paths = sync.OnceValue(func() map[string]string {
	all := map[string]string{}
	for _, method := range wire.Methods() {
		all[string(method.Name())] = wire.Path(method)
	}
	return all
})

// unaryLink sends each call as a request of its own, for an endpoint where a proxy stands in the way of a Pipeline
// stream. Calls never queue for a connection, so no wait or upload holds up a renewal.
type unaryLink struct {
	http       *http.Client
	url, token string
	ctx        context.Context
	stop       context.CancelFunc

	lastID atomic.Uint64
	// cancels maps the id of each call in flight to its context.CancelFunc.
	cancels sync.Map
	// failed is set once a call has had no answer from a node. New calls then need a new handshake, since the address may
	// lead elsewhere now. Calls in flight go on.
	failed atomic.Bool
	// answers counts the nodes' answers, so that a probe can tell a slow link from a frozen node.
	answers atomic.Uint64
	probing atomic.Bool
}

func newUnaryLink(client *http.Client, url, token string) *unaryLink {
	l := &unaryLink{http: client, url: url, token: token}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *unaryLink) Call(call *api.PipelineCall, done func(*api.PipelineReply)) uint64 {
	id := l.lastID.Add(1)
	ctx, cancel := context.WithCancel(l.ctx)
	l.cancels.Store(id, cancel)
	go func() {
		defer l.cancels.Delete(id)
		defer cancel()
		response, refusal := l.send(ctx, call)
		done(&api.PipelineReply{Id: id, Response: response, Error: refusal})
	}()
	return id
}

func (l *unaryLink) send(ctx context.Context, call *api.PipelineCall) ([]byte, *api.Error) {
	// The request is already encoded, and the caller decodes the response. An empty message carries both as unknown fields.
	request := connect.NewRequest(&emptypb.Empty{})
	request.Msg.ProtoReflect().SetUnknown(call.Request)
	if l.token != "" {
		request.Header().Set("Authorization", "Bearer "+l.token)
	}
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	response, err := connect.NewClient[emptypb.Empty, emptypb.Empty](l.http, l.url+paths()[call.Operation],
		connect.WithReadMaxBytes(wire.MaxReplyBytes), connect.WithAcceptCompression("gzip", nil, nil),
	).CallUnary(traced, request)
	if err == nil {
		l.answers.Add(1)
		return response.Msg.ProtoReflect().GetUnknown(), nil
	}
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		l.answers.Add(1)
		if refusal.Reason == api.ReasonClusterChanged {
			l.failed.Store(true)
		}
		return nil, refusal
	}
	if answer, ok := errors.AsType[*httpclient.ProxyError](err); ok && answer.Status == http.StatusRequestEntityTooLarge {
		return nil, refuse.With(api.ReasonTooLarge, "%s: %v; the request has %d bytes, so raise the proxy's limit "+
			"(client_max_body_size in nginx), or send the data as an attachment", l.url, answer, len(call.Request))
	}
	if ctx.Err() == nil {
		l.failed.Store(true)
	}
	if !connected.Load() {
		return nil, refuse.With(api.ReasonNoCoordinator, "%s: %v; try again", l.url, causeOf(err))
	}
	// A proxy may give any other status after it has passed the request on.
	return nil, refuse.Unknown(fmt.Sprintf("%s: %v", l.url, causeOf(err)))
}

// Cancel drops the call's request, so the node's answer is lost.
func (l *unaryLink) Cancel(id uint64) {
	if cancel, ok := l.cancels.Load(id); ok {
		cancel.(context.CancelFunc)()
	}
}

func (l *unaryLink) Probe() {
	alreadyProbing := l.probing.Swap(true)
	if alreadyProbing {
		return
	}
	go func() {
		defer l.probing.Store(false)
		ctx, cancel := context.WithTimeout(l.ctx, dialTimeout)
		defer cancel()
		before := l.answers.Load()
		// Only silence counts. Whatever else is wrong, the calls hear of it themselves.
		_, err := describe(ctx, l.http, l.url)
		if err != nil && ctx.Err() != nil && l.answers.Load() == before {
			l.Close()
		}
	}()
}

func (l *unaryLink) Open() bool {
	return l.ctx.Err() == nil && !l.failed.Load()
}

func (l *unaryLink) Close() {
	l.stop()
}
