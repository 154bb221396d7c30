package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// The names of queues, throttles and schedules are guarded by grants, so their statistics are only for a caller who could list them.

// A swarm's statistics list at most maxListed of each kind. If the caller sees many swarms, they share maxListedInAll
// equally. That bounds both the time that NamedStats takes and the number of series.
const (
	maxListed      = 100
	maxListedInAll = 2000
)

// NamedStats is the statistics of one swarm's queues, throttles and schedules, for metrics.
type NamedStats struct {
	Swarm     string
	Queues    []QueueStats
	Throttles []ThrottleStats
	Schedules []ScheduleStats
	// These are set if some may have been left out.
	MoreQueues, MoreThrottles, MoreSchedules bool
}

// QueueStats is one queue's statistics.
type QueueStats struct {
	Name    string
	Counts  *api.Counts
	Workers int
	Paused  bool
	// Usage is what this replica has seen the queue's tasks report, since it last had none.
	Usage map[string]uint64
}

// ThrottleStats is one throttle's statistics.
type ThrottleStats struct {
	Name    string
	Running int
	// Closed is set during a cool-down, until the throttle begins to reopen.
	Closed bool
}

// ScheduleStats is one schedule's statistics.
type ScheduleStats struct {
	Name          string
	Sent, Skipped uint64
}

func (m *machine) NamedStats(credential []byte) (all []NamedStats, accepted bool) {
	m.meter = table.NewMeter(table.NoLimit)
	t := m.begin(operations["ListQueues"], &api.ListQueuesRequest{})
	if t.authenticate(credential) != nil {
		return nil, false
	}
	swarms := []string{t.swarm}
	if t.agent == nil {
		swarms = m.swarms.Keys()
	}
	limit := min(maxListed, maxListedInAll/len(swarms))
	for _, swarm := range swarms {
		t.swarm = swarm
		// An agent's grants can be costly to match. Each kind is incomplete until it has been listed.
		f := NamedStats{Swarm: swarm, MoreQueues: true, MoreThrottles: true, MoreSchedules: true}
		m.meter.WithBudget(requestBudget, func() {
			f.Queues, f.MoreQueues = t.queueStats(limit)
			f.Throttles, f.MoreThrottles = statsOf(t.throttlesIn, swarm, limit, t.throttleStats)
			f.Schedules, f.MoreSchedules = statsOf(t.schedulesIn, swarm, limit, t.scheduleStats)
		})
		all = append(all, f)
	}
	return all, true
}

// queueStats looks at the queues that have settings first, so that a crowd of short-lived queues cannot displace them.
func (t *tx) queueStats(limit int) (queues []QueueStats, more bool) {
	add := func(queue string, paused bool) bool {
		more = limit == 0
		limit--
		if c := t.queues.get(name{t.swarm, queue}); !more && t.seesQueue(queue) {
			usage := showAmounts(t.reported[name{t.swarm, typeQueue + queue}])
			queues = append(queues, QueueStats{Name: queue, Counts: c.show(), Workers: c.workers, Paused: paused, Usage: usage})
		}
		return !more
	}
	t.queueSettings.Ascend(join(t.swarm, ""), func(q *store.QueueSettings) bool {
		return q.Swarm == t.swarm && add(q.Name, q.Paused)
	})
	if !more {
		t.queues.ascend(t.swarm, "", "", func(queue string) bool {
			return t.settingsOf[name{t.swarm, typeQueue + queue}] != nil || add(queue, false)
		})
	}
	return queues, more
}

// statsOf looks at a swarm's oldest records of one kind, and lists those that the caller sees.
func statsOf[S any](x *table.Index[string], swarm string, limit int, show func(serial uint64) (stats S, seen bool)) (all []S, more bool) {
	more = x.Count(swarm) > limit
	x.Ascend(swarm, 0, func(item table.Item) bool {
		if limit == 0 {
			return false
		}
		limit--
		if stats, seen := show(item.ID); seen {
			all = append(all, stats)
		}
		return true
	})
	return all, more
}

func (t *tx) throttleStats(serial uint64) (stats ThrottleStats, seen bool) {
	x := t.throttles.Get(serial)
	closed := x.CoolDown != nil && x.CoolDown.Step == 0
	return ThrottleStats{Name: x.Name, Running: t.runningUnder(x, "", true), Closed: closed}, t.seesThrottle(x)
}

func (t *tx) scheduleStats(serial uint64) (stats ScheduleStats, seen bool) {
	s := t.schedules.Get(serial)
	return ScheduleStats{Name: s.Name, Sent: s.Sent, Skipped: s.Skipped}, t.managesSchedule(s)
}

// countReported adds a report to the sums of a task's queue. No result depends on them, and no snapshot holds them.
func (t *tx) countReported(d *store.Delivery, report map[string]uint64) {
	if queueOf(d.Recipient) == "" {
		return
	}
	queue := recipientOf(d)
	before := t.reported[queue]
	t.reported[queue] = addAmounts(before, nil, report)
	t.undo.OnRollBack(func() { t.reported[queue] = before })
}

// initReported makes a queue's sums go with its last task, so that they take no memory for queues that have gone.
func (m *machine) initReported() {
	m.reported = map[name][]*store.Amount{}
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if next == nil && len(m.reported) > 0 && !m.all.Has(recipientOf(old)) {
			delete(m.reported, recipientOf(old))
		}
	})
}
