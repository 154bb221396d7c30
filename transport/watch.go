package transport

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// watchBeat is the longest that a Watch stays silent.
	watchBeat = 15 * time.Second
	// watchRetries is how many polls in a row may find no coordinator. Each waits out an election first.
	watchRetries = 5
)

// watchHandler streams what repeated ListEvents calls return, so a Watch is
// authorised afresh for each page and outlives elections.
func (r *router) watchHandler(method protoreflect.MethodDescriptor) http.Handler {
	serve := func(ctx context.Context, req *connect.Request[received], stream *connect.ServerStream[api.WatchResponse]) error {
		payload, refusal := req.Msg.binary(method.Input())
		if refusal != nil {
			return r.wrap(refusal)
		}
		var watch api.WatchRequest
		if proto.Unmarshal(payload, &watch) != nil || len(watch.ProtoReflect().GetUnknown()) > 0 {
			return r.wrap(refuse.Invalid("the request is not a WatchRequest; its fields are %s", fieldNames(method.Input())))
		}
		return r.watch(ctx, credentialOf(req.Header()), &watch, stream.Send)
	}
	return connect.NewServerStreamHandler(wire.WatchPath, serve, handlerOptions())
}

func (r *router) watch(ctx context.Context, credential []byte, req *api.WatchRequest, send func(*api.WatchResponse) error) error {
	poll := &api.ListEventsRequest{Meta: req.Meta, AfterRevision: req.AfterRevision, KeyPrefix: req.KeyPrefix, Limit: 1000}
	for failures := 0; ; {
		page := &api.ListEventsResponse{}
		refusal := r.invoke(ctx, "ListEvents", credential, poll, page)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case refusal.GetReason() == api.ReasonNoCoordinator && failures < watchRetries:
			failures++
			continue
		case refusal != nil:
			return r.wrap(refusal)
		}
		if err := send(&api.WatchResponse{Header: page.Header, Events: page.Events, Revision: page.Revision}); err != nil {
			return err
		}
		failures, poll.AfterRevision, poll.Wait = 0, &page.Revision, durationpb.New(watchBeat)
	}
}
