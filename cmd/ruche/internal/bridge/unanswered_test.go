package bridge

import (
	"context"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// The node's replies are lost just as a message is sent, which no call from outside can time.
func TestACallThatHadNoAnswerIsRetriedUnderItsKey(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	config := cluster.Config(cluster.AddAgent("ann"))
	s := newBridgeState(t.Context(), Config{
		TTL: time.Minute, Session: coding.New(coding.Origin{}),
		Connect: func(ctx context.Context) (*client.Client, error) { return client.Connect(ctx, config) },
	})
	defer s.close()
	gate := cluster.Nodes[0].Clients
	call := func(run func(*toolCall) error) *api.Error {
		_, refusal := s.call(t.Context(), define("test", func(t *toolCall, _ struct{}) error { return run(t) }, ""), nil)
		return refusal
	}
	sent := func() int {
		res, err := cluster.Operator.ListDeliveries(t.Context(), &api.ListDeliveriesRequest{Agent: "ann"})
		if err != nil {
			return -1
		}
		return len(res.Deliveries)
	}
	answered := func(run func(*toolCall) error, want int) {
		t.Helper()
		if refusal := call(run); refusal != nil || sent() != want {
			t.Fatalf("it gave %v, and there are %d deliveries, want %d", refusal, sent(), want)
		}
	}
	unanswered := func(run func(*toolCall) error, want int) {
		t.Helper()
		refusal := call(func(t *toolCall) error {
			gate.Mute()
			defer gate.Heal()
			ctx, cancel := context.WithTimeout(t.ctx, time.Second)
			defer cancel()
			t.ctx = ctx
			return run(t)
		})
		if refusal == nil {
			t.Fatal("the call had an answer")
		}
		cluster.Eventually("the message to be there", func() bool { return sent() == want })
	}
	status := func(t *toolCall) error { return t.status(struct{}{}) }
	say := func(body string) func(*toolCall) error {
		return func(t *toolCall) error { return t.send(sendArgs{To: []string{"ann"}, Body: body}) }
	}
	assign := func(t *toolCall) error { return t.assign(assignArgs{To: "ann", Subject: "Test"}) }

	answered(status, 0)
	unanswered(assign, 1)
	answered(say("Hello"), 2)
	answered(assign, 2)

	answered(status, 2)
	unanswered(say("Stop"), 3)
	answered(say("Go"), 4)
	answered(say("Stop"), 5)
}
