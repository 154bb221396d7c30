package transport_test

import (
	"errors"
	"io"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestStreams(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 2})
	leader := cluster.Leader()
	for role, node := range map[string]*testcluster.Node{"leader": leader, "follower": cluster.Others(leader)[0]} {
		for name, test := range map[string]func(*testing.T, *testcluster.Cluster, caller, string){
			"watch": testWatch, "out-of-order": testOutOfOrder, "cancel": testCancel, "refusals": testPipelineRefusals,
		} {
			agent := role + "." + name
			t.Run(agent, func(t *testing.T) { test(t, cluster, newCaller(t, cluster, node, cluster.AddAgent(agent)), agent) })
		}
	}
}

func testWatch(t *testing.T, cluster *testcluster.Cluster, c caller, agent string) {
	stream, err := grpc[api.WatchRequest, api.WatchResponse](c, "Watch").
		CallServerStream(t.Context(), connect.NewRequest(&api.WatchRequest{KeyPrefix: agent}))
	check(t, err)
	defer stream.Close()
	if !stream.Receive() || len(stream.Msg().Events) > 0 || stream.Msg().Revision == 0 {
		t.Fatalf("the first frame is %v, %v", stream.Msg(), stream.Err())
	}
	for _, key := range []string{agent + "/a", agent + "/b"} {
		_, err := cluster.Operator.Put(t.Context(), &api.PutRequest{Key: key, Parent: new(uint64)})
		check(t, err)
		for stream.Receive() && len(stream.Msg().Events) == 0 {
			t.Log("an empty frame")
		}
		if events := stream.Msg().Events; len(events) != 1 || events[0].Key != key {
			t.Fatalf("got %v, %v, want the write of %s", events, stream.Err(), key)
		}
	}
	_, err = cluster.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: agent})
	check(t, err)
	for stream.Receive() {
		if len(stream.Msg().Events) > 0 {
			t.Errorf("a revoked agent got %v", stream.Msg().Events)
		}
	}
	wantRPCRefusal(t, stream.Err(), connect.CodeUnauthenticated, api.ReasonUnauthenticated)
}

// pipe is a Pipeline stream, read one reply at a time.
type pipe struct {
	*connect.BidiStreamForClient[api.PipelineRequest, api.PipelineResponse]
	unread []*api.PipelineReply
}

func openPipe(t *testing.T, c caller, calls ...*api.PipelineCall) *pipe {
	p := &pipe{BidiStreamForClient: grpc[api.PipelineRequest, api.PipelineResponse](c, "Pipeline").CallBidiStream(t.Context())}
	t.Cleanup(func() { _, _ = p.CloseRequest(), p.CloseResponse() })
	check(t, p.Send(&api.PipelineRequest{Calls: calls}))
	return p
}

func (p *pipe) next(t *testing.T, id uint64) *api.PipelineReply {
	t.Helper()
	for len(p.unread) == 0 {
		frame, err := p.Receive()
		check(t, err)
		p.unread = frame.Replies
	}
	reply := p.unread[0]
	p.unread = p.unread[1:]
	if reply.Id != id {
		t.Fatalf("got %v, want the reply to call %d", reply, id)
	}
	return reply
}

// waitingTake opens a stream whose call 1 waits for work, and whose call 2 has overtaken it.
func waitingTake(t *testing.T, c caller) *pipe {
	take := encode(t, &api.TakeRequest{Wait: durationpb.New(testTimeout)})
	p := openPipe(t, c, &api.PipelineCall{Id: 1, Operation: "Take", Request: []byte(take)}, &api.PipelineCall{Id: 2, Operation: "GetCaller"})
	if reply := p.next(t, 2); reply.Error != nil {
		t.Fatal(reply.Error)
	}
	return p
}

func testOutOfOrder(t *testing.T, cluster *testcluster.Cluster, c caller, agent string) {
	p := waitingTake(t, c)
	check(t, p.CloseRequest())
	_, err := cluster.Operator.Send(t.Context(), &api.SendRequest{To: []string{agent}, Body: "task", Work: true})
	check(t, err)
	var taken api.TakeResponse
	reply := p.next(t, 1)
	check(t, proto.Unmarshal(reply.Response, &taken))
	if len(taken.Deliveries) != 1 {
		t.Fatalf("after a half-close the wait got %v", reply)
	}
	if _, err := p.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("with every call answered, the stream gave %v", err)
	}
}

func testCancel(t *testing.T, cluster *testcluster.Cluster, c caller, agent string) {
	p := waitingTake(t, c)
	check(t, p.Send(&api.PipelineRequest{Calls: []*api.PipelineCall{{Id: 99, Cancel: true}, {Id: 1, Cancel: true}}}))
	if reply := p.next(t, 1); reply.Error.GetApplied() != api.Applied_APPLIED_NO {
		t.Fatalf("a cancelled wait got %v", reply)
	}
	_, err := cluster.Operator.Send(t.Context(), &api.SendRequest{To: []string{agent}, Body: "task", Work: true})
	check(t, err)
	c.post(t, "Take", "{"+once("take")+"}").want(t, "deliveries.body", "task")
}

func testPipelineRefusals(t *testing.T, _ *testcluster.Cluster, c caller, _ string) {
	p := openPipe(t, c,
		&api.PipelineCall{Id: 1, Operation: "Join"},
		&api.PipelineCall{Id: 2, Operation: "Watch"},
		&api.PipelineCall{Id: 3, Operation: "GetCaller", Credential: []byte("another's")},
		&api.PipelineCall{Id: 4, Operation: "Put", Request: []byte{0xff}},
	)
	for i, reason := range []string{api.ReasonUnavailableOperation, api.ReasonUnavailableOperation, api.ReasonInvalid, api.ReasonInvalid} {
		if reply := p.next(t, uint64(i+1)); reply.Error.GetReason() != reason || reply.Error.Header.GetClusterId() == "" {
			t.Errorf("got %v, want %s with a header", reply, reason)
		}
	}
}
