package client_test

import (
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

func TestLocksOfOneAgentExcludeEachOtherAndOutlastTheirTTL(t *testing.T) {
	t.Parallel()
	name, token := newAgent(shared)
	c, ctx := shared.Connect(token), t.Context()
	claim := func(suffix string) *api.ClaimRequest {
		return &api.ClaimRequest{Resources: []*api.Resource{{Resource: "name:" + name + suffix}}, Ttl: durationpb.New(shortTTL)}
	}
	first, lease, err := c.Lock(ctx, claim("a"))
	check(t, err)

	// This one waits for a claim that nobody renews, and so for a whole TTL.
	_, err = c.Claim(ctx, claim("b"))
	check(t, err)
	waiting := claim("b")
	waiting.Wait = durationpb.New(waitTimeout)
	second, other, err := c.Lock(ctx, waiting)
	check(t, err)
	check(t, other.Holding(second.Fence).Err())
	check(t, lease.Holding(first.Fence).Err())

	_, _, err = c.Lock(ctx, claim("a"))
	wantRefusal(t, err, api.ReasonClaimHeld, api.Applied_APPLIED_NO)
	check(t, lease.Close(ctx))
	_, err = c.Claim(ctx, claim("a"))
	check(t, err)
	check(t, other.Close(ctx))
}
