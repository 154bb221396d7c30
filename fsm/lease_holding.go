package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// maxHoldings bounds a renewal's reply, and the work of inheriting from one lease.
	maxHoldings = 10_000
	// maxServed bounds the queues that a lease is recorded as serving.
	maxServed = 64
)

// checkDetached checks the TTL of the detached lease that a Take or Claim would open. A request that names a detached
// lease may need a new one too, since that lease can end in the middle of a Commit.
func (t *tx) checkDetached(ttl *durationpb.Duration) *api.Error {
	if t.lease != nil && !t.lease.Detached {
		return nil
	}
	return t.checkTTL(ttl)
}

// leaseFor returns the request's lease, or opens a detached one. It also opens one if the named lease was detached, and
// ended because an earlier step of the Commit released all that it held.
func (t *tx) leaseFor(ttl *durationpb.Duration) *store.Lease {
	if lease := t.liveLease(t.lease.GetId()); lease != nil {
		return lease
	}
	return t.newLease("", ttl, true)
}

func (t *tx) checkHoldings(lease *store.Lease) *api.Error {
	if t.held.Count(lease.Id) > maxHoldings {
		return refuse.With(api.ReasonQuotaExceeded, "a lease holds at most %d things; finish or release some first", maxHoldings)
	}
	return nil
}

// afterRelease must be called when a lease releases work or a claim. It wakes waiters, and ends a detached lease that
// is now empty.
func (t *tx) afterRelease(id uint64) {
	t.wake(Topic{kind: topicCapacity, id: id})
	if t.workUnder(id) == 0 {
		t.wake(Topic{kind: topicIdle, id: id})
	}
	if lease := t.leases.Get(id); lease.GetDetached() && t.held.Count(id) == 0 {
		t.endLease(lease, ending{cause: "it held nothing more"})
	}
}

// holdsFence reports whether a fence is live and belongs to the caller. Like a lease, an attempt ends at its deadline,
// even if the sweep has yet to reach it.
func (t *tx) holdsFence(fence uint64) bool {
	id := t.claims.Get(fence).GetLeaseId()
	if d := t.deliveries.Get(t.byFence[fence]); d != nil && !t.isOverdue(d.DeadlineNs) && t.cancellationOf(d) == nil {
		id = d.LeaseId
	}
	lease := t.liveLease(id)
	return lease != nil && lease.Swarm == t.swarm && lease.Agent == t.actor
}

func staleFence(fence uint64) *api.Error {
	return refuse.With(api.ReasonStaleFence, "fence %d has ended or is not yours; stop the work that it guarded", fence)
}

func (t *tx) holdings(lease *store.Lease) (holdings []*api.Holding) {
	t.held.Ascend(lease.Id, 0, func(r table.Item) bool {
		holding := &api.Holding{Fence: r.Rank}
		if r.ID != r.Rank {
			holding.DeliveryId = r.ID
		}
		t.meter.Charge(table.ReadCost / 4)
		holdings = append(holdings, holding)
		return true
	})
	return holdings
}

func (m *machine) workUnder(lease uint64) int {
	return m.held.Count(lease) - m.claimsUnder.Count(lease)
}

func (t *tx) heldBy(lease *store.Lease) (work []*store.Delivery, claims []*store.Claim) {
	for _, holding := range t.holdings(lease) {
		if holding.DeliveryId != 0 {
			work = append(work, t.deliveries.Get(holding.DeliveryId))
		} else {
			claims = append(claims, t.claims.Get(holding.Fence))
		}
	}
	return work, claims
}

// inherit moves to a new lease what a lease that was taken over has just released. It records a loss for the rest: work
// that has now ended, and whatever the agent's grants no longer allow.
func (t *tx) inherit(lease *store.Lease, work []*store.Delivery, claims []*store.Claim) {
	const forbidden = "its lease was taken over, and the agent's grants no longer cover it"
	for _, held := range work {
		switch d := t.deliveries.Get(held.Id); {
		case !isReady(d):
			t.recordLoss(t.actor, lossOfWork(held), "its lease was taken over, and it is now "+stateName(d.State))
		case t.mayTake(d.Recipient) != nil:
			t.recordLoss(t.actor, lossOfWork(held), forbidden)
		default:
			t.accept(d, lease)
			t.recordServing(lease.Id, queueOf(d.Recipient))
		}
	}
	for _, claim := range claims {
		if t.mayClaim(claim.Resources) == nil {
			t.grantClaim(lease, claim.Resources, claim.Reason)
		} else {
			t.recordLoss(t.actor, lossOfClaim(claim), forbidden)
		}
	}
}

// recordProgress records when a lease last made progress, as opposed to merely being renewed. It writes at most once a second.
func (t *tx) recordProgress(id uint64) {
	lease := t.leases.Get(id)
	if since := t.root.WallMs - lease.GetProgressMs(); lease != nil && (since < 0 || since >= time.Second.Milliseconds()) {
		lease = proto.CloneOf(lease)
		lease.ProgressMs = t.root.WallMs
		t.leases.Put(lease)
	}
}

// recordServing records that a lease takes work from a queue, so that lists can show which queues have no worker.
func (t *tx) recordServing(id uint64, queue string) {
	lease := t.leases.Get(id)
	if lease != nil && queue != "" && len(lease.Queues) < maxServed && !slices.Contains(lease.Queues, queue) {
		lease = proto.CloneOf(lease)
		lease.Queues = append(lease.Queues, queue)
		t.leases.Put(lease)
	}
}
