package transport_test

import (
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/testcluster"
)

// A dropped connection would give OUTCOME_UNKNOWN.
func TestADrainingFollowerAnswersTheCallsThatItHolds(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Drain: true})
	follower := c.Others(c.Leader())[0]
	alice := newCaller(t, c, follower, c.AddAgent("alice"))
	link, err := pipeline.Dial(t.Context(), alice.http2, alice.url, alice.token)
	check(t, err)
	defer link.Close()
	call := func(operation string, req proto.Message) <-chan *api.PipelineReply {
		payload, err := proto.Marshal(req)
		check(t, err)
		replies := make(chan *api.PipelineReply, 1)
		link.Call(&api.PipelineCall{Operation: operation, Request: payload}, func(reply *api.PipelineReply) { replies <- reply })
		return replies
	}
	held := []<-chan *api.PipelineReply{call("Fetch", &api.FetchRequest{Wait: durationpb.New(patience)})}
	for range 200 {
		held = append(held, call("Send", &api.SendRequest{To: []string{"queue:q"}}))
	}
	// The node takes calls in order, so once it has answered this one it has them all.
	<-call("Describe", &api.DescribeRequest{})
	var stopping sync.WaitGroup
	stopping.Go(func() { _ = follower.Stop() })
	defer stopping.Wait()
	for i, replies := range held {
		if refusal := (<-replies).Error; (i == 0 || refusal != nil) && refusal.GetReason() != api.ReasonNoCoordinator {
			t.Fatalf("call %d got %v", i, refusal)
		}
	}
}
