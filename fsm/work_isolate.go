package fsm

import (
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// When a task crashes its worker, every task under the same lease is lost, and the cluster cannot tell which one was
// the cause. So tasks that are lost together become suspects. They are retried in ever smaller groups, and those
// retries use up no attempts. A suspect's MaxConcurrency is the most tasks that a lease may hold while it holds that
// suspect.
//
// A busy worker would never have so few tasks by chance. So for each suspect that is ready, one lease reserves
// capacity: it stops taking work until it is under the suspect's limit. The other leases carry on with ordinary work.

// isolationFactor is how many times smaller each group is than the last. A group of 1,000 takes four losses to come down to 1.
const isolationFactor = 8

func isSuspect(d *store.Delivery) bool {
	return d.GetMaxConcurrency() != 0
}

// isolate marks a copied delivery, whose lease was lost, as a suspect. It returns how many tasks were lost together, or
// 0 if the loss should use up an attempt as usual.
func (t *tx) isolate(d *store.Delivery) (together int) {
	together = t.workAtLoss(d.LeaseId)
	// One loss is more often a machine's fault than a task's, and does not justify slowing a fleet.
	firstLoss := d.Spent == 0 && !isSuspect(d) && t.messages.Get(d.MessageId).MaxAttempts > 1
	if together == 1 || firstLoss || d.MaxConcurrency == 1 {
		return 0
	}
	group := uint32(together)
	if isSuspect(d) {
		// A Take that names a task can go past its limit.
		group = min(group, d.MaxConcurrency)
	}
	d.MaxConcurrency = max(group/isolationFactor, 1)
	return together
}

// workAtLoss returns how many tasks a lease held when it was lost. It stores the number, since the tasks are released
// one by one.
func (t *tx) workAtLoss(id uint64) int {
	lease := t.leases.Get(id)
	if lease.WorkAtLoss == 0 {
		lease = proto.CloneOf(lease)
		lease.WorkAtLoss = uint32(t.workUnder(id))
		t.leases.Put(lease)
	}
	return int(lease.WorkAtLoss)
}

// concurrencyLimit returns the most tasks that a lease may hold now, and the suspect that sets the limit, if any.
func (m *machine) concurrencyLimit(id uint64) (limit int, suspect uint64) {
	limit = math.MaxInt
	if held := m.suspectsUnder.First(id); held.ID != 0 {
		limit, suspect = int(held.Rank), held.ID
	}
	if source := m.reservedFor[id]; source != (name{}) {
		next := m.suspects.First(source).ID
		if wanted := int(m.limitOfSuspect[next]); next != 0 && wanted < limit {
			limit, suspect = wanted, next
		}
	}
	return limit, suspect
}

// spareCapacity returns how many more tasks a lease may take.
func (m *machine) spareCapacity(id uint64) int {
	limit, _ := m.concurrencyLimit(id)
	return max(limit-m.workUnder(id), 0)
}

// nextToTake returns the next delivery that a lease should take, or 0. lease is nil if the Take will open one.
func (t *tx) nextToTake(source name, lease *store.Lease) uint64 {
	if t.spareCapacity(lease.GetId()) == 0 {
		return 0
	}
	ordinary, suspect := t.firstInLine(source), t.suspects.First(source)
	switch {
	case suspect.ID == 0 || ordinary.ID != 0 && ordinary.Rank < suspect.Rank:
		return ordinary.ID
	case t.workUnder(lease.GetId()) < int(t.limitOfSuspect[suspect.ID]):
		return suspect.ID
	case lease.Detached || t.reservations.Count(source) >= t.suspects.Count(source):
		return ordinary.ID
	}
	t.reserveFor(lease.Id, source.local)
	return 0
}

// reserveFor makes a lease reserve capacity for the suspects of a queue or an inbox. An empty recipient ends the reservation.
func (t *tx) reserveFor(id uint64, recipient string) {
	lease := proto.CloneOf(t.leases.Get(id))
	lease.MakingRoomFor = recipient
	t.leases.Put(lease)
	t.wake(Topic{kind: topicCapacity, id: id})
}

// updateReservations runs after a suspect changes, so that no more leases reserve capacity than there are suspects to take.
func (t *tx) updateReservations(d *store.Delivery) {
	source := recipientOf(d)
	if d.State == stateAccepted && t.reservedFor[d.LeaseId] == source {
		t.reserveFor(d.LeaseId, "")
	}
	if t.reservations.Count(source) > t.suspects.Count(source) {
		t.reserveFor(t.reservations.First(source).ID, "")
	}
	// This wakes every waiting worker, so do it only when one of them may have something to take.
	if t.suspects.Count(source) > 0 {
		t.wake(Topic{kind: topicSuspects, name: source})
	}
}

// indexSuspects puts all the indexes of suspects behind one cheap check, since very few deliveries are suspects.
func (m *machine) indexSuspects() {
	m.suspects, m.suspectsUnder = table.NewIndex[name](&m.meter), table.NewIndex[uint64](&m.meter)
	m.limitOfSuspect = map[uint64]uint32{}
	ready := table.IndexHook(m.suspects, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), takeOrder(d), d.Id).When(isSuspect(d) && isReady(d) && !d.Parked && d.ThrottledBy == "")
	})
	held := table.IndexHook(m.suspectsUnder, func(d *store.Delivery) table.Position[uint64] {
		return table.At(d.LeaseId, uint64(d.MaxConcurrency), d.Id).When(isSuspect(d) && d.State == stateAccepted)
	})
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if !isSuspect(old) && !isSuspect(next) {
			return
		}
		ready(old, next)
		held(old, next)
		delete(m.limitOfSuspect, old.GetId())
		if isSuspect(next) && isReady(next) {
			m.limitOfSuspect[next.Id] = next.MaxConcurrency
		}
	})

	m.reservations = table.IndexBy(m.leases, func(l *store.Lease) table.Position[name] {
		return byID(name{l.Swarm, l.MakingRoomFor}, l.Id).When(l.MakingRoomFor != "")
	})
	m.reservedFor = map[uint64]name{}
	m.leases.OnChange(func(old, next *store.Lease) {
		delete(m.reservedFor, old.GetId())
		if next.GetMakingRoomFor() != "" {
			m.reservedFor[next.Id] = name{next.Swarm, next.MakingRoomFor}
		}
	})
}
