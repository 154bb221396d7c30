package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// A rate holds in any window, so a throttle remembers its recent starts. To keep that small, starts that are close in
// time share a slot, and all count for as long as the last of them does. That errs on the safe side, and costs at most
// one part in windowSlots of the rate. Windows use the cluster clock, which never runs faster than real time.
//
// A start counts for the period that its throttle has now, so a change of period takes effect at once.

const windowSlots = 64

func nameOfWindow(window *store.RateWindow) limitName {
	return limitName{window.Swarm, window.Throttle, window.Key}
}

// firstLiveSlot returns the index of the oldest slot that still counts, or else the number of slots. The window may be nil.
func (m *machine) firstLiveSlot(window *store.RateWindow, perNs int64) int {
	live, _ := slices.BinarySearch(window.GetStartedNs(), m.root.ClockNs-perNs+1)
	return live
}

// unitsUsed returns the units of a limit's starts that still count.
func (m *machine) unitsUsed(throttle *store.Throttle, limit limitName) (units uint64) {
	window := m.windowOf[limit]
	m.meter.Charge(len(window.GetUnits()) / table.BytesPerUnit)
	for _, slot := range window.GetUnits()[m.firstLiveSlot(window, throttle.PerNs):] {
		units += slot
	}
	return units
}

// slotsFrom returns a copy of a window from one slot on, which is timed by this period.
func slotsFrom(window *store.RateWindow, first int, perNs int64) *store.RateWindow {
	return &store.RateWindow{
		Serial: window.Serial, Swarm: window.Swarm, Throttle: window.Throttle, Key: window.Key, PerNs: perNs, SlotBeganNs: window.SlotBeganNs,
		Units: slices.Clone(window.Units[first:]), StartedNs: slices.Clone(window.StartedNs[first:]),
	}
}

func (t *tx) addToWindow(throttle *store.Throttle, limit limitName, units uint64) {
	window := t.windowOf[limit]
	if window == nil {
		window = &store.RateWindow{Serial: t.nextSerial(), Swarm: t.swarm, Throttle: throttle.Name, Key: limit.key, PerNs: throttle.PerNs}
	} else {
		window = slotsFrom(window, 0, throttle.PerNs)
	}
	now, last := t.root.ClockNs, len(window.Units)-1
	// The slots must stay few, even if the period keeps changing.
	if last >= 0 && (now-window.SlotBeganNs <= throttle.PerNs/windowSlots || last >= 2*windowSlots) {
		window.Units[last] += units
		window.StartedNs[last] = now
	} else {
		window.Units, window.StartedNs, window.SlotBeganNs = append(window.Units, units), append(window.StartedNs, now), now
	}
	// A window can outlive its tasks, so it counts against the quota. But work must be taken even at the quota.
	used := t.usage[t.swarm].state
	t.windows.Put(window)
	t.resultBytes += t.usage[t.swarm].state - used
}

func (m *machine) windowDue() (*store.RateWindow, int64) {
	first := m.windowEnds.First(noOwner{})
	return m.windows.Get(first.ID), int64(first.Rank)
}

func (m *machine) expireSlots(window *store.RateWindow, _ int) int {
	t := m.beginAsCluster(window.Swarm)
	defer t.commitChanges()
	t.trimWindow(window)
	return 1
}

// trimWindow drops the slots of a window that no longer count, and lets in what waited for them.
func (t *tx) trimWindow(window *store.RateWindow) {
	throttle := t.throttleByName[name{t.swarm, window.Throttle}]
	if live := t.firstLiveSlot(window, throttle.GetPerNs()); live == len(window.Units) {
		t.windows.Remove(window)
	} else {
		t.windows.Put(slotsFrom(window, live, throttle.PerNs))
	}
	if throttle != nil {
		t.openThrottle(throttle, window.Key)
	}
}

// trimWindows must be called when a throttle's period has been shortened, or it has lost its rate or been removed.
func (t *tx) trimWindows(throttle string) {
	t.startCleanup(&store.Cleanup{Kind: cleanupTrimWindows, Target: throttle})
}

func (t *tx) trimNextWindow(c *store.Cleanup) (done bool) {
	window := t.windows.Get(t.windowsIn.AtOrAfter(t.swarm, c.NextId).ID)
	if window == nil {
		return true
	}
	c.NextId = window.Serial + 1
	if window.Throttle == c.Target {
		t.trimWindow(window)
	}
	return false
}
