package fsm

import (
	"cmp"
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
	defaultTTL         = 15 * time.Second
	defaultDetachedTTL = 5 * time.Minute
)

// ending says how a lease, or an attempt under it, ended.
type ending struct {
	cause string
	// lost is set if the ending uses up one of the work's attempts.
	lost bool
	// crashed is set if the holder's process may have died, which any task under its lease can have caused.
	crashed bool
	// imposed is set if the holder did not ask for the ending, and so must be told of its loss.
	imposed bool
	// outcome is set if the holder ended the attempt itself.
	outcome api.Outcome
	// pauseNs is how long until the work is offered again.
	pauseNs int64
	// result replaces the cause as the work's result, if this ending makes the work dead. The attachments go with it.
	result      string
	attachments []*store.Attachment
}

var leaseExpiry = ending{cause: "its lease expired", lost: true, crashed: true, imposed: true}

// isLive checks the deadline, so a lease ends on time even if the sweep has yet to reach it.
func (m *machine) isLive(lease *store.Lease) bool {
	return lease != nil && lease.DeadlineNs > m.root.ClockNs
}

func (m *machine) liveLease(id uint64) *store.Lease {
	if lease := m.leases.Get(id); m.isLive(lease) {
		return lease
	}
	return nil
}

func leaseExpired(id uint64) *api.Error {
	return refuse.With(api.ReasonLeaseExpired, "lease %d has ended; stop its work and open a new lease", id)
}

func leaseDefaults(req *api.OpenLeaseRequest) {
	req.Ttl = cmp.Or(req.Ttl, durationpb.New(defaultTTL))
}

func (t *tx) checkTTL(ttl *durationpb.Duration) *api.Error {
	lowest, highest := time.Duration(t.limits().MinTtlNs), time.Duration(t.limits().MaxTtlNs)
	if asked := ttl.AsDuration(); asked < lowest || asked > highest {
		return refuse.Invalid("ttl is %v; choose one from %v to %v", asked, lowest, highest)
	}
	return nil
}

func (t *tx) openLease(req *api.OpenLeaseRequest) (*api.OpenLeaseResponse, *api.Error) {
	if err := cmp.Or(t.checkTTL(req.Ttl), t.checkSize("the instance", req.Instance)); err != nil {
		return nil, err
	}
	if req.Inherit && req.Takeover == 0 {
		return nil, refuse.Invalid("inherit needs takeover, the id of the lease to inherit from")
	}
	var (
		work   []*store.Delivery
		claims []*store.Claim
	)
	switch old := t.leaseOf[t.self()]; {
	case old == nil:
	case !t.isLive(old):
		t.endLease(old, leaseExpiry)
	case old.Id != req.Takeover:
		err := refuse.With(api.ReasonLeaseHeld,
			"%s has lease %d, held by instance %s; wait for it to end, or name it in takeover",
			t.actor, old.Id, refuse.Quote(old.Instance))
		err.Lease = t.showLease(old)
		return nil, err
	default:
		how := ending{cause: "its lease was taken over", lost: true, crashed: !req.Inherit, imposed: !req.Inherit}
		if req.Inherit {
			work, claims = t.heldBy(old)
			for t.held.Count(old.Id) > 0 {
				t.releaseFirst(old, how)
			}
		}
		t.endLease(old, how)
	}
	lease := t.newLease(req.Instance, req.Ttl, false)
	t.inherit(lease, work, claims)
	return &api.OpenLeaseResponse{Lease: t.showLease(t.leases.Get(lease.Id)), Holdings: t.holdings(lease)}, nil
}

func (t *tx) newLease(instance string, ttl *durationpb.Duration, detached bool) *store.Lease {
	lease := &store.Lease{
		Id: t.nextRevision(), Swarm: t.swarm, Agent: t.actor, Instance: instance, Detached: detached,
		TtlNs: int64(ttl.AsDuration()), DeadlineNs: t.root.ClockNs + int64(ttl.AsDuration()),
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_LEASE_OPENED, Agent: t.actor, LeaseId: lease.Id})
	t.leases.Put(lease)
	t.updateRetirement(t.self())
	return lease
}

// completeOpenLease keeps a replay from returning a lease or a fence that has ended. It omits such a fence and does not
// refuse, since the caller would then never learn of its live lease.
func (t *tx) completeOpenLease(response *api.OpenLeaseResponse) *api.Error {
	if id := response.GetLease().GetId(); t.liveLease(id) == nil {
		return leaseExpired(id)
	}
	response.Holdings = slices.DeleteFunc(response.Holdings, func(h *api.Holding) bool { return !t.holdsFence(h.Fence) })
	return nil
}

