package cluster_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestAJoinerGetsNoVoteUntilItHasCaughtUp(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	joiner := c.Join()
	// With a vote, the absent node would be half of the quorum.
	c.Eventually("Raft to know the joiner", func() bool { return c.Nodes[0].Running.Servers() == 2 })
	writeKeys(t, c.Operator, "k", 3)
	if node := c.Status().Nodes[1]; node.Name != joiner.Name || node.Voter || node.Healthy {
		t.Fatalf("the absent node is %v", node)
	}
	joiner.Start()
	c.AwaitHealthy()
	awaitSameState(c)
}

func TestNodesThatAreFarBehindInstallASnapshot(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3, SnapshotBytes: 32 << 10})
	alice := c.Connect(c.AddAgent("alice"))
	behind := c.Others(c.Leader())[0]
	_, reached := behind.Running.Log()
	stop(t, behind)
	c.Eventually("status to show the stopped node", func() bool {
		for _, n := range c.Status().Nodes {
			if n.Name == behind.Name {
				return !n.Healthy
			}
		}
		return false
	})
	writeKeys(t, alice, "k", 150)
	for _, n := range c.Others(behind) {
		c.Eventually("the log to be compacted past the stopped node", func() bool {
			first, _ := n.Running.Log()
			return first > reached+1
		})
	}
	behind.Start()
	c.Join().Start()
	c.AwaitHealthy()
	awaitSameState(c)

	// What was installed must also load from disk.
	stop(t, behind)
	behind.Start()
	awaitSameState(c)
	checkKeys(t, alice, "k", 150)
}

// A request that its sender gave up on can lie in a socket's buffer, and arrive after later entries.
func TestASnapshotThatComesLateUndoesNoChangeOfMembers(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 2})
	// Raft takes no snapshot until an entry has followed the last change of members.
	writeKeys(t, c.Operator, "early", 1)
	c.Eventually("a snapshot", func() bool { return c.Nodes[0].Running.TakeSnapshot() == nil })
	c.Join().Start()
	c.AwaitHealthy()
	if _, err := c.Operator.TransferCoordinator(t.Context(), &api.TransferCoordinatorRequest{Node: "n1"}); err != nil {
		t.Fatal(err)
	}
	awaitSameState(c)
	follower := c.Nodes[1]
	if accepted, err := c.Nodes[0].Running.SendSnapshot(follower.Key.NodeID()); err != nil || !accepted {
		t.Fatalf("the snapshot gave %v, %v", accepted, err)
	}
	if servers := follower.Running.Servers(); servers != 3 {
		t.Errorf("the follower now counts %d nodes", servers)
	}
}

func TestANodeThatCannotStoreASnapshotFloodsNoLog(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1, SnapshotBytes: 32 << 10})
	writeKeys(t, c.Operator, "k", 100)
	c.Eventually("the log to be compacted", func() bool {
		first, _ := c.Nodes[0].Running.Log()
		return first > 1
	})
	joiner := c.Join()
	joiner.Peers.Cut()
	joiner.Start()
	folder := filepath.Join(joiner.Dir, "snapshots")
	if err := errors.Join(os.Remove(folder), os.WriteFile(folder, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	joiner.Peers.Heal()
	c.Eventually("three tries", func() bool { return strings.Count(c.Logs(), "failed to install snapshot") == 3 })
	// Each write is an entry, and so the leader has had cause for many more.
	writeKeys(t, c.Operator, "more", 100)
	c.Eventually("the node to be seen as unhealthy", func() bool { return nodeIn(c.Status(), joiner).GetLag() > 200 })
	if logs := c.Logs(); strings.Count(logs, "answers again") > 1 || strings.Count(logs, "failed to make snapshot") > 3 {
		t.Error("the logs repeat themselves")
	}
	if err := os.Remove(folder); err != nil {
		t.Fatal(err)
	}
	c.AwaitHealthy()
}
