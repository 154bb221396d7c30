package cluster_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func verify(t *testing.T, c *testcluster.Cluster) *api.VerifyReplicasResponse {
	t.Helper()
	res, err := c.Operator.VerifyReplicas(t.Context(), &api.VerifyReplicasRequest{})
	if err != nil {
		t.Fatal(err)
	}
	return res
}

func TestVerifyComparesAtOneEntryAndFailsOnANodeThatIsDown(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	var writer sync.WaitGroup
	writer.Go(func() { writeKeys(t, c.Operator, "k", 200) })
	for range 3 {
		if res := verify(t, c); !res.Agree || len(res.Replicas) != 3 || res.Replicas[2].Digest == "" {
			t.Errorf("under load: %v", res)
		}
	}
	writer.Wait()
	stop(t, c.Nodes[2])
	if res := verify(t, c); res.Agree || res.Replicas[0].Digest == "" || res.Replicas[2].Digest != "" {
		t.Errorf("with a node down: %v", res)
	}
}

func TestNodesNoticeByThemselvesThatOneDiffers(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3, VerifyEvery: 200 * time.Millisecond})
	if alarms := c.Status().Alarms; len(alarms) > 0 {
		t.Fatalf("the alarms are %q", alarms)
	}
	odd := c.Others(c.Leader())[0]
	odd.Running.Diverge()
	// Nodes compare only if something has been written since they last did.
	writeKeys(t, c.Operator, "k", 1)
	c.Eventually("an alarm", func() bool { return strings.Contains(strings.Join(c.Status().Alarms, ""), odd.Name) })
	if !strings.Contains(c.Logs(), "state differs") {
		t.Error("nothing was logged")
	}
	res, digests := verify(t, c), map[string]int{}
	for _, replica := range res.Replicas {
		digests[replica.Digest]++
	}
	if res.Agree || len(digests) != 2 || digests[""] > 0 {
		t.Errorf("verify gave %v", res)
	}
	// A restart rebuilds this node's state from its log, which is right.
	stop(t, odd)
	odd.Start()
	c.Eventually("the alarm to end", func() bool { return len(c.Status().Alarms) == 0 })
}
