package fsm

import (
	"cmp"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

// Retention drops finished jobs, finished messages that have no job, resolved conflicts, decided requests,
// tombstones and receipts, oldest first. When each is due follows from the swarm's limits as they are now.

func (m *machine) indexFinished() {
	m.retention = retentionSchedule{dueOf: map[string]int64{}, changed: map[string]bool{}}
	for _, x := range []*index[string]{&m.finishedIn, &m.finishedJobs, &m.finishedStepJobs, &m.receiptsIn} {
		*x = newIndex[string](&m.meter)
	}
	// These ids are all revisions, so one list holds them.
	retain(m, m.finishedIn, m.messages, func(msg *store.Message) place[string] { return finishedMessage(msg).when(msg.Job == "") })
	retain(m, m.finishedIn, m.conflicts, resolvedConflict)
	retain(m, m.finishedIn, m.requests, decidedRequest)
	retain(m, m.finishedIn, m.tombstones, anyTombstone)

	retain(m, m.finishedJobs, m.jobRecords, func(job *store.Job) place[string] { return finishedJob(job).when(!job.HasSteps) })
	retain(m, m.finishedStepJobs, m.jobRecords, func(job *store.Job) place[string] { return finishedJob(job).when(job.HasSteps) })
	retain(m, m.receiptsIn, m.receipts, func(r *store.Receipt) place[string] { return at(r.Swarm, r.Serial, r.Serial) })
}

func finishedMessage(msg *store.Message) place[string] {
	return at(msg.Swarm, uint64(msg.FinishedNs), msg.Id).when(msg.Unfinished == 0)
}

func resolvedConflict(c *store.Conflict) place[string] {
	return at(c.Swarm, uint64(c.FinishedNs), c.Id).when(!isOpen(c))
}

func decidedRequest(r *store.AuthorityRequest) place[string] {
	return at(r.Swarm, uint64(r.FinishedNs), r.Id).when(r.State != requestPending)
}

func anyTombstone(t *store.Tombstone) place[string] {
	return at(t.Swarm, uint64(t.FinishedNs), t.Revision)
}

func finishedJob(job *store.Job) place[string] {
	return at(job.Swarm, uint64(job.FinishedNs), job.Serial).when(job.Finished)
}

func retain[K cmp.Ordered, R any](m *machine, x index[string], t *table[K, R], placeOf func(*R) place[string]) {
	addToIndex(x, t, func(record *R) place[string] {
		p := placeOf(record)
		if p.id != 0 {
			m.retention.changed[p.owner] = true
		}
		return p
	})
}

// retained is a record that retention will drop, and when. With id 0, there is none.
type retained struct {
	id   uint64
	due  int64
	drop func(t *tx, id uint64) (items int)
}

// isCrowded reports whether a swarm has used half its quota, so that its finished records go early.
func (m *machine) isCrowded(swarm string) bool {
	return m.usage[swarm].state > int64(m.limitsOf(swarm).StateBytes/2)
}

// nextToDrop returns the swarm's record that is due first. It charges nothing, since a replica may ask at any time.
func (m *machine) nextToDrop(swarm string) (next retained) {
	defer func(before meter) { m.meter = before }(m.meter)
	m.meter = unlimited
	limits := m.limitsOf(swarm)
	keep := limits.RetentionNs
	if m.isCrowded(swarm) {
		keep = min(keep, limits.MinRetentionNs)
	}
	consider := func(first ranked, keep int64, drop func(*tx, uint64) int) {
		due := max(int64(first.rank), m.root.RestoredNs) + keep
		if first.id != 0 && (next.id == 0 || due < next.due) {
			next = retained{first.id, due, drop}
		}
	}
	consider(m.finishedIn.first(swarm), keep, (*tx).dropFinished)
	consider(m.finishedJobs.first(swarm), keep, (*tx).dropJob)
	// A step is an idempotency key of a kind, so it lasts as long as one.
	consider(m.finishedStepJobs.first(swarm), max(keep, limits.ReceiptRetentionNs), (*tx).dropJob)
	receipt := m.receipts.get(m.receiptsIn.first(swarm).id)
	consider(ranked{uint64(receipt.GetCreatedNs()), receipt.GetSerial()}, limits.ReceiptRetentionNs, (*tx).dropReceipt)
	return next
}

// retentionSchedule orders the swarms by when each next has something to drop. It is only a cache of nextToDrop.
type retentionSchedule struct {
	// order holds a time in eight bytes, and then a swarm.
	order btree.Set[string]
	dueOf map[string]int64
	// changed holds the swarms whose places may be out of date. All are, if the cluster's limits are no longer these.
	changed map[string]bool
	limits  *store.Limits
}

const timeKeyBytes = 8

func scheduleKey(due int64, swarm string) string {
	return pairKey(uint64(due), 0)[:timeKeyBytes] + swarm
}

// updateSchedule ranges over maps, whose order cannot show in a sorted set.
func (m *machine) updateSchedule() {
	s := &m.retention
	if s.limits != m.root.Limits {
		s.limits = m.root.Limits
		for swarm := range s.dueOf {
			s.changed[swarm] = true
		}
	}
	for swarm := range s.changed {
		next := m.nextToDrop(swarm)
		due, listed := s.dueOf[swarm]
		if listed && next.id != 0 && next.due == due {
			continue
		}
		if listed {
			s.order.Delete(scheduleKey(due, swarm))
			delete(s.dueOf, swarm)
		}
		if next.id != 0 {
			s.order.Insert(scheduleKey(next.due, swarm))
			s.dueOf[swarm] = next.due
		}
	}
	clear(s.changed)
}

func (m *machine) retentionDue() (*string, int64) {
	m.updateSchedule()
	first, found := m.retention.order.Min()
	if !found {
		return nil, 0
	}
	swarm := first[timeKeyBytes:]
	return &swarm, m.retention.dueOf[swarm]
}

func (m *machine) applyRetention(swarm *string, budget int) int {
	t := m.beginOwn(*swarm)
	defer t.keep()
	return t.dropDue(budget)
}

func (t *tx) dropDue(budget int) (items int) {
	for items < budget && t.meter.hasShare() {
		next := t.nextToDrop(t.swarm)
		if next.id == 0 || next.due > t.now() {
			break
		}
		items += next.drop(t, next.id)
	}
	return items
}

// makeRoom has each command in a crowded swarm do a share of the dropping, so that it keeps pace with adding.
func (t *tx) makeRoom() {
	if t.isCrowded(t.swarm) {
		t.dropDue(sweepBudget)
	}
}

func (t *tx) dropFinished(id uint64) (items int) {
	if message := t.messages.get(id); message != nil {
		return t.dropMessage(message)
	}
	if conflict := t.conflicts.get(id); conflict != nil {
		t.conflicts.remove(conflict)
	} else if request := t.requests.get(id); request != nil {
		t.requests.remove(request)
	} else {
		t.tombstones.remove(t.tombstones.get(id))
	}
	return 1
}

func (t *tx) dropMessage(message *store.Message) (items int) {
	t.unlink(message.Id)
	t.eachDelivery(message, 0, func(d *store.Delivery) bool {
		t.deliveries.remove(d)
		return true
	})
	t.messages.remove(message)
	swarm := proto.CloneOf(t.swarms.get(message.Swarm))
	swarm.Dropped += uint64(message.Deliveries)
	t.swarms.put(swarm)
	return 1 + int(message.Deliveries)
}

func (t *tx) dropReceipt(serial uint64) (items int) {
	t.receipts.remove(t.receipts.get(serial))
	return 1
}
