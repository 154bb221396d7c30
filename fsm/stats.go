package fsm

import (
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
)

// SwarmStats is one swarm's statistics, for metrics.
type SwarmStats struct {
	Swarm                                   string
	Leases, Unfinished, Dead, OpenConflicts int
	// Oldest is when the oldest unfinished delivery was sent; zero if there is none.
	Oldest                       time.Time
	StateBytes, StateLimit       int64
	HistoryBytes, HistoryLimit   int64
	ReceiptBytes, ReceiptLimit   int64
	PausedJobs, FailingSchedules int
}

func (m *machine) Stats() (all []SwarmStats) {
	for _, swarm := range m.swarms.Keys() {
		limits, counts := m.limitsOf(swarm), m.countsOf(swarm)
		f := SwarmStats{
			Swarm: swarm, Leases: m.leasesIn.Count(swarm), OpenConflicts: m.openConflictsIn.Count(swarm),
			Dead: int(counts.Dead), Unfinished: int(counts.Blocked + counts.Delayed + counts.Ready + counts.Accepted + counts.Suspended + counts.Dead),
			StateBytes: m.usage[swarm].state, StateLimit: int64(limits.StateBytes),
			HistoryBytes: m.usage[swarm].history, HistoryLimit: int64(limits.HistoryBytes),
			ReceiptBytes: m.usage[swarm].receipts, ReceiptLimit: int64(limits.ReceiptBytes),
			PausedJobs: m.pausedJobs.Count(swarm), FailingSchedules: m.failingSchedules.Count(swarm),
		}
		if oldest := m.messages.Get(m.unfinishedIn.First(swarm).ID); oldest != nil {
			f.Oldest = time.UnixMilli(oldest.CreatedMs)
		}
		all = append(all, f)
	}
	return all
}

func (m *machine) countsOf(swarm string) *api.Counts {
	return m.totals.get(name{swarm: swarm}).show()
}

func (t *tx) getSummary(*api.GetSummaryRequest) (*api.GetSummaryResponse, *api.Error) {
	if err := t.require(actionReview, "", everything); err != nil {
		return nil, err
	}
	count := func(x *table.Index[string]) uint64 { return uint64(x.Count(t.swarm)) }
	return &api.GetSummaryResponse{
		Counts: t.countsOf(t.swarm), Dropped: t.swarms.Get(t.swarm).GetDropped(),
		Agents: count(t.liveAgents), Leases: count(t.leasesIn), Claims: count(t.claimsIn),
		OpenConflicts: count(t.openConflictsIn), PendingRequests: count(t.pendingRequestsIn), PausedJobs: count(t.pausedJobs),
	}, nil
}

func (m *machine) Counts() (agents, messages, keys int) {
	return m.agents.Len(), m.messages.Len(), m.entries.rows.Len()
}
