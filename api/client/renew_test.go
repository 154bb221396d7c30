package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
)

// leased answers OpenLease and RenewLease alike.
func leased(ttl time.Duration, replayed bool) *api.PipelineReply {
	reply := &api.OpenLeaseResponse{Header: header(5), Lease: &api.Lease{Id: 9, Ttl: durationpb.New(ttl)}}
	reply.Header.Replayed = replayed
	data, _ := proto.Marshal(reply)
	return &api.PipelineReply{Response: data}
}

func TestReplayedLeaseStartsNoDeadline(t *testing.T) {
	node := startFake(t, leased(time.Hour, true), refused(api.ReasonLeaseExpired, 5))
	_, err := node.connect(t, client.Config{}).Lease(t.Context(), nil)
	wantRefusal(t, err, api.ReasonLeaseExpired, notApplied)
}

func TestLeaseOpensLapsedWhenEveryReplyIsTooSlow(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	node := startFake(t, leased(time.Microsecond, false))
	c := node.connect(t, client.Config{})
	lease, err := c.Lease(ctx, nil)
	check(t, err)
	if cause := context.Cause(lease.Context()); !errors.Is(cause, client.ErrLapsed) {
		t.Errorf("the lease's context has cause %v", cause)
	}
}

func TestLeaseEndsOnlyWhenItsWholeClusterHasChanged(t *testing.T) {
	const ttl = 120 * time.Millisecond
	foreign := startFake(t)
	foreign.change(func() { foreign.description.Header.ClusterId = "other" })
	// Unanswered renewals go to each endpoint in turn, the foreign node's too.
	node := startFake(t, leased(ttl, false))
	lease, err := node.connect(t, client.Config{Endpoints: []string{foreign.url}}).Lease(t.Context(), nil)
	check(t, err)
	node.change(func() { node.script, node.metas = script{nil}, nil })
	for len(node.received()) < 10 {
		await(t, node.arrived)
	}
	node.change(func() { node.script = script{leased(ttl, false)} })
	check(t, lease.Wait(t.Context()))

	node.change(func() { node.script, node.description.Header.ClusterId = script{hangUp}, "restored" })
	wantRefusal(t, awaitPermanentEnd(t, lease), api.ReasonClusterChanged, notApplied)
}

func TestRenewalsMoveTheClientOffADeadNode(t *testing.T) {
	const ttl = 120 * time.Millisecond
	first, second := startFake(t, leased(ttl, false)), startFake(t, leased(ttl, false))
	c := first.connect(t, client.Config{Endpoints: []string{second.url}, FixedEndpoints: true})
	_, err := c.Lease(t.Context(), nil)
	check(t, err)
	first.change(func() { first.script, first.refusal = script{hangUp}, refuse.With(api.ReasonNoCoordinator, "down") })
	shared.Eventually("the client to move", func() bool { return c.Endpoints()[0] == second.url })
}

// awaitPermanentEnd waits through any lapses, and returns why the lease ended.
func awaitPermanentEnd(t *testing.T, lease *client.Lease) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for {
		if err := lease.Wait(ctx); err != nil {
			return err
		}
		await(t, lease.Context().Done())
	}
}
