package client_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

// fake is a node of cluster "c" in epoch 5 that answers calls from a script.
type fake struct {
	url string
	// arrived and closed get a signal for each call and each connection that ends.
	arrived, closed chan struct{}

	mu          sync.Mutex
	description *api.DescribeResponse
	// refusal, if set, is the answer to Describe.
	refusal *api.Error
	// script holds the next replies; the last repeats. Nil is no reply.
	script []*api.PipelineReply
	metas  []*api.Meta
	// described counts the calls to Describe.
	described int
	// tokens counts the requests that came with one.
	tokens int
}

// hangUp in a script ends the stream.
var hangUp = &api.PipelineReply{}

func header(epoch uint64) *api.Header {
	return &api.Header{ClusterId: "c", Coordinator: "n1", Epoch: epoch, Revision: 10 * epoch}
}

func written(epoch uint64) *api.PipelineReply {
	data, _ := proto.Marshal(&api.PutResponse{Header: header(epoch), Entry: &api.Entry{Revision: epoch}})
	return &api.PipelineReply{Response: data}
}

func refused(reason string, epoch uint64) *api.PipelineReply {
	refusal := refuse.With(reason, "scripted")
	if reason == api.ReasonOutcomeUnknown {
		refusal = refuse.Unknown("scripted")
	}
	refusal.Header = header(epoch)
	return &api.PipelineReply{Error: refusal}
}

func startFake(t *testing.T, script ...*api.PipelineReply) *fake {
	f := &fake{
		arrived: make(chan struct{}, 1), closed: make(chan struct{}, 1), script: script,
		description: &api.DescribeResponse{Header: header(5), Contract: api.Contract, Features: []string{"pipeline", "call-replay"}},
	}
	routes := http.NewServeMux()
	routes.Handle(wire.DescribePath, connect.NewUnaryHandlerSimple(wire.DescribePath, f.describe))
	routes.Handle(wire.PipelinePath, connect.NewBidiStreamHandler(wire.PipelinePath, f.serve))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "" {
			f.change(func() { f.tokens++ })
		}
		routes.ServeHTTP(w, req)
	}))
	server.Config.Protocols = &http.Protocols{}
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			signal(f.closed)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (f *fake) connect(t *testing.T, config client.Config) *client.Client {
	t.Helper()
	config.Endpoints = append([]string{f.url}, config.Endpoints...)
	c, err := client.Connect(t.Context(), config)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func (f *fake) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

// received returns the meta of each call so far.
func (f *fake) received() []*api.Meta {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.metas)
}

func (f *fake) describe(context.Context, *api.DescribeRequest) (*api.DescribeResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.described++
	if f.refusal != nil {
		return nil, rpcerror.Wrap(f.refusal)
	}
	return proto.CloneOf(f.description), nil
}

func (f *fake) serve(_ context.Context, stream *connect.BidiStream[api.PipelineRequest, api.PipelineResponse]) error {
	for replies := []*api.PipelineReply(nil); ; {
		if err := stream.Send(&api.PipelineResponse{Replies: replies}); err != nil {
			return err
		}
		frame, err := stream.Receive()
		if err != nil {
			return err
		}
		replies = nil
		for _, call := range frame.Calls {
			if reply := f.next(call); reply == hangUp {
				return nil
			} else if reply != nil {
				replies = append(replies, &api.PipelineReply{Id: call.Id, Response: reply.Response, Error: reply.Error})
			}
		}
	}
}

func (f *fake) next(call *api.PipelineCall) *api.PipelineReply {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Every request has its meta where this one does.
	var request api.DescribeRequest
	if !call.Cancel && proto.Unmarshal(call.Request, &request) == nil {
		f.metas = append(f.metas, request.Meta)
		signal(f.arrived)
	}
	reply := f.script[0]
	if len(f.script) > 1 {
		f.script = f.script[1:]
	}
	return reply
}
