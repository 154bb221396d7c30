package client_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestClientFindsTheLeaderAndLaterNodes(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 2})
	_, token := newAgent(cluster)
	follower := cluster.Others(cluster.Leader())[0]
	c := cluster.ConnectWith(client.Config{Endpoints: []string{follower.URL}, Token: token})
	cluster.Eventually("the client to move to the leader", func() bool { return c.Endpoints()[0] == cluster.Leader().URL })

	late := cluster.Join()
	late.Start()
	cluster.Eventually("the client to learn of the new node", func() bool {
		_, err := c.GetCaller(t.Context(), &api.GetCallerRequest{})
		check(t, err)
		return slices.Contains(c.Endpoints(), late.URL)
	})
	for _, n := range cluster.Others(late) {
		n.Clients.Cut()
	}
	_, err := c.Put(t.Context(), create("k"))
	check(t, err)
}

// advertise makes one node list another, as of a membership.
func (f *fake) advertise(other *fake, membership uint64) {
	f.change(func() {
		f.description.Header.Membership = membership
		f.description.Endpoints = []*api.Endpoint{{Node: "n2", Url: other.url}}
	})
}

func TestClientAsksAgainWhileItsNodesListIsBehind(t *testing.T) {
	t.Parallel()
	reply := refused(api.ReasonNotFound, 5)
	reply.Error.Header.Membership = 1
	node, late := startFake(t, reply), startFake(t)
	c := node.connect(t, client.Config{})
	get := func() {
		_, err := c.Get(t.Context(), &api.GetRequest{Key: "k"})
		wantRefusal(t, err, api.ReasonNotFound, notApplied)
	}
	shared.Eventually("the client to ask again and again", func() (asked bool) {
		get()
		node.change(func() { asked = node.described > 3 })
		return asked
	})
	node.advertise(late, 1)
	shared.Eventually("the client to learn of the new node", func() bool {
		get()
		return slices.Contains(c.Endpoints(), late.url)
	})
}

func TestIdleClientLearnsOfLaterNodes(t *testing.T) {
	setInterval(t, client.RefreshInterval, time.Millisecond)
	node, late := startFake(t), startFake(t)
	c := node.connect(t, client.Config{})
	shared.Eventually("the client to refresh", func() (asked bool) {
		node.change(func() { asked = node.described > 2 })
		return asked
	})
	node.advertise(late, 0)
	shared.Eventually("the client to learn of the new node", func() bool { return slices.Contains(c.Endpoints(), late.url) })
}

func TestClientDropsAnAddressThatIsNoLongerAdvertised(t *testing.T) {
	setInterval(t, client.RefreshInterval, time.Millisecond)
	node, old, moved := startFake(t), startFake(t), startFake(t)
	node.advertise(old, 1)
	c := node.connect(t, client.Config{})
	if got := c.Endpoints(); !slices.Equal(got, []string{node.url, old.url}) {
		t.Fatalf("the endpoints are %v", got)
	}
	node.advertise(moved, 2)
	// The first was never advertised, so it may be a proxy.
	shared.Eventually("the client to follow the move", func() bool { return slices.Equal(c.Endpoints(), []string{node.url, moved.url}) })
}
