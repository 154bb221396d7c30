package cluster_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func claimOf(path string, shared bool, wait time.Duration) *api.ClaimRequest {
	return &api.ClaimRequest{
		Resources: []*api.Resource{{Resource: "path:" + path, Shared: shared}},
		Wait:      durationpb.New(wait), Ttl: durationpb.New(5 * time.Minute),
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// startClaim returns once the claim, which must be exclusive and blocked, has its place in line.
func startClaim(ctx context.Context, t *testing.T, c *testcluster.Cluster, waiter, probe *client.Client, req *api.ClaimRequest) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := waiter.Claim(ctx, req)
		ended <- err
	}()
	shared := claimOf("", true, 0)
	shared.Resources[0].Resource = req.Resources[0].Resource
	c.Eventually("the claim to wait", func() bool {
		granted, err := probe.Claim(t.Context(), shared)
		if err == nil {
			must(probe.Release(t.Context(), &api.ReleaseRequest{Fence: granted.Fence}))(t)
		}
		return api.ReasonOf(err) == api.ReasonClaimHeld
	})
	return ended
}

func TestAlternatingSharedClaimsDoNotStarveAnExclusiveOne(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	ann, bob := c.Connect(c.AddAgent("ann"), c.Nodes[0]), c.Connect(c.AddAgent("bob"), c.Nodes[1])
	writer := c.Connect(c.AddAgent("writer"), c.Nodes[2])
	held := must(ann.Claim(t.Context(), claimOf("docs/**", true, 0)))(t)
	granted := startClaim(t.Context(), t, c, writer, bob, claimOf("docs/a.md", false, time.Minute))

	// Bob asks before Ann lets go, as he would to keep the two of them in for ever.
	if _, err := bob.Claim(t.Context(), claimOf("docs/**", true, 100*time.Millisecond)); api.ReasonOf(err) != api.ReasonClaimHeld {
		t.Fatalf("a shared claim behind the waiter gave %v", err)
	}
	must(ann.Release(t.Context(), &api.ReleaseRequest{Fence: held.Fence}))(t)
	if err := <-granted; err != nil {
		t.Fatal(err)
	}
}

func TestAClaimThatStopsWaitingGivesUpItsPlace(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 2})
	holder, next := c.Connect(c.AddAgent("holder")), c.Connect(c.AddAgent("next"))
	leader := c.Leader()
	for role, node := range map[string]*testcluster.Node{"leader": leader, "follower": c.Others(leader)[0]} {
		for _, how := range []string{"cancels", "disconnects", "loses-its-lease", "is-revoked"} {
			name := role + "-" + how
			t.Run(name, func(t *testing.T) {
				waiter := c.Connect(c.AddAgent(name), node)
				must(holder.Claim(t.Context(), claimOf(name, true, 0)))(t)
				lease := must(waiter.OpenLease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(5 * time.Minute)}))(t)
				req := claimOf(name, false, time.Minute)
				req.Meta, req.Ttl = &api.Meta{LeaseId: lease.Lease.Id}, nil
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				ended := startClaim(ctx, t, c, waiter, next, req)
				switch how {
				case "cancels":
					cancel()
				case "disconnects":
					waiter.Close()
				case "loses-its-lease":
					must(waiter.CloseLease(t.Context(), &api.CloseLeaseRequest{Meta: req.Meta}))(t)
				case "is-revoked":
					must(c.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: name}))(t)
				}
				if err := <-ended; err == nil {
					t.Fatal("the claim was granted")
				}
				// A place that nobody gave up would last for over a minute.
				must(next.Claim(t.Context(), claimOf(name, true, 20*time.Second)))(t)
			})
		}
	}
}
