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

// checkDetached checks the TTL of the lease that a Take or Claim would open.
// One that names a detached lease may open another, since that can end midway.
func (t *tx) checkDetached(ttl *durationpb.Duration) *api.Error {
	if t.lease != nil && !t.lease.Detached {
		return nil
	}
	return t.checkTTL(ttl)
}

// leaseFor returns the request's lease, or a new detached one. A named lease
// can be gone too: a detached one that an earlier step of the commit emptied.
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

// afterRelease follows a lease's letting go of work or a claim. It ends a detached lease that holds nothing more.
func (t *tx) afterRelease(id uint64) {
	t.wake(Topic{kind: topicRoom, id: id})
	if t.workUnder(id) == 0 {
		t.wake(Topic{kind: topicIdle, id: id})
	}
	if lease := t.leases.Get(id); lease.GetDetached() && t.held.Count(id) == 0 {
		t.endLease(lease, ending{cause: "it held nothing more"})
	}
}

// holdsFence reports whether a fence is live and the caller's. Like a lease, an
// attempt is over at its deadline, swept or not.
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

// inherit takes up again what an ended lease has just let go of. The agent is
// told of the rest: work that has now ended, and what its grants no longer allow.
func (t *tx) inherit(lease *store.Lease, work []*store.Delivery, claims []*store.Claim) {
	const forbidden = "its lease was taken over, and the agent's grants no longer cover it"
	for _, held := range work {
		switch d := t.deliveries.Get(held.Id); {
		case !isReady(d):
			t.tell(t.actor, lossOfWork(held), "its lease was taken over, and it is now "+stateName(d.State))
		case t.mayTake(d.Recipient) != nil:
			t.tell(t.actor, lossOfWork(held), forbidden)
		default:
			t.accept(d, lease)
			t.noteServing(lease.Id, queueOf(d.Recipient))
		}
	}
	for _, claim := range claims {
		if t.mayClaim(claim.Resources) == nil {
			t.grantClaim(lease, claim.Resources, claim.Reason)
		} else {
			t.tell(t.actor, lossOfClaim(claim), forbidden)
		}
	}
}

// noteProgress tells a lease that works from one that is only alive. It writes at most once a second.
func (t *tx) noteProgress(id uint64) {
	lease := t.leases.Get(id)
	if since := t.root.WallMs - lease.GetProgressMs(); lease != nil && (since < 0 || since >= time.Second.Milliseconds()) {
		lease = proto.CloneOf(lease)
		lease.ProgressMs = t.root.WallMs
		t.leases.Put(lease)
	}
}

// noteServing records that a lease asks a queue for work, so that queues with no worker stand out.
func (t *tx) noteServing(id uint64, queue string) {
	lease := t.leases.Get(id)
	if lease != nil && queue != "" && len(lease.Queues) < maxServed && !slices.Contains(lease.Queues, queue) {
		lease = proto.CloneOf(lease)
		lease.Queues = append(lease.Queues, queue)
		t.leases.Put(lease)
	}
}
