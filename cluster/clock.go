package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/ruchehq/ruche/fsm"
)

const (
	// maxStep is the most that the cluster clock moves between two readings, however long the leader was frozen.
	// While a lease is held, it is read every clockInterval, which is much shorter. So a working leader's clock loses no time.
	maxStep       = 500 * time.Millisecond
	clockInterval = 200 * time.Millisecond
	// maxUnlogged bounds how far the cluster clock gets ahead of the log while a lease is held.
	maxUnlogged = 10 * time.Second
	// calendarInterval is how soon the leader notices that wall time has jumped, as it does after a suspend.
	calendarInterval = time.Second
	// minTick keeps timers that fall due one after another from costing an entry each.
	minTick = 10 * time.Millisecond
)

// clock is the cluster clock, which runs in the leader's memory, and never faster than real time.
// Each entry carries a reading. The clock needs an entry of its own only for a timer.
type clock struct {
	node  *Node
	epoch uint64
	// stamp is the cluster clock as it was at the last reading.
	stamp  time.Duration
	readAt time.Time
	// logged is the stamp of the last entry.
	logged   time.Duration
	loggedAt time.Time
}

// clockReading is the cluster clock as the leader of an epoch last read it.
type clockReading struct {
	epoch uint64
	stamp time.Duration
}

func newClock(n *Node, epoch uint64) clock {
	c := clock{node: n, epoch: epoch}
	var previous uint64
	n.replica.read(func(m fsm.Machine) {
		c.logged = time.Duration(m.Root().ClockNs)
		previous = n.replica.previousEpoch
	})
	var readings []clockReading
	for _, member := range n.members() {
		report := n.reportOf(member.Id)
		readings = append(readings, clockReading{report.GetClockEpoch(), time.Duration(report.GetClockNs())})
	}
	c.stamp = max(c.logged, readingToResume(readings, previous, epoch))
	c.readAt = time.Now()
	c.loggedAt = c.readAt
	return c
}

// readingToResume returns the last leader's latest reading, or 0 if it is not known. Without it, each election would extend
// a dead lease by the time that was never logged. After a handover that failed, the last leader is this one.
//
// The reading of any earlier leader is not safe: leases may have been renewed at lower stamps since, and the jump would end them early.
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
	// Calendar time is read first. Otherwise a pause between the two would count in it, and again in the next Elapsed.
	calendarMs := c.node.calendarMs()
	c.advance(time.Now())
	c.node.clockReading.Store(&clockReading{c.epoch, c.stamp})
	return fsm.Time{Clock: c.stamp, WallMs: calendarMs, Elapsed: c.readAt.Sub(c.loggedAt)}
}

// markLogged records that an entry carries the last reading.
func (c *clock) markLogged() {
	c.logged, c.loggedAt = c.stamp, c.readAt
}

// needsEntry reports whether a timer is due at the last reading. It is also true halfway to the next deadline on the
// cluster clock, which bounds the time that a restart of every node can add to a lease.
func (c *clock) needsEntry(m fsm.Machine, now fsm.Time) bool {
	onClusterClock, onCalendar := m.Due(now)
	if onClusterClock == 0 || onCalendar == 0 {
		return true
	}
	return onClusterClock != fsm.Never && c.stamp-c.logged >= min(max(onClusterClock, clockInterval), maxUnlogged)
}

// nextReading returns how long to wait before reading the clock again, or false if no timer is pending.
func (c *clock) nextReading(m fsm.Machine, now fsm.Time) (time.Duration, bool) {
	onClusterClock, onCalendar := m.Due(now)
	wait := min(onCalendar, calendarInterval)
	if onClusterClock != fsm.Never {
		wait = min(wait, onClusterClock, clockInterval)
	}
	return max(wait, minTick) - time.Since(c.readAt), onClusterClock != fsm.Never || onCalendar != fsm.Never
}

// calendarClock remembers the last calendar time that the voters agreed on, and when.
type calendarClock struct {
	mu sync.Mutex
	ms int64
	at time.Time
}

// calendarMs returns calendar time: the median of the voters' wall clocks, so that one wrong clock changes nothing.
func (n *Node) calendarMs() int64 {
	now, voters := time.Now(), n.voters()
	var heard []int64
	for _, id := range voters {
		switch report := n.reports.of(id); {
		case id == n.id, report.isFresh() && report.WallMs == 0:
			// A node of the first release reports no time, so it counts as agreeing with this one.
			heard = append(heard, now.UnixMilli())
		case report.isFresh():
			heard = append(heard, report.WallMs+now.Sub(report.at).Milliseconds())
		}
	}
	calendar := &n.calendarClock
	calendar.mu.Lock()
	defer calendar.mu.Unlock()
	expected := n.replica.calendarMs.Load()
	if !calendar.at.IsZero() {
		expected = max(expected, calendar.ms+now.Sub(calendar.at).Milliseconds())
	}
	agreed := medianOf(heard, len(voters), expected)
	if agreed != expected || calendar.at.IsZero() {
		calendar.ms, calendar.at = agreed, now
	}
	return agreed
}

// medianOf counts the expected time once for each voter that is silent, and once more to break a tie. Otherwise a clock
// that is far ahead would win whenever one node was down, and everything would expire.
func medianOf(heard []int64, voters int, expected int64) int64 {
	for len(heard) < voters || len(heard)%2 == 0 {
		heard = append(heard, expected)
	}
	slices.Sort(heard)
	return heard[len(heard)/2]
}
