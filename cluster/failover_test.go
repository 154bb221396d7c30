package cluster_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestFailoverKeepsEveryWriteAndRaisesTheEpoch(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	alice := c.Connect(c.AddAgent("alice"))
	const writers, each = 8, 60
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() { writeKeys(t, alice, fmt.Sprint("w", w, "/"), each) })
	}
	c.Eventually("writes to be under way", func() bool {
		_, err := alice.Get(t.Context(), &api.GetRequest{Key: "w0/5"})
		return err == nil
	})
	before, old := c.Status(), c.Leader()
	stop(t, old)
	// Each key is created with parent 0, so a write applied twice would have failed.
	writing.Wait()

	after := c.Status()
	if after.Epoch <= before.Epoch || after.Coordinator == old.Name {
		t.Fatalf("status went from %v to %v", before, after)
	}
	c.Eventually("the epoch to be the leader's term", func() bool { return c.Leader().Running.Term() == c.Status().Epoch })
	for w := range writers {
		checkKeys(t, alice, fmt.Sprint("w", w, "/"), each)
	}
	old.Start()
	awaitSameState(c)
}

func TestFollowersDoNotWaitOutALeaderWhoseProcessHasGone(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	old := c.Leader()
	for _, follower := range c.Others(old) {
		stop(t, follower)
		follower.ElectionTimeout = 10 * time.Second
		follower.Start()
		c.AwaitHealthy()
	}
	before := c.Status()
	stop(t, old)
	old.Peers.Refuse()
	if after := c.Status(); after.Epoch != before.Epoch+1 || strings.Count(c.Logs(), "stands for election") != 1 {
		t.Errorf("status went from %v to %v", before, after)
	}
}

// cutOffLeader isolates the coordinator and calls use while it still takes itself for one.
func cutOffLeader(c *testcluster.Cluster, use func(*testcluster.Node) <-chan cluster.Reply) (*testcluster.Node, cluster.Reply) {
	var (
		leader  *testcluster.Node
		replies <-chan cluster.Reply
	)
	c.Eventually("a cut-off leader to take a request", func() bool {
		c.AwaitHealthy()
		leader = c.Leader()
		leader.Peers.Cut()
		replies = use(leader)
		if replies == nil {
			leader.Peers.Heal()
		}
		return replies != nil
	})
	return leader, <-replies
}

// Raft's VerifyLeader can count replies from before the read began.
func TestACutOffLeaderAnswersNoRead(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	writeKeys(t, c.Operator, "k", 1)
	_, reply := cutOffLeader(c, func(leader *testcluster.Node) <-chan cluster.Reply {
		return submit(t, leader, c.OperatorToken, &api.GetRequest{Key: "k0"})
	})
	if reply.Err.GetReason() != api.ReasonNoCoordinator {
		t.Fatalf("the read got %+v", reply)
	}
}

// https://github.com/nats-io/nats-server/issues/6415
func TestAWriteCaughtInAnElectionIsStoredOnceWhenResent(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	alice := c.AddAgent("alice")
	send := &api.SendRequest{Meta: &api.Meta{IdempotencyKey: "once"}, To: []string{"alice"}}
	old, reply := cutOffLeader(c, func(leader *testcluster.Node) <-chan cluster.Reply { return submit(t, leader, alice, send) })
	if reason := reply.Err.GetReason(); reason != api.ReasonOutcomeUnknown && reason != api.ReasonNoCoordinator {
		t.Fatalf("the cut-off leader answered %+v", reply)
	}
	resent, err := c.Connect(alice, c.Others(old)...).Send(t.Context(), send)
	if err != nil {
		t.Fatal(err)
	}
	old.Peers.Heal()
	awaitSameState(c)
	inbox, err := c.Connect(alice).Fetch(t.Context(), &api.FetchRequest{})
	if len(inbox.GetDeliveries()) != 1 || inbox.Deliveries[0].MessageId != resent.MessageId {
		t.Fatalf("the inbox is %v, %v", inbox, err)
	}
}

// https://github.com/etcd-io/etcd/issues/9888
func TestElectionsDoNotKeepADeadLeaseAlive(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	const ttl = 3 * time.Second
	dead, live := c.Connect(c.AddAgent("dead")), c.Connect(c.AddAgent("live"))
	open := &api.OpenLeaseRequest{Ttl: durationpb.New(ttl)}
	kept, err := live.Lease(t.Context(), open)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := dead.OpenLease(t.Context(), open); err != nil {
		t.Fatal(err)
	}
	// No epoch lasts a whole TTL, so a lease that restarted with each would never end.
	c.Eventually("the dead lease to end", func() bool {
		time.Sleep(ttl / 3)
		leader := c.Leader()
		stop(t, leader)
		leader.Start()
		self, err := dead.GetCaller(t.Context(), &api.GetCallerRequest{})
		return err == nil && self.Agent.Lease == nil
	})
	if _, err := live.RenewLease(t.Context(), &api.RenewLeaseRequest{Meta: kept.Meta()}); err != nil {
		t.Fatalf("the live lease: %v", err)
	}
}

// https://github.com/etcd-io/etcd/issues/2660
func TestAnOutageDoesNotEndALiveLease(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	const ttl = 3 * time.Second
	live := c.Connect(c.AddAgent("live"))
	lease, err := live.Lease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(ttl)})
	if err != nil {
		t.Fatal(err)
	}
	working, followers := lease.Context(), c.Others(c.Leader())
	stop(t, followers...)
	time.Sleep(3 * ttl)
	if working.Err() == nil {
		t.Fatal("the holder kept working without a quorum")
	}
	for _, n := range followers {
		n.Start()
	}
	if err := lease.Wait(t.Context()); err != nil {
		t.Fatalf("the lease did not survive: %v", err)
	}
}

// https://github.com/hashicorp/consul/issues/2644
func TestNoOldValueIsReadAfterAllNodesRestart(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3, SnapshotBytes: 32 << 10})
	const updates = 100
	for i := range updates {
		if _, err := c.Operator.Update(t.Context(), "k", func(*api.Entry) (string, error) { return fmt.Sprint(i + 1), nil }); err != nil {
			t.Fatal(err)
		}
	}
	stop(t, c.Nodes...)
	for _, n := range c.Nodes {
		n.Start()
	}
	for _, n := range c.Nodes {
		got, err := c.Connect(c.OperatorToken, n).Get(t.Context(), &api.GetRequest{Key: "k"})
		if got.GetEntry().GetValue() != fmt.Sprint(updates) {
			t.Fatalf("%s answered %v, %v", n.Name, got, err)
		}
	}
	awaitSameState(c)
}

func TestALeaderWhoseEntriesAreLostStepsDown(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	old := c.Leader()
	old.Peers.Narrow()
	reply := <-submit(t, old, c.OperatorToken, create("large", strings.Repeat("x", 64<<10)))
	if reply.Err.GetReason() != api.ReasonOutcomeUnknown {
		t.Fatalf("got %v", reply.Err)
	}
}
