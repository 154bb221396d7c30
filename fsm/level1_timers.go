package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// level1Indexes are kept only at feature level 1.
type level1Indexes struct {
	// finished and finishedIn list what retention may drop. Unlike at level 2, they include each message of a job.
	finished   *table.Index[noOwner]
	finishedIn *table.Index[string]
	claimed    prefixIndex
}

func (m *machine) initLevel1() {
	m.level1 = &level1Indexes{finished: table.NewIndex[noOwner](&m.meter), finishedIn: table.NewIndex[string](&m.meter)}
	m.level1.claimed.holders = table.NewIndex[name](&m.meter)
	retainAtLevel1(m, m.messages, finishedMessage)
	retainAtLevel1(m, m.conflicts, resolvedConflict)
	retainAtLevel1(m, m.requests, decidedRequest)
	retainAtLevel1(m, m.tombstones, anyTombstone)
	m.claims.OnChange(func(old, next *store.Claim) {
		if m.level1 != nil {
			m.level1.claimed.update(old, next)
		}
	})
}

func retainAtLevel1[K cmp.Ordered, R any](m *machine, t *table.Table[K, R], positionOf func(*R) table.Position[string]) {
	t.OnChange(func(old, next *R) {
		if m.level1 != nil {
			table.IndexHook(m.level1.finishedIn, positionOf)(old, next)
			table.IndexHook(m.level1.finished, func(r *R) table.Position[noOwner] {
				return table.Position[noOwner]{Item: positionOf(r).Item}
			})(old, next)
		}
	})
}

func (m *machine) dropLevel1Indexes() {
	if m.root.Level > 1 {
		m.level1 = nil
	}
}

func level1Timers() []timer {
	return []timer{
		timerOf(clusterClock, (*machine).leaseDue, (*machine).expireLease),
		timerOf(clusterClock, (*machine).deliveryOrTimeoutDue, (*machine).fireDelivery),
		timerOf(clusterClock, (*machine).verdictDue, (*machine).propagateDue),
		timerOf(clusterClock, (*machine).clientDue, (*machine).forgetClient),
		timerOf(clusterClock, (*machine).oldestReceiptDue, func(m *machine, receipt *store.Receipt, _ int) int {
			m.receipts.RemoveFirst(receipt)
			return 1
		}),
		timerOf(clusterClock, (*machine).oldestFinishedDue, func(m *machine, oldest *table.Item, _ int) int {
			return m.beginAsCluster("").dropFinished(oldest.ID)
		}),
		timerOf(clusterClock, (*machine).firstScratchDue, (*machine).eraseScratch),
	}
}

func (m *machine) deliveryOrTimeoutDue() (*store.Delivery, int64) {
	delivery, timeout := m.schedule.First(noOwner{}), m.timeouts.First(noOwner{})
	if delivery.ID == 0 || timeout.ID != 0 && timeout.Before(delivery) {
		return m.timeoutDue()
	}
	return m.deliveryDue()
}

func (m *machine) oldestReceiptDue() (*store.Receipt, int64) {
	receipt := m.receipts.First()
	return receipt, receipt.GetCreatedNs() + m.root.Limits.ReceiptRetentionNs
}

func (m *machine) oldestFinishedDue() (*table.Item, int64) {
	oldest := m.level1.finished.First(noOwner{})
	if oldest.ID == 0 {
		return nil, 0
	}
	return &oldest, int64(oldest.Rank) + m.root.Limits.RetentionNs
}

func (t *tx) makeRoomAtLevel1() {
	for budget := sweepBudget; budget > 0 && t.isHalfFullAtLevel1(t.swarm); {
		oldest := t.level1.finishedIn.First(t.swarm)
		if oldest.ID == 0 || int64(oldest.Rank)+t.root.Limits.MinRetentionNs > t.root.ClockNs {
			return
		}
		budget -= t.dropFinished(oldest.ID)
	}
}

// firstScratchDue breaks a tie by name.
func (m *machine) firstScratchDue() (first *store.Swarm, at int64) {
	m.swarms.Ascend(scratchPrefix, func(swarm *store.Swarm) bool {
		if isScratch(swarm.Name) && (first == nil || swarm.EndsNs < at) {
			first, at = swarm, swarm.EndsNs
		}
		return isScratch(swarm.Name)
	})
	return first, at
}

// eraseScratch leaves the swarm's receipts, and returns how many writes it made.
func (m *machine) eraseScratch(swarm *store.Swarm, _ int) int {
	t, before := m.beginAsCluster(swarm.Name), m.undo.Len()
	for more := true; more; {
		more = t.removeNextRecord()
	}
	writes := m.undo.Len() - before + 1
	t.removeEmptySwarm()
	return writes
}
