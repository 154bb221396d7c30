package cluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func nodeIn(status *api.GetStatusResponse, n *testcluster.Node) *api.Node {
	return status.Nodes[slices.IndexFunc(status.Nodes, func(shown *api.Node) bool { return shown.Name == n.Name })]
}

func TestStatusFollowsFailuresPastTheQuorum(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	agent := c.AddAgent("alice")
	c.Eventually("status to show three nodes in step", func() bool {
		status := c.Status()
		return status.FailureTolerance == 1 && !slices.ContainsFunc(status.Nodes, func(n *api.Node) bool {
			role := map[bool]api.Role{true: api.Role_ROLE_COORDINATOR, false: api.Role_ROLE_FOLLOWER}[n.Name == status.Coordinator]
			return n.Role != role || n.Epoch != status.Epoch || n.Lag == nil || *n.Lag != 0 || n.LastContact == nil
		})
	})
	first, second, survivor := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	stop(t, first)
	writeKeys(t, c.Operator, "k", 10)
	c.Eventually("status to show the dead node", func() bool {
		status := c.Status()
		dead := nodeIn(status, first)
		return status.FailureTolerance == 0 && dead.Role == api.Role_ROLE_UNREACHABLE && !dead.Healthy && dead.GetLag() >= 10
	})

	// Even after a restart, with no leader to tell it what has committed.
	stop(t, second, survivor)
	survivor.Start()
	status, err := c.Connect(c.OperatorToken, survivor).GetStatus(t.Context(), &api.GetStatusRequest{})
	if err != nil || status.Coordinator != "" || status.AnsweredBy != survivor.Name || status.Epoch == 0 || len(status.Nodes) != 3 ||
		nodeIn(status, second).LastContact != nil || nodeIn(status, survivor).Role == api.Role_ROLE_UNREACHABLE {
		t.Fatalf("the survivor gave %v, %v", status, err)
	}
	if survivor.Running.Ready() == nil {
		t.Error("the survivor calls itself ready")
	}
	for token, want := range map[string]string{agent: api.ReasonForbidden, "ruche_stranger": api.ReasonNoCoordinator} {
		config := c.Config(token, survivor)
		config.Timeout = 1
		if _, err := c.ConnectWith(config).GetStatus(t.Context(), &api.GetStatusRequest{}); api.ReasonOf(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// https://github.com/rqlite/rqlite/issues/695
func TestNodesComeBackOnNewAddresses(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	writeKeys(t, c.Operator, "k", 3)
	awaitMove := func() {
		c.AwaitHealthy()
		c.Eventually("the cluster to record the addresses", func() bool {
			status := c.Status()
			return !slices.ContainsFunc(c.Nodes, func(n *testcluster.Node) bool {
				return nodeIn(status, n).Url != n.URL || nodeIn(status, n).PeerAddr != n.Peers.Addr()
			})
		})
	}
	// Two move at once, so no quorum exists until they have been found.
	stop(t, c.Nodes[:2]...)
	for _, n := range c.Nodes[:2] {
		n.Move()
		n.Start()
	}
	awaitMove()

	stop(t, c.Nodes...)
	for _, n := range c.Nodes {
		n.Move()
	}
	for _, n := range c.Nodes {
		n.Seeds = []string{c.Nodes[0].Peers.Addr()}
		n.Start()
	}
	c.Operator = c.Connect(c.OperatorToken)
	awaitMove()

	// The addresses are now stored, and need no seeds.
	awaitSameState(c)
	stop(t, c.Nodes...)
	for _, n := range c.Nodes {
		n.Seeds = nil
		n.Start()
	}
	c.AwaitHealthy()
	checkKeys(t, c.Operator, "k", 3)
}

func TestNewDataIsRefusedOnceAQuorumLacksRoom(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	alice := c.Connect(c.AddAgent("alice"))
	keyed := create("keyed", "")
	keyed.Meta = &api.Meta{IdempotencyKey: "once"}
	written, err := alice.Put(t.Context(), keyed)
	if err != nil {
		t.Fatal(err)
	}
	setFloor := func(n *testcluster.Node, bytes uint64, alarms int) {
		stop(t, n)
		n.MinFreeBytes = bytes
		n.Start()
		c.AwaitHealthy()
		c.Eventually("the alarms", func() bool { return len(c.Status().Alarms) == alarms })
	}
	setFloor(c.Nodes[0], 1<<60, 1)
	writeKeys(t, alice, "one-low", 1)

	setFloor(c.Nodes[1], 1<<60, 3)
	config := c.Config(c.OperatorToken)
	config.Timeout = 1
	c.Eventually("a refusal", func() bool {
		_, err := c.ConnectWith(config).Put(t.Context(), create("refused", ""))
		if err == nil {
			t.Fatal("a value was taken")
		}
		return api.ReasonOf(err) == api.ReasonOverloaded && strings.Contains(err.Error(), "nearly full")
	})
	if replay, err := alice.Put(t.Context(), keyed); err != nil || !replay.Header.Replayed {
		t.Errorf("a retry gave %v, %v", replay, err)
	}
	if _, err := alice.Delete(t.Context(), &api.DeleteRequest{Key: "keyed", Parent: &written.Entry.Revision}); err != nil {
		t.Errorf("a delete gave %v", err)
	}

	setFloor(c.Nodes[1], 1, 1)
	writeKeys(t, alice, "room-again", 1)
}
