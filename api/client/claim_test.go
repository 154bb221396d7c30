package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func claimOf(resource string) *api.ClaimRequest {
	return &api.ClaimRequest{Resources: []*api.Resource{{Resource: resource}}, Wait: durationpb.New(waitTimeout)}
}

// claimant is an agent with a lease.
type claimant struct {
	*client.Lease
	c           *client.Client
	name, token string
}

func newClaimant(t *testing.T) claimant {
	name, token := newAgent(shared)
	c := shared.Connect(token)
	lease, err := c.Lease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(shortTTL)})
	check(t, err)
	return claimant{lease, c, name, token}
}

func (h claimant) claim(t *testing.T, resource string) (fence uint64, held context.Context) {
	t.Helper()
	claimed, err := h.Claim(t.Context(), claimOf(resource))
	check(t, err)
	held = h.Holding(claimed.Fence)
	check(t, held.Err())
	return claimed.Fence, held
}

func TestForceReleaseEndsOnlyThatClaimAndSaysWhy(t *testing.T) {
	t.Parallel()
	holder := newClaimant(t)
	fence, lost := holder.claim(t, "name:"+holder.name)
	_, kept := holder.claim(t, "path:"+holder.name)
	_, err := shared.Operator.ForceRelease(t.Context(), &api.ForceReleaseRequest{Fence: fence, Reason: "it is stuck"})
	check(t, err)
	if cause := ended(lost, t); !errors.Is(cause, client.ErrNotHeld) || !strings.Contains(cause.Error(), "it is stuck") {
		t.Errorf("the claim's context has cause %v", cause)
	}
	check(t, kept.Err())
}

func TestClaimWaitsForARelease(t *testing.T) {
	t.Parallel()
	holder, waiter := newClaimant(t), newClaimant(t)
	fence, held := holder.claim(t, "path:"+holder.name+"/**")
	wanted := claimOf("path:" + holder.name + "/*.go")
	var claimed *api.ClaimResponse
	waited := inBackground(func() (err error) {
		claimed, err = waiter.Claim(t.Context(), wanted)
		return err
	})
	_, err := waiter.Claim(t.Context(), &api.ClaimRequest{Resources: wanted.Resources})
	wantRefusal(t, err, api.ReasonClaimHeld, notApplied)

	// A Release that is refused leaves the claim held.
	_, err = holder.c.Release(t.Context(), &api.ReleaseRequest{Meta: &api.Meta{Fences: []uint64{1}}, Fence: fence})
	wantRefusal(t, err, api.ReasonStaleFence, notApplied)
	check(t, held.Err())
	_, err = holder.c.Release(t.Context(), &api.ReleaseRequest{Fence: fence})
	if err != nil || held.Err() == nil {
		t.Fatalf("Release got %v, and left the context with cause %v", err, context.Cause(held))
	}
	check(t, await(t, waited))
	check(t, waiter.Holding(claimed.Fence).Err())
}

func TestOrphanedClaimsAreReleased(t *testing.T) {
	t.Parallel()
	holder, waiter := newClaimant(t), newClaimant(t)
	_, kept := holder.claim(t, "name:kept-"+holder.name)

	// To the lease, a Claim by another client is one whose reply was lost.
	unheard := claimOf("name:unheard-" + holder.name)
	unheard.Meta = holder.Meta()
	_, err := shared.Connect(holder.token).Claim(t.Context(), unheard)
	check(t, err)

	// A deferred Release often runs under a context that has ended.
	fence, _ := holder.claim(t, "name:unsent-"+holder.name)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	_, err = holder.c.Release(stopped, &api.ReleaseRequest{Fence: fence})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("Release got %v", err)
	}

	waiter.claim(t, "name:unheard-"+holder.name)
	waiter.claim(t, "name:unsent-"+holder.name)
	check(t, kept.Err())
}

// It is not parallel, because a claim keeps its place for only a second between two calls.
func TestAClaimThatIsRepeatedKeepsItsPlace(t *testing.T) {
	holder, first, second := newClaimant(t), newClaimant(t), newClaimant(t)
	seat, desk := "name:seat-"+holder.name, "name:desk-"+holder.name
	fence, _ := holder.claim(t, seat)
	brief := claimOf(seat)
	brief.Wait = durationpb.New(20 * time.Millisecond)
	_, err := first.Claim(t.Context(), brief)
	wantRefusal(t, err, api.ReasonClaimHeld, notApplied)
	firstDone := inBackground(func() error {
		for {
			if _, err := first.Claim(t.Context(), brief); api.ReasonOf(err) != api.ReasonClaimHeld {
				return err
			}
		}
	})
	// The second waits in one call, and so would be ahead of any repeat that had lost its place.
	both := claimOf(seat)
	both.Resources = append(both.Resources, &api.Resource{Resource: desk})
	secondDone := inBackground(func() error {
		_, err := second.Claim(t.Context(), both)
		return err
	})
	prober := newClaimant(t)
	shared.Eventually("the second to be in line", func() bool {
		claimed, err := prober.Claim(t.Context(), &api.ClaimRequest{Resources: claimOf(desk).Resources})
		if err == nil {
			_, err = prober.c.Release(t.Context(), &api.ReleaseRequest{Fence: claimed.Fence})
		}
		return api.ReasonOf(err) == api.ReasonClaimHeld
	})
	time.Sleep(5 * brief.Wait.AsDuration())
	_, err = holder.c.Release(t.Context(), &api.ReleaseRequest{Fence: fence})
	check(t, err)
	check(t, await(t, firstDone))
	check(t, first.Close(t.Context()))
	check(t, await(t, secondDone))
}
