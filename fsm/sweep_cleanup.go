package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Some operations, such as revoking an agent, must succeed however many records they touch. Each takes effect at once,
// and then cleans up in small steps: up to the soft limit in its own request, and the rest in later entries. The state
// is consistent between any two steps. While a cleanup is pending, its record is what marks its target as cancelled or
// removed.

const (
	cleanupRevokeAgent = store.CleanupKind_CLEANUP_KIND_REVOKE_AGENT
	cleanupRemoveAgent = store.CleanupKind_CLEANUP_KIND_REMOVE_AGENT
	cleanupCancel      = store.CleanupKind_CLEANUP_KIND_CANCEL
	cleanupDropJob     = store.CleanupKind_CLEANUP_KIND_DROP_JOB
	cleanupRemoveSwarm = store.CleanupKind_CLEANUP_KIND_REMOVE_SWARM
	cleanupForgetCalls = store.CleanupKind_CLEANUP_KIND_FORGET_CALLS
	cleanupRecordJobs  = store.CleanupKind_CLEANUP_KIND_RECORD_JOBS

	cleanupCancelChildren = store.CleanupKind_CLEANUP_KIND_CANCEL_CHILDREN
	cleanupDropMemos      = store.CleanupKind_CLEANUP_KIND_DROP_MEMOS
	cleanupUnpark         = store.CleanupKind_CLEANUP_KIND_UNPARK
	cleanupUnthrottle     = store.CleanupKind_CLEANUP_KIND_UNTHROTTLE
	cleanupParkBooked     = store.CleanupKind_CLEANUP_KIND_PARK_BOOKED
	cleanupTrimWindows    = store.CleanupKind_CLEANUP_KIND_TRIM_WINDOWS
	cleanupDropOutput     = store.CleanupKind_CLEANUP_KIND_DROP_OUTPUT
	cleanupDropUpload     = store.CleanupKind_CLEANUP_KIND_DROP_UPLOAD

	cleanupFindLevel1Latest = store.CleanupKind_CLEANUP_KIND_FIND_LEVEL1_LATEST

	// stepsPerTurn is how many steps a cleanup takes before the next has its turn.
	stepsPerTurn = 128
)

type cleanupName struct {
	kind store.CleanupKind
	name
}

func nameOfCleanup(c *store.Cleanup) cleanupName {
	return cleanupName{c.Kind, name{c.Swarm, c.Target}}
}

func (m *machine) indexCleanups() {
	m.cleanupOf = table.UniqueIndex(m.cleanups, nameOfCleanup)
	m.cleanupsIn = table.IndexBy(m.cleanups, func(c *store.Cleanup) table.Position[string] { return byID(c.Swarm, c.Turn) })
}

// stepOfCleanup returns the function that takes one step of a cleanup, or nil for an unknown kind.
func stepOfCleanup(kind store.CleanupKind) func(*tx, *store.Cleanup) (done bool) {
	switch kind {
	case cleanupRevokeAgent, cleanupRemoveAgent:
		return (*tx).revokeNext
	case cleanupCancel:
		return (*tx).cancelNext
	case cleanupDropJob:
		return (*tx).dropNextOfJob
	case cleanupRemoveSwarm:
		return (*tx).removeNextOfSwarm
	case cleanupForgetCalls:
		return (*tx).forgetCalls
	case cleanupRecordJobs:
		return (*tx).recordNextJob
	case cleanupCancelChildren:
		return (*tx).cancelNextChild
	case cleanupDropMemos:
		return (*tx).dropNextMemo
	case cleanupUnpark:
		return (*tx).unparkNext
	case cleanupUnthrottle:
		return (*tx).unthrottleNext
	case cleanupParkBooked:
		return (*tx).parkNextBooked
	case cleanupTrimWindows:
		return (*tx).trimNextWindow
	case cleanupDropOutput:
		return (*tx).dropNextOutput
	case cleanupDropUpload:
		return (*tx).dropNextChunk
	case cleanupFindLevel1Latest:
		return (*tx).noteNextLevel1Message
	}
	return nil
}

// startCleanup starts a cleanup in the transaction's swarm, and takes its first steps.
func (t *tx) startCleanup(c *store.Cleanup) {
	t.meter.Exempt(func() {
		t.supersedeCleanup(c)
		t.runCleanup(c, table.NoLimit)
	})
}

// supersedeCleanup makes a cleanup the transaction's, and removes any that has the same kind and target.
func (t *tx) supersedeCleanup(c *store.Cleanup) {
	c.Swarm, c.Actor = t.swarm, t.actor
	if earlier := t.cleanupOf[nameOfCleanup(c)]; earlier != nil {
		t.cleanups.Remove(earlier)
	}
}

func (t *tx) runCleanup(c *store.Cleanup, steps int) {
	for step := stepOfCleanup(c.Kind); steps > 0 && t.meter.UnderSoftLimit(); steps-- {
		if step(t, c) {
			return
		}
	}
	t.postpone(c)
}

// postpone stores a cleanup at the back of the queue.
func (t *tx) postpone(c *store.Cleanup) {
	c.Turn = t.nextSerial()
	t.cleanups.Put(c)
}

// cleanupDue returns the cleanup whose turn it is. It is due at once.
func (m *machine) cleanupDue() (*store.Cleanup, int64) {
	return m.cleanups.First(), 0
}

func (m *machine) continueCleanup(c *store.Cleanup, _ int) int {
	t := m.beginAs(c.Swarm, c.Actor)
	defer t.commitChanges()
	m.cleanups.Remove(c)
	t.runCleanup(proto.CloneOf(c), stepsPerTurn)
	return 1
}

// cleanupPending refuses a request that has to wait for a cleanup. Clients retry such a request automatically.
func cleanupPending(format string, args ...any) *api.Error {
	return refuse.With(api.ReasonOverloaded, format+"; try again in a few seconds", args...)
}
