package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// Past maxUnsentBytes of replies that its caller has not read, a stream takes
	// no more calls, and large replies to those in flight are dropped.
	maxUnsentBytes  = 64 << 20
	largeReplyBytes = 4 << 10
)

// waiting holds the operations that have a wait, and so can be cancelled.
var waiting = func() map[string]bool {
	names := map[string]bool{}
	for _, method := range wire.Methods() {
		names[string(method.Name())] = method.Input().Fields().ByName("wait") != nil
	}
	return names
}()

// stream is the serving end of one Pipeline.
type stream struct {
	router     *router
	ctx        context.Context
	credential []byte
	forwarded  bool
	out        *pipeline.Outbox[*api.PipelineReply]
	unanswered sync.WaitGroup
	// cancels maps the id of each call that may be waiting to its context.CancelFunc.
	cancels sync.Map
}

type bidi = connect.BidiStream[api.PipelineRequest, api.PipelineResponse]

func (r *router) pipelineHandler(forwarded bool) http.Handler {
	serve := func(ctx context.Context, conn *bidi) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		s := &stream{
			router: r, ctx: ctx, credential: credentialOf(conn.RequestHeader()), forwarded: forwarded,
			out: pipeline.NewOutbox(replyBytes),
		}
		return s.serve(conn)
	}
	return r.whileKnown(forwarded,
		connect.NewBidiStreamHandler(wire.PipelinePath, serve, handlerOptions(), connect.WithReadMaxBytes(pipeline.MaxFrameBytes)))
}

func replyBytes(reply *api.PipelineReply) int {
	if reply.Error != nil {
		return proto.Size(reply.Error)
	}
	return len(reply.Response)
}

func (s *stream) serve(conn *bidi) error {
	// An empty frame tells the caller that the stream is open.
	if err := conn.Send(&api.PipelineResponse{}); err != nil {
		return err
	}
	// The writer must be done before the handler returns.
	writing, finish := context.WithCancel(s.ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer finish()
	writer.Go(func() {
		_ = s.out.Drain(writing, func(replies []*api.PipelineReply) error {
			return conn.Send(&api.PipelineResponse{Replies: replies})
		})
	})
	for {
		frame, err := conn.Receive()
		switch {
		case errors.Is(err, io.EOF):
			// The caller has no more calls, and may still want its answers.
			s.unanswered.Wait()
			s.out.WaitBelow(s.ctx, 0)
			return nil
		case connect.CodeOf(err) == connect.CodeResourceExhausted:
			return s.router.wrap(wire.RequestTooLarge())
		case errors.Is(err, os.ErrDeadlineExceeded):
			return s.router.wrap(refuse.With(api.ReasonUnauthenticated, "the stream has no token that works, so it is closed; open it with one"))
		case err != nil && s.ctx.Err() == nil:
			return s.router.wrap(refuse.Invalid("a frame is not a whole, uncompressed PipelineRequest; none of its calls ran"))
		case err != nil:
			return err
		}
		for _, call := range frame.Calls {
			s.start(call)
			s.out.WaitBelow(s.ctx, maxUnsentBytes)
		}
	}
}

func (s *stream) start(call *api.PipelineCall) {
	id := call.Id
	if call.Cancel {
		if cancel, ok := s.cancels.Load(id); ok {
			cancel.(context.CancelFunc)()
		}
		return
	}
	s.unanswered.Add(1)
	in := inbound{operation: call.Operation, credential: s.credential, payload: call.Request, forwarded: s.forwarded}
	if s.forwarded {
		in.credential = call.Credential
	} else if _, public := waiting[call.Operation]; !public {
		s.answer(id, cluster.Reply{Err: wire.NoSuchOperation(call.Operation)})
		return
	} else if len(call.Credential) > 0 {
		s.answer(id, cluster.Reply{Err: refuse.Invalid("only nodes set credential; put the token in the stream's header")})
		return
	}
	if !waiting[call.Operation] {
		s.router.dispatch(s.ctx, in, func(reply cluster.Reply) { s.answer(id, reply) })
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.cancels.Store(id, cancel)
	s.router.dispatch(ctx, in, func(reply cluster.Reply) {
		s.cancels.Delete(id)
		cancel()
		s.answer(id, reply)
	})
}

func (s *stream) answer(id uint64, reply cluster.Reply) {
	defer s.unanswered.Done()
	if len(reply.Response) > largeReplyBytes && s.out.Bytes() > maxUnsentBytes {
		dropped := refuse.Unknown("the caller is too far behind in reading its replies")
		// The reply's own header may tell of a loss, which the cluster tells only once.
		dropped.Header = headerOf(reply.Response)
		reply = cluster.Reply{Err: dropped}
	}
	s.out.Add(&api.PipelineReply{Id: id, Response: reply.Response, Error: s.router.withHeader(reply.Err)})
}

// headerOf reads the field that every encoded response starts with.
func headerOf(response []byte) *api.Header {
	field, _ := protowire.ConsumeBytes(response[protowire.SizeTag(1):])
	header := &api.Header{}
	// An empty header claims no cluster and no epoch.
	_ = proto.Unmarshal(field, header)
	return header
}
