package cluster_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// awaitSilentLog waits for a stretch in which nothing is logged. An election on a busy machine only puts it off.
func awaitSilentLog(c *testcluster.Cluster, span time.Duration) {
	c.Eventually("the log to stay as it is", func() bool {
		_, before := c.Nodes[0].Running.Log()
		time.Sleep(span)
		_, after := c.Nodes[0].Running.Log()
		return after == before
	})
}

func TestAnIdleClusterWritesNothing(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3, VerifyEvery: 200 * time.Millisecond})
	alice := c.Connect(c.AddAgent("alice"))
	sent, err := alice.Send(t.Context(), &api.SendRequest{To: []string{"alice"}})
	if err != nil {
		t.Fatal(err)
	}
	mark := &api.MarkRequest{DeliveryIds: []uint64{sent.Deliveries[0].Id}, State: api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED}
	if _, err := alice.Mark(t.Context(), mark); err != nil {
		t.Fatal(err)
	}
	awaitSilentLog(c, 1500*time.Millisecond)
}

func TestALeaseNeedsNoEntriesAndStillAgesAcrossAnElection(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	if _, err := c.Connect(c.AddAgent("alice")).OpenLease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(time.Hour)}); err != nil {
		t.Fatal(err)
	}
	var (
		old          *testcluster.Node
		logged, read time.Duration
	)
	// Finding the leader is a read, which a busy machine may have to log. That brings the logged clock up to date.
	c.Eventually("the clock to be ahead of the log", func() bool {
		awaitSilentLog(c, 2*time.Second)
		old = c.Leader()
		logged, read = old.Running.Clock()
		return read > logged+time.Second
	})
	// A status waits for an exchange of reports.
	c.Status()
	stop(t, old)
	c.Eventually("the next coordinator to read its clock", func() bool {
		_, next := c.Leader().Running.Clock()
		if next != 0 && next < read {
			t.Fatalf("the clock went back from %v to %v", read, next)
		}
		return next != 0
	})
}

// https://github.com/OptimalBits/bull/issues/2384
func TestADelayCountsTheTimeThatTheClusterWasDown(t *testing.T) {
	const delay = 3 * time.Second
	c := start(t, testcluster.Options{Nodes: 3})
	alice := c.Connect(c.AddAgent("alice"))
	if _, err := alice.Send(t.Context(), &api.SendRequest{To: []string{"queue:q"}, Delay: durationpb.New(delay)}); err != nil {
		t.Fatal(err)
	}
	stop(t, c.Nodes...)
	time.Sleep(delay)
	// Two clocks are enough.
	for _, n := range c.Nodes[1:] {
		n.Start()
	}
	c.Status()
	if taken, err := alice.Take(t.Context(), &api.TakeRequest{Queue: "q"}); len(taken.GetDeliveries()) != 1 {
		t.Errorf("the first take got %v, %v", taken, err)
	}
}

func TestAStaleReadRefusesATokenPastItsGrace(t *testing.T) {
	const grace = time.Second
	c := start(t, testcluster.Options{Nodes: 3})
	token := c.AddAgent("alice")
	writeKeys(t, c.Connect(token), "k", 1)
	rotate := &api.RotateTokenRequest{Name: "alice", TokenHash: secret.HexHash(secret.New()), Grace: durationpb.New(grace)}
	if _, err := c.Connect(c.OperatorToken).RotateToken(t.Context(), rotate); err != nil {
		t.Fatal(err)
	}
	awaitSameState(c)
	time.Sleep(grace)
	for _, n := range c.Nodes {
		_, err := c.Connect(token, n).Get(t.Context(), &api.GetRequest{Key: "k0", Stale: true})
		if api.ReasonOf(err) != api.ReasonUnauthenticated {
			t.Errorf("%s answered %v", n.Name, err)
		}
	}
}
