package cluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestANodeReplacesItsFormerSelfOnlyOnceThatIsGone(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	writeKeys(t, c.Operator, "k", 5)
	former := c.Others(c.Leader())[0]
	wiped := c.NewNode()
	wiped.Name = former.Name
	refusedFor := func(cause string) func() bool {
		return func() bool {
			refusal := c.Leader().Running.Admit(t.Context(), wiped.Member())
			if refusal == nil {
				t.Fatalf("it was admitted, and should have been refused with %q", cause)
			}
			return strings.Contains(refusal.Message, cause)
		}
	}
	c.Eventually("a live member to keep its name", refusedFor("choose another name"))
	if err := former.Stop(); err != nil {
		t.Fatal(err)
	}
	c.Eventually("a member that may be restarting to keep its name", refusedFor("once it has been silent"))

	wiped.Peers = former.Peers
	c.Eventually("the node at its address to be admitted", func() bool { return c.Leader().Running.Admit(t.Context(), wiped.Member()) == nil })
	c.Nodes = c.Others(former)
	if err := cluster.PrepareJoin(wiped.Dir, wiped.Key.NodeID()); err != nil {
		t.Fatal(err)
	}
	wiped.Start()
	c.AwaitHealthy()
	status := c.Status()
	if len(status.Nodes) != 3 || !slices.ContainsFunc(status.Nodes, func(n *api.Node) bool { return n.Id == wiped.Key.NodeID() }) {
		t.Fatalf("the nodes are %v", status.Nodes)
	}
	// Were the former self still a voter, three healthy voters of four could lose none.
	c.Eventually("the cluster to tolerate a failure again", func() bool { return c.Status().FailureTolerance == 1 })
	checkKeys(t, c.Operator, "k", 5)
}
