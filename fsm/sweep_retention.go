package fsm

import (
	"cmp"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// Retention drops finished jobs, finished messages that have no job, resolved conflicts, decided requests, tombstones,
// writes and receipts, oldest first. When each is due depends on the swarm's current limits.

func (m *machine) indexFinished() {
	m.retention = retentionSchedule{dueOf: map[string]int64{}, changed: map[string]bool{}}
	m.finishedIn, m.receiptsIn = newTiered(m, spaceFinishedIn, itself), newTiered(m, spaceReceiptsIn, itself)
	m.finishedJobs, m.finishedStepJobs = newTiered(m, spaceFinishedJobs, itself), newTiered(m, spaceFinishedStepJobs, itself)
	m.writesIn = newTiered(m, spaceWritesIn, itself)
	// The ids of these records are all revisions, so one index can hold them all.
	indexRetained(m, m.finishedIn, m.messages, func(msg *store.Message) table.Position[string] {
		return finishedMessage(msg).When(msg.Job == "")
	})
	indexRetained(m, m.finishedIn, m.conflicts, resolvedConflict)
	indexRetained(m, m.finishedIn, m.requests, decidedRequest)
	indexRetained(m, m.finishedIn, m.tombstones, anyTombstone)

	indexRetained(m, m.finishedJobs, m.jobRecords, func(job *store.Job) table.Position[string] {
		return finishedJob(job).When(!job.HasSteps)
	})
	indexRetained(m, m.finishedStepJobs, m.jobRecords, func(job *store.Job) table.Position[string] {
		return finishedJob(job).When(job.HasSteps)
	})
	indexRetained(m, m.receiptsIn, m.receipts, func(r *store.Receipt) table.Position[string] { return byID(r.Swarm, r.Serial) })
	indexRetained(m, m.writesIn, m.writes, func(w *store.Write) table.Position[string] {
		return table.At(w.Swarm, uint64(w.FinishedNs), w.Revision)
	})
}

func finishedMessage(msg *store.Message) table.Position[string] {
	return table.At(msg.Swarm, uint64(msg.FinishedNs), msg.Id).When(msg.Unfinished == 0)
}

func resolvedConflict(c *store.Conflict) table.Position[string] {
	return table.At(c.Swarm, uint64(c.FinishedNs), c.Id).When(!isOpen(c))
}

func decidedRequest(r *store.AuthorityRequest) table.Position[string] {
	return table.At(r.Swarm, uint64(r.FinishedNs), r.Id).When(r.State != requestPending)
}

func anyTombstone(t *store.Tombstone) table.Position[string] {
	return table.At(t.Swarm, uint64(t.FinishedNs), t.Revision)
}

func finishedJob(job *store.Job) table.Position[string] {
	return table.At(job.Swarm, uint64(job.FinishedNs), job.Serial).When(job.Finished)
}

func indexRetained[K cmp.Ordered, R any](
	m *machine, x *table.Index[string], t *table.Table[K, R], positionOf func(*R) table.Position[string],
) {
	t.OnChange(table.TieredHook(x, t, func(record *R) table.Position[string] {
		p := positionOf(record)
		if p.ID != 0 {
			m.retention.changed[p.Owner] = true
		}
		return p
	}))
}

// dueRecord is a record that retention will drop, and when. With id 0, there is none.
type dueRecord struct {
	id   uint64
	due  int64
	drop func(t *tx, id uint64) (items int)
}

func (m *machine) isHistoryHalfFull(swarm string) bool {
	return m.usage[swarm].history > int64(m.limitsOf(swarm).HistoryBytes/2)
}

// retentionOf returns how long a swarm keeps its finished records now. That is shorter than its retention only if an
// operator has set minRetention.
func (m *machine) retentionOf(swarm string) int64 {
	limits := m.limitsOf(swarm)
	if m.isHistoryHalfFull(swarm) {
		return min(limits.RetentionNs, limits.MinRetentionNs)
	}
	return limits.RetentionNs
}

// nextToDrop returns the swarm's record that is due first. It charges nothing, since replicas refresh the schedule at
// different times.
func (m *machine) nextToDrop(swarm string) (next dueRecord) {
	defer func(before table.Meter) { m.meter = before }(m.meter)
	m.meter = table.NewMeter(table.NoLimit)
	limits, keep := m.limitsOf(swarm), m.retentionOf(swarm)
	consider := func(first table.Item, keep int64, drop func(*tx, uint64) int) {
		due := max(int64(first.Rank), m.root.RestoredNs) + keep
		if first.ID != 0 && (next.id == 0 || due < next.due) {
			next = dueRecord{first.ID, due, drop}
		}
	}
	consider(m.finishedIn.First(swarm), keep, (*tx).dropFinished)
	consider(m.finishedJobs.First(swarm), keep, (*tx).dropJob)
	// A step's name works like an idempotency key, so it is kept at least as long as a receipt.
	consider(m.finishedStepJobs.First(swarm), max(keep, limits.ReceiptRetentionNs), (*tx).dropJob)
	consider(m.writesIn.First(swarm), keep+historyMargin(keep), (*tx).expireWrite)
	receipt := m.receipts.Get(m.receiptsIn.First(swarm).ID)
	consider(table.Item{Rank: uint64(receipt.GetCreatedNs()), ID: receipt.GetSerial()}, limits.ReceiptRetentionNs, (*tx).dropReceipt)
	return next
}

// retentionSchedule orders the swarms by when each next has something to drop. It is only a cache of nextToDrop.
type retentionSchedule struct {
	// order holds a time in eight bytes, and then a swarm.
	order btree.Set[string]
	dueOf map[string]int64
	// changed holds the swarms whose due times may be out of date. All may be, if limits is no longer the cluster's limits.
	changed map[string]bool
	limits  *store.Limits
}

const timeKeyBytes = 8

func scheduleKey(due int64, swarm string) string {
	return pairKey(uint64(due), 0)[:timeKeyBytes] + swarm
}

// updateSchedule brings the schedule up to date. It ranges over maps, which is safe because their order cannot affect a
// sorted set.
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
	t := m.beginAsCluster(*swarm)
	defer t.commitChanges()
	return t.dropDue(budget)
}

