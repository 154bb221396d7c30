package client_test

import (
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/testcluster"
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
	cluster.Eventually("the client to learn of the new node", func() bool { return slices.Contains(c.Endpoints(), late.URL) })
	for _, n := range cluster.Others(late) {
		n.Clients.Cut()
	}
	_, err := c.Put(t.Context(), create("k"))
	check(t, err)
}
