package cluster_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// copyFolder stops a node for as long as the copy takes.
func copyFolder(t *testing.T, c *testcluster.Cluster, n *testcluster.Node) string {
	t.Helper()
	stop(t, n)
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(n.Dir)); err != nil {
		t.Fatal(err)
	}
	n.Start()
	c.AwaitHealthy()
	return dir
}

func hasAlarm(status *api.GetStatusResponse, text string) bool {
	return slices.ContainsFunc(status.GetAlarms(), func(alarm string) bool { return strings.Contains(alarm, text) })
}

// checkHeldBack lets several elections time out. None may succeed, and status must say why.
func checkHeldBack(t *testing.T, c *testcluster.Cluster, held *testcluster.Node) {
	t.Helper()
	time.Sleep(3 * time.Second)
	status, err := c.Connect(c.OperatorToken, held).GetStatus(t.Context(), &api.GetStatusRequest{})
	if err != nil || status.Coordinator != "" || !hasAlarm(status, held.Name+" is held back") {
		t.Fatalf("status is %v, %v", status, err)
	}
}

func TestANodeOnAnOlderCopyOfItsFolderCatchesUpBeforeItVotes(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			c := start(t, testcluster.Options{Nodes: 3})
			copies := map[*testcluster.Node]string{}
			for _, n := range c.Nodes {
				copies[n] = copyFolder(t, c, n)
			}
			witness := c.Leader()
			restored, lagging := c.Others(witness)[0], c.Others(witness)[1]
			if role == "leader" {
				witness, restored = restored, witness
			}
			stop(t, lagging)
			writeKeys(t, c.Operator, "k", 5)
			stop(t, restored, witness)

			// Only the witness has the writes now, and it does not stand.
			restored.Dir, witness.ElectionTimeout = copies[restored], time.Hour
			witness.Start()
			restored.Start()
			lagging.Start()
			checkHeldBack(t, c, restored)

			// The knowledge outlives the witness, and a restart of the others.
			stop(t, c.Nodes...)
			restored.Start()
			lagging.Start()
			checkHeldBack(t, c, restored)

			witness.ElectionTimeout = 0
			witness.Start()
			c.AwaitHealthy()
			checkKeys(t, c.Operator, "k", 5)
			c.Eventually("the alarm to end", func() bool { return len(c.Status().Alarms) == 0 })

			// The next election needs its vote.
			stop(t, witness)
			writeKeys(t, c.Operator, "later", 1)
		})
	}
}

func TestAClusterThatNeedsAHeldBackVoteElectsTheNodeThatHasEverything(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	first, second := copyFolder(t, c, c.Nodes[0]), copyFolder(t, c, c.Nodes[1])
	writeKeys(t, c.Operator, "k", 5)
	awaitSameState(c)
	stop(t, c.Nodes...)
	c.Nodes[0].Dir, c.Nodes[1].Dir = first, second
	for _, n := range slices.Backward(c.Nodes) {
		n.Start()
	}
	checkKeys(t, c.Operator, "k", 5)
	c.AwaitHealthy()
}

func TestANodeThatHasLostEntriesIsHeldBack(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	damaged, lagging := c.Others(leader)[0], c.Others(leader)[1]
	stop(t, lagging)
	_, kept := damaged.Running.Log()
	writeKeys(t, c.Operator, "k", 5)
	// Until a report has come, only the leader knows what the node acknowledged.
	c.Eventually("the node to hear its mark", func() bool { return damaged.Running.RememberedIndex() > kept })
	stop(t, damaged, leader)
	if err := cluster.LoseEntriesAfter(damaged.Dir, kept); err != nil {
		t.Fatal(err)
	}
	damaged.Start()
	lagging.Start()
	checkHeldBack(t, c, damaged)
	leader.Start()
	checkKeys(t, c.Operator, "k", 5)
	c.AwaitHealthy()
}

func TestACopyFromWhenANodeWasAloneDoesNotElectItself(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	first := c.Nodes[0]
	alone := copyFolder(t, c, first)
	second := c.Join()
	second.Start()
	third := c.Join()
	third.Start()
	c.AwaitHealthy()
	writeKeys(t, c.Operator, "k", 5)
	stop(t, c.Nodes...)
	first.Dir, first.Seeds = alone, []string{second.Peers.Addr()}
	second.Start()
	first.Start()
	checkHeldBack(t, c, first)
	third.Start()
	c.AwaitHealthy()
	checkKeys(t, c.Operator, "k", 5)
}

func TestOrdinaryRestartsHoldNoNodeBack(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3, SnapshotBytes: 32 << 10})
	writeKeys(t, c.Operator, "k", 60)
	// This leaves an entry that the next leader will overwrite.
	old := c.Leader()
	old.Peers.Cut()
	if replies := submit(t, old, c.OperatorToken, create("lost", "")); replies != nil {
		<-replies
	}
	writeKeys(t, c.Connect(c.OperatorToken, c.Others(old)...), "during", 60)
	old.Peers.Heal()
	c.AwaitHealthy()

	stop(t, c.Nodes...)
	c.Others(old)[0].Peers.Mute()
	old.Start()
	c.Others(old)[1].Start()
	checkKeys(t, c.Operator, "during", 60)
	if strings.Contains(c.Logs(), "held back") {
		t.Error("a node was held back")
	}
}
