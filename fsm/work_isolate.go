package fsm

import (
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// A task that crashes its worker loses every task beside it too, and the cluster cannot tell which one it was.
// So tasks that are lost together become suspects, and are retried in ever smaller groups at no cost in
// attempts. A suspect's MaxConcurrency is the most tasks that its lease may hold while it holds that one.
//
// A busy worker never has room for a suspect by chance. So for each suspect that is ready, one lease stops
// taking until it has room, and the other leases carry on with ordinary work.

// isolationFactor is how much smaller each group is than the last. A group of 1,000 takes four losses to come down to 1.
const isolationFactor = 8

func isSuspect(d *store.Delivery) bool {
	return d.GetMaxConcurrency() != 0
}

// isolate makes a suspect of the copy of a task whose lease was lost. It returns how many tasks were
// lost together, or 0 if the loss is to cost an attempt as usual.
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

// workAtLoss returns how many tasks a lease held when it was lost. It records that, since they are released one by one.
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
	if source := m.roomWantedFor[id]; source != (name{}) {
		next := m.suspects.First(source).ID
		if wanted := int(m.limitOfSuspect[next]); next != 0 && wanted < limit {
			limit, suspect = wanted, next
		}
	}
	return limit, suspect
}

// roomUnder returns how many more tasks a lease may take.
func (m *machine) roomUnder(id uint64) int {
	limit, _ := m.concurrencyLimit(id)
	return max(limit-m.workUnder(id), 0)
}

// nextToTake returns the delivery whose turn it is for a lease, or 0. lease is nil if the Take will open one.
func (t *tx) nextToTake(source name, lease *store.Lease) uint64 {
	if t.roomUnder(lease.GetId()) == 0 {
		return 0
	}
	ordinary, suspect := t.ready.First(source), t.suspects.First(source)
	switch {
	case suspect.ID == 0 || ordinary.ID != 0 && ordinary.Rank < suspect.Rank:
		return ordinary.ID
	case t.workUnder(lease.GetId()) < int(t.limitOfSuspect[suspect.ID]):
		return suspect.ID
	case lease.Detached || t.makingRoom.Count(source) >= t.suspects.Count(source):
		return ordinary.ID
	}
	t.makeRoomFor(lease.Id, source.local)
	return 0
}

// makeRoomFor has a lease keep room for the suspects of a queue or an inbox. With "", it stops that.
func (t *tx) makeRoomFor(id uint64, recipient string) {
	lease := proto.CloneOf(t.leases.Get(id))
	lease.MakingRoomFor = recipient
	t.leases.Put(lease)
	t.wake(Topic{kind: topicRoom, id: id})
}

// noteSuspect follows a change to a suspect, so that no more leases make room than there are suspects to take.
func (t *tx) noteSuspect(d *store.Delivery) {
	source := recipientOf(d)
	if d.State == stateAccepted && t.roomWantedFor[d.LeaseId] == source {
		t.makeRoomFor(d.LeaseId, "")
	}
	if t.makingRoom.Count(source) > t.suspects.Count(source) {
		t.makeRoomFor(t.makingRoom.First(source).ID, "")
	}
	// This wakes every worker that waits, so it is only for when one of them may have something to do.
	if t.suspects.Count(source) > 0 {
		t.wake(Topic{kind: topicSuspects, name: source})
	}
}

// indexSuspects keeps what only suspects need behind one test, since nearly every delivery is not one.
func (m *machine) indexSuspects() {
	m.suspects, m.suspectsUnder = table.NewIndex[name](&m.meter), table.NewIndex[uint64](&m.meter)
	m.limitOfSuspect = map[uint64]uint32{}
	ready := table.IndexHook(m.suspects, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), turnOf(d), d.Id).When(isSuspect(d) && isReady(d))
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

	m.makingRoom = table.IndexBy(m.leases, func(l *store.Lease) table.Position[name] {
		return table.At(name{l.Swarm, l.MakingRoomFor}, l.Id, l.Id).When(l.MakingRoomFor != "")
	})
	m.roomWantedFor = map[uint64]name{}
	m.leases.OnChange(func(old, next *store.Lease) {
		delete(m.roomWantedFor, old.GetId())
		if next.GetMakingRoomFor() != "" {
			m.roomWantedFor[next.Id] = name{next.Swarm, next.MakingRoomFor}
		}
	})
}
