package fsm

import (
	"math"
	"time"

	"github.com/ruchehq/ruche/internal/store"
)

// The state has two clocks, and neither goes back. Leases and attempts use the cluster clock, which stops during an
// outage. Delays, expiries and retention use the calendar clock, which does not.
//
// The calendar clock follows wall time. If wall time is set back, the calendar clock keeps advancing by the time that
// elapses on the coordinator, and follows wall time again once that has caught up. So correcting a wrong clock causes
// no jump.

// Never is the time until a timer that does not exist.
const Never = time.Duration(math.MaxInt64)

// Time is a reading of the coordinator's clocks. The zero value is earlier than any state.
type Time struct {
	// Clock is the cluster clock.
	Clock time.Duration
	// WallMs is wall time, in milliseconds since 1970.
	WallMs int64
	// Elapsed is the time since the coordinator built its last entry.
	Elapsed time.Duration
}

// Stamp puts the time on an entry.
func (now Time) Stamp(batch *store.Batch) {
	batch.ClockNs, batch.WallMs, batch.ElapsedNs = int64(now.Clock), now.WallMs, int64(now.Elapsed)
}

func timeOf(batch *store.Batch) Time {
	return Time{time.Duration(batch.GetClockNs()), batch.GetWallMs(), time.Duration(batch.GetElapsedNs())}
}

// now reads the calendar clock.
func (m *machine) now() int64 {
	return m.root.ClockNs + m.root.CalendarLeadNs
}

// isPast reports whether a time on the calendar clock has come, and isOverdue does so for the cluster clock. 0 means never.
func (m *machine) isPast(ns int64) bool {
	return ns != 0 && ns <= m.now()
}

func (m *machine) isOverdue(ns int64) bool {
	return ns != 0 && ns <= m.root.ClockNs
}

func (m *machine) moveClocks(now Time) {
	clock := max(m.root.ClockNs, int64(now.Clock))
	m.root.CalendarLeadNs = m.rules().calendarAt(m, now) - clock
	m.root.ClockNs, m.root.WallMs = clock, now.WallMs
}

func (m *machine) calendarAt(now Time) int64 {
	return max(m.now()+max(int64(now.Elapsed), 0), now.WallMs*int64(time.Millisecond)-m.root.CalendarOriginNs)
}

// viewAt advances the clocks for a read, and returns a function that puts them back.
func (m *machine) viewAt(now Time) (restore func()) {
	clock, lead, wall := m.root.ClockNs, m.root.CalendarLeadNs, m.root.WallMs
	now.WallMs = max(now.WallMs, wall)
	m.moveClocks(now)
	return func() { m.root.ClockNs, m.root.CalendarLeadNs, m.root.WallMs = clock, lead, wall }
}
