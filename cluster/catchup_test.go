package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// startSteady returns three nodes whose leader outlasts the pauses of a busy machine.
func startSteady(t *testing.T) *testcluster.Cluster {
	c := start(t, testcluster.Options{Nodes: 3})
	stop(t, c.Nodes...)
	for _, n := range c.Nodes {
		n.ElectionTimeout = 5 * time.Second
		n.Start()
	}
	c.AwaitHealthy()
	return c
}

// outwriteAnInstall makes the leader compact its log twice while a follower stores a snapshot.
// The follower stays stuck until during returns.
func outwriteAnInstall(t *testing.T, c *testcluster.Cluster, during func()) (slow *testcluster.Node) {
	leader := c.Leader()
	slow = c.Others(leader)[0]
	direct := c.Connect(c.OperatorToken, leader)
	compact := func(round int) {
		writeKeys(t, direct, fmt.Sprint("round", round, "/"), 50)
		if err := leader.Running.TakeSnapshot(); err != nil {
			t.Fatal(err)
		}
	}
	// Raft allows a snapshot 5 seconds for each 256 KiB, and a busy machine needs more than the first 5.
	for i := range 48 {
		if _, err := direct.Put(t.Context(), create(fmt.Sprint("large", i), strings.Repeat("x", 64<<10))); err != nil {
			t.Fatal(err)
		}
	}
	slow.Peers.Cut()
	compact(0)
	slow.Running.HoldingSnapshots(func() {
		slow.Peers.Heal()
		c.Eventually("the snapshot to arrive", func() bool { return snapshotsBegun(c, slow) == 1 })
		compact(1)
		compact(2)
		during()
	})
	c.AwaitHealthy()
	awaitSameState(c)
	return slow
}

func snapshotsBegun(c *testcluster.Cluster, n *testcluster.Node) int {
	return strings.Count(c.Logs(), n.Name+".snapshot: creating new snapshot")
}

func TestAFollowerThatInstallsSlowlyNeedsOnlyOneSnapshot(t *testing.T) {
	c := startSteady(t)
	slow := outwriteAnInstall(t, c, func() {})
	if begun := snapshotsBegun(c, slow); begun != 1 {
		t.Errorf("it needed %d snapshots", begun)
	}
	leader := c.Leader().Running
	writeKeys(t, c.Operator, "after", 1)
	if err := leader.TakeSnapshot(); err != nil {
		t.Fatal(err)
	}
	if first, last := leader.Log(); last-first > 50 {
		t.Errorf("once it has caught up, the leader still keeps entries %d to %d", first, last)
	}
}

func TestPastTheBoundTheLogIsDroppedAndAnAlarmRaised(t *testing.T) {
	c := startSteady(t)
	leader := c.Leader()
	leader.Running.KeepForFollowers(32 << 10)
	direct := c.Connect(c.OperatorToken, leader)
	outwriteAnInstall(t, c, func() {
		if first, last := leader.Running.Log(); last-first > 50 {
			t.Errorf("the leader keeps entries %d to %d", first, last)
		}
		status, err := direct.GetStatus(t.Context(), &api.GetStatusRequest{})
		if !hasAlarm(status, c.Others(leader)[0].Name+" is too slow") || len(status.Alarms) != 1 {
			t.Errorf("status is %v, %v", status, err)
		}
	})
	c.Eventually("the alarm to end", func() bool { return len(c.Status().Alarms) == 0 })
	if warnings := strings.Count(c.Logs(), "too slow to catch up"); warnings != 1 {
		t.Errorf("the log has %d warnings", warnings)
	}
}