func (t *tx) renewLease(*api.RenewLeaseRequest) (*api.RenewLeaseResponse, *api.Error) {
	lease := proto.CloneOf(t.lease)
	lease.DeadlineNs = t.root.ClockNs + lease.TtlNs
	t.leases.Put(lease)
	return &api.RenewLeaseResponse{Lease: t.showLease(lease), Holdings: t.holdings(lease)}, nil
}

func (t *tx) closeLease(*api.CloseLeaseRequest) (*api.CloseLeaseResponse, *api.Error) {
	t.endLease(t.lease, ending{cause: "its lease was closed"})
	shown := t.showLease(t.lease)
	shown.Remaining = nil
	return &api.CloseLeaseResponse{Lease: shown}, nil
}

// endLease ends a lease at once. It releases holdings up to the soft limit, and leaves the rest to the sweep.
func (t *tx) endLease(lease *store.Lease, how ending) {
	t.meter.Exempt(func() {
		t.drainLease(lease, endingOfLease(lease, how), table.NoLimit)
		if t.held.Count(lease.Id) == 0 || lease.Ending != nil {
			return
		}
		// Releasing work can change the lease's record.
		lease = proto.CloneOf(t.leases.Get(lease.Id))
		lease.DeadlineNs = min(lease.DeadlineNs, t.root.ClockNs)
		lease.Ending = &store.Ending{Actor: t.actor, Cause: how.cause, Lost: how.lost, Imposed: how.imposed}
		t.leases.Put(lease)
		t.wake(Topic{kind: topicRecord, id: lease.Id})
	})
}

// endingOfLease returns the ending that is stored on a lease, or otherwise if there is none.
func endingOfLease(lease *store.Lease, otherwise ending) ending {
	if e := lease.GetEnding(); e != nil {
		return ending{cause: e.Cause, lost: e.Lost, crashed: e.Lost, imposed: e.Imposed}
	}
	return otherwise
}

func (t *tx) releaseFirst(lease *store.Lease, how ending) {
	id := t.held.First(lease.Id).ID
	if claim := t.claims.Get(id); claim != nil {
		t.releaseClaim(claim, how)
	} else {
		t.endAttempt(t.deliveries.Get(id), how)
	}
}

// drainLease releases up to budget holdings, stopping at the soft limit. It removes the lease once it has none.
func (t *tx) drainLease(lease *store.Lease, how ending, budget int) (released int) {
	for ; t.held.Count(lease.Id) > 0; released++ {
		if released >= budget || released > 0 && !t.meter.UnderSoftLimit() {
			return released
		}
		t.releaseFirst(lease, how)
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_LEASE_ENDED, Agent: lease.Agent, LeaseId: lease.Id, Cause: how.cause})
	t.leases.Remove(lease)
	t.updateRetirement(name{lease.Swarm, lease.Agent})
	t.wake(Topic{kind: topicRecord, id: lease.Id})
	return released + 1
}

// leaseDue returns the lease with the earliest deadline.
func (m *machine) leaseDue() (*store.Lease, int64) {
	lease := m.leases.Get(m.deadlines.First(noOwner{}).ID)
	return lease, lease.GetDeadlineNs()
}

func (m *machine) expireLease(lease *store.Lease, budget int) int {
	t := m.beginAs(lease.Swarm, cmp.Or(lease.Ending.GetActor(), actorCluster))
	defer t.commitChanges()
	released := t.drainLease(lease, endingOfLease(lease, leaseExpiry), budget)
	if m.leases.Get(lease.Id) == nil && lease.Ending == nil {
		m.expiries.Leases++
	}
	return released
}

func (t *tx) showLease(lease *store.Lease) *api.Lease {
	queues := lease.Queues
	if lease.Agent != t.actor {
		queues = slices.DeleteFunc(slices.Clone(queues), func(queue string) bool { return !t.seesQueue(queue) })
	}
	return &api.Lease{
		Id: lease.Id, Agent: lease.Agent, Instance: lease.Instance, Detached: lease.Detached,
		Ttl: showDuration(lease.TtlNs), Remaining: showDuration(lease.DeadlineNs - t.root.ClockNs),
		Queues: queues, ProgressTime: showTime(lease.ProgressMs),
		Work: uint32(t.workUnder(lease.Id)), Claims: uint32(t.claimsUnder.Count(lease.Id)),
	}
}

func (t *tx) listLeases(req *api.ListLeasesRequest) (*api.ListLeasesResponse, *api.Error) {
	leases, next, err := listPage(t, t.leasesIn, t.swarm, req, func(id uint64) *api.Lease {
		if lease := t.liveLease(id); lease != nil {
			return t.withStall(t.showLease(lease))
		}
		return nil
	})
	return &api.ListLeasesResponse{Leases: leases, NextPageToken: next}, err
}
