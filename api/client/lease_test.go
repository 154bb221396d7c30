package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// shortTTL leaves a busy machine a couple of seconds for each renewal.
const shortTTL = 4 * time.Second

// working opens a lease for an agent, and takes a task under it.
func working(t *testing.T, c *client.Client, agent string) (*client.Lease, *api.Delivery) {
	t.Helper()
	sendWork(t, c, agent)
	lease, err := c.Lease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(shortTTL)})
	check(t, err)
	return lease, takeNext(t, lease.Take)
}

func takeNext(t *testing.T, take func(context.Context, *api.TakeRequest) (*api.TakeResponse, error)) *api.Delivery {
	t.Helper()
	taken, err := take(t.Context(), &api.TakeRequest{Wait: durationpb.New(waitTimeout)})
	check(t, err)
	if len(taken.Deliveries) != 1 {
		t.Fatalf("took %v, want one task", taken.Deliveries)
	}
	return taken.Deliveries[0]
}

func complete(t *testing.T, c *client.Client, task *api.Delivery) error {
	_, err := c.Finish(t.Context(), &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED})
	return err
}

func TestLeaseKeepsItsWorkAndHandsBackWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	name, token := newAgent(shared)
	c := shared.Connect(token)
	lease, task := working(t, c, name)
	held := lease.Holding(task.Fence)

	// To the lease, a Take by another client is one whose reply was lost.
	sendWork(t, c, name)
	lost, err := shared.Connect(token).Take(t.Context(), &api.TakeRequest{Meta: lease.Meta()})
	check(t, err)
	if cause := context.Cause(lease.Holding(lost.Deliveries[0].Fence)); !errors.Is(cause, client.ErrNotHeld) {
		t.Errorf("an unknown fence has cause %v", cause)
	}
	if again := takeNext(t, c.Take); again.Id != lost.Deliveries[0].Id {
		t.Fatalf("delivery %d was handed back, not %d", again.Id, lost.Deliveries[0].Id)
	}

	// A later lease with the same TTL, never renewed, shows that the TTL has passed.
	sendWork(t, c, name)
	_, err = c.Take(t.Context(), &api.TakeRequest{Ttl: durationpb.New(shortTTL)})
	check(t, err)
	if expired := takeNext(t, c.Take); expired.Id == task.Id || held.Err() != nil {
		t.Fatalf("the renewed lease lost its work: %v", context.Cause(held))
	}
	check(t, complete(t, c, task))
}

func TestLeaseResumesAfterALapseAndHandsBack(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	name, token := newAgent(cluster)
	c := cluster.Connect(token)
	lease, task := working(t, c, name)
	held := lease.Holding(task.Fence)

	// The cluster clock stops with the node, and the client's runs on.
	check(t, cluster.Nodes[0].Stop())
	if cause := ended(held, t); !errors.Is(cause, client.ErrLapsed) {
		t.Fatalf("the work's context has cause %v", cause)
	}
	cluster.Nodes[0].Start()
	check(t, lease.Wait(t.Context()))
	again := takeNext(t, lease.Take)
	if again.Id != task.Id || again.Fence <= task.Fence || again.LeaseId != task.LeaseId {
		t.Fatalf("took %v after %v", again, task)
	}
	check(t, lease.Holding(again.Fence).Err())
	check(t, complete(t, c, again))
}

func TestTakeoverEndsTheLeaseAndTheNewLeaseInheritsTheWork(t *testing.T) {
	t.Parallel()
	name, token := newAgent(shared)
	old, task := working(t, shared.Connect(token), name)
	held, c := old.Holding(task.Fence), shared.Connect(token)

	_, err := c.Lease(t.Context(), nil)
	var refusal *api.Error
	if !errors.As(err, &refusal) || refusal.Reason != api.ReasonLeaseHeld {
		t.Fatalf("a second lease got %v", err)
	}
	heir, err := c.Lease(t.Context(), &api.OpenLeaseRequest{Takeover: refusal.Lease.Id, Inherit: true})
	check(t, err)
	wantRefusal(t, awaitPermanentEnd(t, old), api.ReasonLeaseExpired, notApplied)
	if held.Err() == nil {
		t.Error("the old holder's context outlived its lease")
	}
	check(t, old.Close(t.Context()))

	inherited := takeNext(t, heir.Take)
	if inherited.Id != task.Id || inherited.Body != "task" || inherited.Attempt != 2 {
		t.Fatalf("the heir took %v", inherited)
	}
	check(t, heir.Holding(inherited.Fence).Err())
	if more, err := heir.Take(t.Context(), nil); err != nil || len(more.Deliveries) > 0 {
		t.Errorf("a second Take got %v, %v", more, err)
	}
}

func TestClosingEndsALeasesContexts(t *testing.T) {
	name, token := newAgent(shared)
	c := shared.Connect(token)
	lease, task := working(t, c, name)
	held := lease.Holding(task.Fence)
	check(t, lease.Close(t.Context()))
	if cause := context.Cause(held); !errors.Is(cause, client.ErrClosed) {
		t.Errorf("after Lease.Close the cause is %v", cause)
	}

	lease, again := working(t, c, name)
	if again.Id != task.Id {
		t.Errorf("took delivery %d, not the one handed back", again.Id)
	}
	c.Close()
	if err := awaitPermanentEnd(t, lease); !errors.Is(err, client.ErrClosed) {
		t.Errorf("after Client.Close the cause is %v", err)
	}
}
