package transport_test

import (
	"net/http"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestAnExpiredDeadline(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, steadyPair)
	token, leader := cluster.AddAgent("alice"), cluster.Leader()
	hurried := func(n *testcluster.Node, operation, body string) answer {
		c := newCaller(t, cluster, n, token)
		req := c.request(t, operation, body)
		req.Header.Set("Connect-Timeout-Ms", "200")
		return send(t, c.http1, req)
	}
	wantExceeded := func(got answer) {
		t.Helper()
		got.wantRefusal(t, api.ReasonCallCancelled)
		got.want(t, "code", "deadline_exceeded")
		if got.status != http.StatusGatewayTimeout {
			t.Errorf("the status is %d", got.status)
		}
	}
	for _, n := range cluster.Nodes {
		wantExceeded(hurried(n, "ListEvents", `{"wait": "60s", "keyPrefix": "none"}`))
		wantExceeded(hurried(n, "Fetch", `{"wait": "60s"}`))
	}

	// The follower passes calls on, and hears no answers. Only of a command is the outcome then unknown.
	follower := cluster.Others(leader)[0]
	follower.AwaitToken(token)
	// This opens the swarm's link to the leader, which cannot be done through a muted gate.
	_, err := cluster.Connect(token, follower).GetCaller(t.Context(), &api.GetCallerRequest{})
	check(t, err)
	leader.Peers.MuteAccepted()
	hurried(follower, "Put", `{"key": "k", "parent": 0}`).want(t, "details.debug.reason", api.ReasonOutcomeUnknown)
	wantExceeded(hurried(follower, "Get", `{"key": "k"}`))
}
