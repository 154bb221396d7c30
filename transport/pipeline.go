package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// hasWait has an element for each public operation. It is true if the operation can wait, and so can be cancelled.
var hasWait = func() map[string]bool {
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
	out        *sender
	// cancels maps the id of each call that may be cancelled to its context.CancelFunc.
	cancels sync.Map
}

type bidi = connect.BidiStream[api.PipelineRequest, api.PipelineResponse]

func (r *router) pipelineHandler(forwarded bool) http.Handler {
	serve := func(ctx context.Context, conn *bidi) error {
		out := newSender(ctx, r, conn.Send)
		defer out.close()
		s := &stream{router: r, ctx: out.ctx, credential: credentialOf(conn.RequestHeader()), forwarded: forwarded, out: out}
		return s.serve(conn)
	}
	var handler http.Handler = connect.NewBidiStreamHandler(
		wire.PipelinePath, serve, handlerOptions(), connect.WithReadMaxBytes(pipeline.MaxFrameBytes))
	// A member's streams are always read, since they share a connection. Its own limit on forwarded calls bounds them.
	if !forwarded {
		handler = r.withFrameBudget(handler)
	}
	return r.withTokenCheck(forwarded, handler)
}

func (s *stream) serve(conn *bidi) error {
	// An empty frame tells the caller that the stream is open.
	if err := conn.Send(&api.PipelineResponse{}); err != nil {
		return err
	}
	for {
		frame, err := conn.Receive()
		refusal, refused := errors.AsType[*api.Error](err)
		switch {
		case refused:
			return s.router.wrap(refusal)
		case errors.Is(err, io.EOF):
			// The caller has no more calls, and may still want its answers.
			s.out.unsent.Wait()
			return nil
		case connect.CodeOf(err) == connect.CodeResourceExhausted:
			return s.router.wrap(wire.RequestTooLarge())
		case errors.Is(err, errFrameOverBudget):
			return s.router.wrap(tooManyLargeRequests())
		case errors.Is(err, os.ErrDeadlineExceeded):
			return s.router.wrap(refuse.With(api.ReasonUnauthenticated,
				"the stream has no token that works, so it is closed; open it with one"))
		case err != nil && s.ctx.Err() == nil:
			return s.router.wrap(refuse.Invalid("a frame is not a whole PipelineRequest; none of its calls ran"))
		case err != nil:
			return err
		}
		for _, call := range frame.Calls {
			s.start(call)
			if !s.forwarded {
				s.out.urgent.WaitBelow(s.ctx, maxUrgentBytes)
			}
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
	s.out.unsent.Add(1)
	in := inbound{operation: call.Operation, credential: s.credential, payload: call.Request, forwarded: s.forwarded}
	if s.forwarded {
		in.credential = call.Credential
	} else if _, public := hasWait[call.Operation]; !public {
		s.refuse(id, wire.NoSuchOperation(call.Operation))
		return
	} else if len(call.Credential) > 0 {
		s.refuse(id, refuse.Invalid("only nodes set credential; put the token in the stream's header"))
		return
	}
	// A member also cancels the reads of callers that have gone.
	mayBeRead := s.forwarded && !fsm.IsOrdinary(call.Operation)
	if !hasWait[call.Operation] && !mayBeRead {
		s.router.dispatch(s.ctx, in, func(reply outgoing) { s.out.add(id, reply) })
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.cancels.Store(id, cancel)
	s.router.dispatch(ctx, in, func(reply outgoing) {
		s.cancels.Delete(id)
		cancel()
		s.out.add(id, reply)
	})
}

func (s *stream) refuse(id uint64, refusal *api.Error) {
	s.out.add(id, outgoing{Reply: cluster.Reply{Err: refusal}, urgent: true})
}
