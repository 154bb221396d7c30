package cluster_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func remove(t *testing.T, c *testcluster.Cluster, n *testcluster.Node) (*api.RemoveNodeResponse, error) {
	return c.Operator.RemoveNode(t.Context(), &api.RemoveNodeRequest{Node: n.Name})
}

func TestARemovedNodeStopsAndNeverServesAgain(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	writeKeys(t, c.Operator, "k", 5)
	// The coordinator goes first, and then the coordinator of a pair.
	for left := 2; left > 0; left-- {
		gone := c.Leader()
		if res, err := remove(t, c, gone); err != nil || res.AlreadyRemoved {
			t.Fatalf("the removal gave %v, %v", res, err)
		}
		<-gone.Running.Done()
		stopped, restarted := gone.Stop(), gone.TryStart()
		if !errors.Is(stopped, cluster.ErrRemoved) || !errors.Is(restarted, cluster.ErrRemoved) {
			t.Fatalf("it stopped with %v, and restarted with %v", stopped, restarted)
		}
		if res, err := remove(t, c, gone); err != nil || !res.AlreadyRemoved {
			t.Fatalf("the repeat gave %v, %v", res, err)
		}
		if nodes := c.Status().Nodes; len(nodes) != left {
			t.Fatalf("the nodes are %v", nodes)
		}
	}
	if _, err := remove(t, c, c.Leader()); api.ReasonOf(err) != api.ReasonUnsafeChange {
		t.Errorf("removing the last node gave %v", err)
	}
	checkKeys(t, c.Operator, "k", 5)
}

func TestARemovalThatWouldLoseTheQuorumIsRefused(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	dead, alive := c.Others(leader)[0], c.Others(leader)[1]
	// Muted, it still looks healthy when the call arrives.
	dead.Peers.Mute()
	for _, n := range []*testcluster.Node{alive, leader} {
		if _, err := remove(t, c, n); api.ReasonOf(err) != api.ReasonUnsafeChange || !strings.Contains(err.Error(), "remove "+dead.Name) {
			t.Fatalf("removing %s gave %v", n.Name, err)
		}
	}
	_, err := c.Connect(c.AddAgent("alice")).RemoveNode(t.Context(), &api.RemoveNodeRequest{Node: dead.Name})
	if api.ReasonOf(err) != api.ReasonForbidden {
		t.Fatalf("an agent's removal gave %v", err)
	}
	if nodes := c.Status().Nodes; len(nodes) != 3 || slices.ContainsFunc(nodes, func(n *api.Node) bool { return !n.Voter }) {
		t.Fatalf("after the refusals, the nodes are %v", nodes)
	}

	// One that is removed while it is down hears of it when it comes back, and disturbs nobody.
	stop(t, dead)
	dead.Peers.Heal()
	if _, err := remove(t, c, dead); err != nil {
		t.Fatal(err)
	}
	dead.Start()
	<-dead.Running.Done()
	if err := dead.Stop(); !errors.Is(err, cluster.ErrRemoved) {
		t.Fatalf("it stopped with %v", err)
	}
	writeKeys(t, c.Operator, "k", 1)
}

// The entry that carries a removal may first free the room for its receipt.
func TestARemovalThatWasRefusedForItsKeyIsNotProposedUnchecked(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	others := c.Others(c.Leader())
	stop(t, others[0])
	keyed := create("k", "")
	keyed.Meta = &api.Meta{IdempotencyKey: "fills"}
	_, putErr := c.Operator.Put(t.Context(), keyed)
	limits := &api.Limits{ReceiptBytes: 1, ReceiptRetention: durationpb.New(time.Second)}
	_, limitErr := c.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: limits})
	if err := errors.Join(putErr, limitErr); err != nil {
		t.Fatal(err)
	}
	var err error
	c.Eventually("the receipt to expire", func() bool {
		for range 50 {
			req := &api.RemoveNodeRequest{Meta: &api.Meta{IdempotencyKey: "remove"}, Node: others[1].Name}
			_, err = c.Operator.RemoveNode(t.Context(), req)
			if api.ReasonOf(err) != api.ReasonQuotaExceeded {
				return true
			}
		}
		return false
	})
	if api.ReasonOf(err) != api.ReasonUnsafeChange {
		t.Fatalf("the removal gave %v", err)
	}
}
