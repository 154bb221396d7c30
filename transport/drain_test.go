package transport_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/tests/testcluster"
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
	held := []<-chan *api.PipelineReply{call("Fetch", &api.FetchRequest{Wait: durationpb.New(testTimeout)})}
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

func TestRepliesThatAFollowerIsSlowToReadOutlastAHandover(t *testing.T) {
	t.Parallel()
	for name, successor := range map[string]int{"to that follower": 0, "to the other": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, ElectionTimeout: 2 * time.Second})
			token := c.AddNeighbour("alice")
			leader := c.Leader()
			followers := c.Others(leader)
			followers[0].AwaitToken(token)
			forwarded, direct := newCaller(t, c, followers[0], token), newCaller(t, c, leader, token)
			direct.post(t, "Put", fmt.Sprintf(`{"key": "large", "parent": 0, "value": %q}`, strings.Repeat("v", 200<<10)))

			// With the swarm's budget used up, the follower stops reading. Large replies fill its buffer, and the leader keeps the rest.
			const unsentBytes = 1 << 30
			followers[0].Running.Replies().Add("alice", unsentBytes)
			var callers sync.WaitGroup
			defer callers.Wait()
			defer followers[0].Running.Replies().Remove("alice", unsentBytes)
			for range 60 {
				callers.Go(func() { forwarded.post(t, "Get", `{"key": "large"}`) })
			}
			c.Eventually("a backlog of replies", func() bool { return leader.Running.Replies().Held() > 4<<20 })
			callers.Go(func() {
				a := send(t, forwarded.http1, forwarded.request(t, "Put", `{"key": "small", "parent": 0, "value": "written"}`))
				if a.status != http.StatusOK {
					t.Errorf("the forwarded write got %s", a.body)
				}
			})
			c.Eventually("the write", func() bool { return strings.Contains(direct.post(t, "Get", `{"key": "small"}`).body, "written") })
			_, err := c.Operator.TransferCoordinator(t.Context(), &api.TransferCoordinatorRequest{Node: followers[successor].Name})
			check(t, err)
			// This is longer than the links to a frozen leader stay open.
			time.Sleep(time.Second)
		})
	}
}

func TestAHandoverLeavesNoForwardedCallUnknown(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	token := c.AddAgent("alice")
	var (
		callers        sync.WaitGroup
		done           atomic.Bool
		sent, unknowns atomic.Int32
	)
	for i := range 12 {
		alice := newCaller(t, c, c.Nodes[i%3], token)
		callers.Go(func() {
			for ; !done.Load() && sent.Load() < 100_000; sent.Add(1) {
				if send(t, alice.http1, alice.request(t, "Send", `{"to": ["queue:q"]}`)).header.Get("Ruche-Applied") == "unknown" {
					unknowns.Add(1)
				}
			}
		})
	}
	const handovers = 12
	before := c.Status().Epoch
	for i := range handovers {
		_, err := c.Operator.TransferCoordinator(t.Context(), &api.TransferCoordinatorRequest{Node: c.Others(c.Leader())[i%2].Name})
		if err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	callers.Wait()
	// A busy machine can bring on an election of its own, which may rightly leave some unknown.
	if planned := c.Status().Epoch == before+handovers; planned && unknowns.Load() > 0 {
		t.Errorf("%d of %d calls have no known outcome", unknowns.Load(), sent.Load())
	}
}
