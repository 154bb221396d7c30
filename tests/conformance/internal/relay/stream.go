package relay

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/wire"
)

var errBroken = connect.NewError(connect.CodeUnavailable, errors.New("the relay broke the stream"))

// stream joins a client's Pipeline to one that the relay has opened to the node.
type stream struct {
	relay    *Relay
	node     *api.Endpoint
	upstream *pipeline.Link
	// ctx ends when the stream does. To lose one call is to break the stream, with all that it carries.
	ctx     context.Context
	destroy context.CancelFunc
	replies chan *api.PipelineReply
	// cancels maps the id of each call in flight to its context.CancelFunc.
	cancels sync.Map
}

type bidi = connect.BidiStream[api.PipelineRequest, api.PipelineResponse]

func (r *Relay) streamHandler(node *api.Endpoint) http.Handler {
	return connect.NewBidiStreamHandler(wire.PipelinePath, func(ctx context.Context, conn *bidi) error {
		upstream, err := pipeline.Dial(ctx, r.upstream, node.Url, r.tokenFor(conn.RequestHeader()))
		if err != nil {
			return errBroken
		}
		defer upstream.Close()
		s := &stream{relay: r, node: node, upstream: upstream, replies: make(chan *api.PipelineReply)}
		s.ctx, s.destroy = context.WithCancel(ctx)
		defer s.destroy()
		return s.serve(conn)
	})
}

func (s *stream) serve(conn *bidi) error {
	// An empty frame tells the client that the stream is open.
	err := conn.Send(&api.PipelineResponse{})
	go s.receive(conn)
	for err == nil {
		select {
		case reply := <-s.replies:
			err = conn.Send(&api.PipelineResponse{Replies: []*api.PipelineReply{reply}})
		case <-s.upstream.Broken():
			err = errBroken
		case <-s.ctx.Done():
			err = errBroken
		}
	}
	return err
}

func (s *stream) receive(conn *bidi) {
	defer s.destroy()
	for {
		frame, err := conn.Receive()
		if err != nil {
			return
		}
		for _, call := range frame.Calls {
			if !call.Cancel {
				waiting, cancel := context.WithCancel(s.ctx)
				s.cancels.Store(call.Id, cancel)
				go s.carry(waiting, call)
			} else if cancel, ok := s.cancels.Load(call.Id); ok {
				cancel.(context.CancelFunc)()
			}
		}
	}
}

// carry answers one call. waiting ends if the client cancels it.
func (s *stream) carry(waiting context.Context, sent *api.PipelineCall) {
	defer s.cancels.Delete(sent.Id)
	method := methods[sent.Operation]
	if method == nil {
		s.answer(&api.PipelineReply{Id: sent.Id, Error: wire.NoSuchOperation(sent.Operation)})
		return
	}
	call := &Call{Node: s.node, Operation: sent.Operation, Request: newMessage(method.Input())}
	// The node refuses what cannot be decoded.
	_ = proto.Unmarshal(sent.Request, call.Request)

	reply := &api.PipelineReply{Id: sent.Id}
	fault := s.relay.carry(s.ctx, call, func() (Reply, error) {
		got := s.forward(waiting, sent)
		reply.Error = got.Error
		switch {
		case !s.upstream.Open():
			return Reply{}, errBroken
		case got.Error != nil:
			return Reply{Reason: got.Error.Reason}, nil
		}
		response := newMessage(method.Output())
		err := proto.Unmarshal(got.Response, response)
		if err == nil {
			s.relay.hideNodes(response)
			reply.Response, err = proto.Marshal(response)
		}
		return Reply{Response: response}, err
	})
	switch {
	case fault.LoseRequest || fault.LoseReply || fault.BadGateway:
		s.destroy()
	case fault.Refuse != "":
		s.answer(&api.PipelineReply{Id: sent.Id, Error: s.relay.refusal(fault.Refuse)})
	default:
		s.answer(reply)
	}
}

func (s *stream) forward(waiting context.Context, sent *api.PipelineCall) *api.PipelineReply {
	replies := make(chan *api.PipelineReply, 1)
	call := &api.PipelineCall{Operation: sent.Operation, Request: sent.Request}
	id := s.upstream.Call(call, func(reply *api.PipelineReply) { replies <- reply })
	unhook := context.AfterFunc(waiting, func() { s.upstream.Cancel(id) })
	defer unhook()
	return <-replies
}

func (s *stream) answer(reply *api.PipelineReply) {
	select {
	case s.replies <- reply:
	case <-s.ctx.Done():
	}
}