func (t *tx) dropDue(budget int) (items int) {
	for items < budget && t.meter.UnderSoftLimit() {
		next := t.nextToDrop(t.swarm)
		if next.id == 0 || next.due > t.now() {
			break
		}
		items += next.drop(t, next.id)
	}
	return items
}

// makeRoom makes each command in a half-full swarm drop some due records, so that dropping keeps pace with adding.
func (t *tx) makeRoom() {
	if t.isHistoryHalfFull(t.swarm) {
		t.dropDue(sweepBudget)
	}
}

func (t *tx) dropFinished(id uint64) (items int) {
	if message := t.messages.Get(id); message != nil {
		return t.dropMessage(message)
	}
	if conflict := t.conflicts.Get(id); conflict != nil {
		t.conflicts.Remove(conflict)
		t.releaseAttachments(conflict.Attachments)
	} else if request := t.requests.Get(id); request != nil {
		t.requests.Remove(request)
	} else {
		t.tombstones.Remove(t.tombstones.Get(id))
	}
	return 1
}

func (t *tx) dropMessage(message *store.Message) (items int) {
	t.removeEdges(message.Id)
	t.eachDelivery(message, 0, func(d *store.Delivery) bool {
		t.dropMemos(d)
		t.dropOutput(d)
		t.deliveries.Remove(d)
		t.releaseResult(d)
		return true
	})
	t.messages.Remove(message)
	t.dropBody(message)
	t.releaseAttachments(message.Attachments)
	swarm := proto.CloneOf(t.swarms.Get(message.Swarm))
	swarm.Dropped += uint64(message.Deliveries)
	t.swarms.Put(swarm)
	return 1 + int(message.Deliveries)
}

func (t *tx) dropReceipt(serial uint64) (items int) {
	t.receipts.Remove(t.receipts.Get(serial))
	return 1
}
