package fsm

import (
	"time"

	"github.com/ruchehq/ruche/fsm/internal/table"
)

const (
	// sweepBudget bounds the items that each kind of timer handles in one entry, so that a mass expiry cannot stall the
	// commands behind it. The soft limit bounds their cost.
	sweepBudget = 1024
	// An entry with many commands sweeps more, or the timers would fall ever further behind a full load.
	itemsPerCommand = 4
	costPerCommand  = 1000
	// sweepCostFactor is how many times the soft limit all the timers of one entry may cost together.
	sweepCostFactor = 2
)

type clockKind int

const (
	clusterClock clockKind = iota
	calendarClock
)

// timer is one kind of deadline, such as the expiry of leases. The sweep at the start of each entry fires those that are due.
type timer struct {
	clock clockKind
	// due returns the earliest deadline, or false if there is none.
	due func(*machine) (int64, bool)
	// sweep fires the deadlines that are due, earliest first, until it has handled budget items or reached the soft limit.
	sweep func(m *machine, budget int)
}

func (m *machine) readClock(clock clockKind) int64 {
	if clock == calendarClock {
		return m.now()
	}
	return m.root.ClockNs
}

func timerOf[R any](clock clockKind, due func(*machine) (*R, int64), fire func(m *machine, record *R, budget int) int) timer {
	return timer{
		clock: clock,
		due: func(m *machine) (int64, bool) {
			record, at := due(m)
			return at, record != nil
		},
		sweep: func(m *machine, budget int) {
			for budget > 0 && m.meter.UnderSoftLimit() {
				record, at := due(m)
				if record == nil || at > m.readClock(clock) {
					return
				}
				budget -= fire(m, record, budget)
			}
		},
	}
}

// allTimers is in order of urgency, since the last timers may be left to a later entry.
func allTimers() []timer {
	return []timer{
		timerOf(clusterClock, (*machine).leaseDue, (*machine).expireLease),
		timerOf(clusterClock, (*machine).timeoutDue, (*machine).fireDelivery),
		timerOf(clusterClock, (*machine).waiterDue, (*machine).expireWaiter),
		timerOf(calendarClock, (*machine).deliveryDue, (*machine).fireDelivery),
		timerOf(calendarClock, (*machine).verdictDue, (*machine).propagateDue),
		timerOf(clusterClock, (*machine).windowDue, (*machine).expireSlots),
		timerOf(clusterClock, (*machine).bookingDue, (*machine).lapseBooking),
		timerOf(calendarClock, (*machine).coolDownDue, (*machine).reopenFurther),
		timerOf(clusterClock, (*machine).retirementDue, (*machine).retireGone),
		timerOf(clusterClock, (*machine).uploadDue, (*machine).expireUpload),
		timerOf(calendarClock, (*machine).scratchDue, (*machine).expireScratch),
		timerOf(calendarClock, (*machine).clientDue, (*machine).forgetClient),
		timerOf(calendarClock, (*machine).cleanupDue, (*machine).continueCleanup),
		// Occurrences can be costly and never run out, so they must not come before the cleanups.
		timerOf(calendarClock, (*machine).occurrenceDue, (*machine).runOccurrence),
		timerOf(calendarClock, (*machine).retentionDue, (*machine).applyRetention),
	}
}

// sweep fires the timers that are due, and returns what that cost.
func (m *machine) sweep(commands int) (cost int) {
	softLimit := m.rules().softLimit + costPerCommand*commands
	for _, timer := range m.rules().timers {
		if cost/sweepCostFactor >= softLimit {
			break
		}
		m.meter = table.NewMeter(softLimit)
		timer.sweep(m, sweepBudget+itemsPerCommand*commands)
		m.undo.Commit()
		cost += m.meter.Used
	}
	return cost
}

func (m *machine) Due(now Time) (onClusterClock, onCalendar time.Duration) {
	defer m.viewAt(now)()
	left := [...]time.Duration{clusterClock: Never, calendarClock: Never}
	for _, timer := range m.rules().timers {
		if at, pending := timer.due(m); pending {
			left[timer.clock] = min(left[timer.clock], time.Duration(max(at-m.readClock(timer.clock), 0)))
		}
	}
	return left[clusterClock], left[calendarClock]
}
