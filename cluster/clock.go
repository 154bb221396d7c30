package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/ruchehq/ruche/fsm"
)

const (
	// maxStep is the most that the cluster clock moves between two readings, however
	// long the leader was frozen. readEvery stays well inside it, so that the
	// clock of a working leader loses nothing.
	maxStep   = 500 * time.Millisecond
	readEvery = 200 * time.Millisecond
	// maxUnlogged bounds how far the cluster clock gets ahead of the log while a lease is held.
	maxUnlogged = 10 * time.Second
	// calendarEvery is how soon the leader notices that wall time has jumped, as it does after a suspend.
	calendarEvery = time.Second
	// minTick keeps timers that fall due one after another from costing an entry each.
	minTick = 10 * time.Millisecond
)

// clock is the leader's side of the state's clocks. The cluster clock runs here, in memory, and never
// faster than real time. It is logged with each entry, and needs one of its own only for a timer.
type clock struct {
	node  *Node
	epoch uint64
	// stamp is the cluster clock as it was at the last reading.
	stamp  time.Duration
	readAt time.Time
	// logged is the stamp of the last entry.
	logged   time.Duration
	sealedAt time.Time
}

// clockReading is the cluster clock as the leader of an epoch last read it.
type clockReading struct {
	epoch uint64
	stamp time.Duration
}

func newClock(n *Node, epoch uint64) clock {
	c := clock{node: n, epoch: epoch}
	var previous uint64
	n.replica.read(func(m fsm.Machine) { c.logged, previous = time.Duration(m.Root().ClockNs), n.replica.previousEpoch })
	var readings []clockReading
	for _, member := range n.members() {
		report := n.reportOf(member.Id)
		readings = append(readings, clockReading{report.GetClockEpoch(), time.Duration(report.GetClockNs())})
	}
	c.stamp = max(c.logged, readingToResume(readings, previous, epoch))
	c.readAt = time.Now()
	c.sealedAt = c.readAt
	return c
}

// readingToResume returns the clock of the last leader, so that an election does not give a dead lease the time that
// was never logged. After a handover that failed, the last leader is this one. An earlier reading is not safe
// to take up: leases may have been renewed at lower stamps since, and the jump would end them early.
func readingToResume(readings []clockReading, previous, epoch uint64) time.Duration {
	for _, wanted := range []uint64{epoch, previous} {
		if i := slices.IndexFunc(readings, func(r clockReading) bool { return r.epoch == wanted }); i >= 0 {
			return readings[i].stamp
		}
	}
	return 0
}

func (c *clock) advance(now time.Time) {
	c.stamp += min(now.Sub(c.readAt), maxStep)
	c.readAt = now
}

func (c *clock) read() fsm.Time {
	c.advance(time.Now())
	c.node.clockReading.Store(&clockReading{c.epoch, c.stamp})
	return fsm.Time{Clock: c.stamp, WallMs: c.node.wallMs(), Elapsed: c.readAt.Sub(c.sealedAt)}
}

// seal notes that an entry carries the last reading.
func (c *clock) seal() {
	c.logged, c.sealedAt = c.stamp, c.readAt
}

// needsEntry reports whether a timer is due at the last reading. It also logs the cluster clock halfway
// to the next deadline, which bounds what a restart of every node can add to a lease.
func (c *clock) needsEntry(m fsm.Machine, now fsm.Time) bool {
	onClusterClock, onCalendar := m.Due(now)
	if onClusterClock == 0 || onCalendar == 0 {
		return true
	}
	return onClusterClock != fsm.Never && c.stamp-c.logged >= min(max(onClusterClock, readEvery), maxUnlogged)
}

// nextReading returns how long to wait before reading the clock again, or false if no timer is pending.
func (c *clock) nextReading(m fsm.Machine, now fsm.Time) (time.Duration, bool) {
	onClusterClock, onCalendar := m.Due(now)
	wait := min(onCalendar, calendarEvery)
	if onClusterClock != fsm.Never {
		wait = min(wait, onClusterClock, readEvery)
	}
	return max(wait, minTick) - time.Since(c.readAt), onClusterClock != fsm.Never || onCalendar != fsm.Never
}

// wallClock remembers the last wall time that the voters agreed on.
type wallClock struct {
	mu sync.Mutex
	ms int64
	at time.Time
}

// wallMs returns the median of the voters' wall clocks, so that one wrong clock changes nothing.
func (n *Node) wallMs() int64 {
	now, voters := time.Now(), n.voters()
	var heard []int64
	for _, id := range voters {
		switch h := n.roll.of(id); {
		case id == n.id, h.isFresh() && h.WallMs == 0:
			// The first release reports no time.
			heard = append(heard, now.UnixMilli())
		case h.isFresh():
			heard = append(heard, h.WallMs+now.Sub(h.at).Milliseconds())
		}
	}
	w := &n.wallClock
	w.mu.Lock()
	defer w.mu.Unlock()
	expected := n.replica.wallMs.Load()
	if !w.at.IsZero() {
		expected = max(expected, w.ms+now.Sub(w.at).Milliseconds())
	}
	agreed := medianOf(heard, len(voters), expected)
	if agreed != expected || w.at.IsZero() {
		w.ms, w.at = agreed, now
	}
	return agreed
}

// medianOf lets the expected time vote for each voter that is silent, and break a tie. A clock
// that is far ahead would otherwise win whenever one node was down, and have everything expire.
func medianOf(heard []int64, voters int, expected int64) int64 {
	for len(heard) < voters || len(heard)%2 == 0 {
		heard = append(heard, expected)
	}
	slices.Sort(heard)
	return heard[len(heard)/2]
}
