package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// isRemoving reports whether a swarm has been removed, and a cleanup is still removing its records.
func (m *machine) isRemoving(swarm string) bool {
	return m.cleanupOf[cleanupName{cleanupRemoveSwarm, name{swarm: swarm}}] != nil
}

func stillRemoving(swarm string) *api.Error {
	return cleanupPending("swarm %s is still being removed", swarm)
}

func (t *tx) findSwarm(text string) (*store.Swarm, *api.Error) {
	swarm := t.swarms.Get(wire.Fold(text))
	if swarm == nil || t.isRemoving(swarm.Name) {
		return nil, refuse.With(api.ReasonNotFound, "there is no swarm %s; list them", refuse.Quote(text))
	}
	return swarm, nil
}

func (t *tx) removeSwarm(req *api.RemoveSwarmRequest) (*api.RemoveSwarmResponse, *api.Error) {
	swarm, err := t.findSwarm(req.Name)
	if err != nil {
		return nil, err
	}
	if wire.Fold(req.Confirm) != swarm.Name && (req.Confirm != "" || !isScratch(swarm.Name)) {
		return nil, refuse.Invalid("removing swarm %s destroys its agents, messages and keys for good; to go ahead, confirm with its name",
			swarm.Name)
	}
	t.beginAsCluster(swarm.Name).beginRemoval()
	return &api.RemoveSwarmResponse{}, nil
}

// beginRemoval emits no event, so it can run inside another swarm's command.
func (t *tx) beginRemoval() {
	t.wake(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
	t.startCleanup(&store.Cleanup{Kind: cleanupRemoveSwarm})
}

func (t *tx) removeNextOfSwarm(c *store.Cleanup) (done bool) {
	if t.removeNextRecord() || removeFirstWithin(t.reserved, join(t.swarm, "")) || t.removeNextReceipt(c) {
		return false
	}
	t.removeEmptySwarm()
	if t.swarm == defaultSwarm {
		t.renewDefaultSwarm()
	}
	return true
}

// renewDefaultSwarm creates the default swarm again, with its events compacted past every revision so far. The removal
// emitted no events, so a watcher would otherwise never notice it.
func (t *tx) renewDefaultSwarm() {
	t.swarms.Put(&store.Swarm{Name: defaultSwarm})
	t.root.Revision++
	t.eventLogs[defaultSwarm] = &eventlog.Log{Compacted: t.root.Revision}
	t.undo.OnRollBack(func() { delete(t.eventLogs, defaultSwarm) })
}

// removeNextRecord removes one of the swarm's records, and reports whether there was one. Each kind goes before those
// that it refers to.
func (t *tx) removeNextRecord() bool {
	prefix := join(t.swarm, "")
	return removeFirst(t.cleanups, t.cleanupsIn, t.swarm) ||
		removeFirst(t.schedules, t.schedulesIn, t.swarm) ||
		removeNextNamed(t.queueSettings.Ascend, name{swarm: t.swarm}, t.queueSettings.Remove) ||
		removeFirst(t.throttles, t.throttlesIn, t.swarm) ||
		removeFirst(t.windows, t.windowsIn, t.swarm) ||
		removeFirstWithin(t.memos, prefix) ||
		removeFirstWithin(t.output, prefix) ||
		removeFirstWithin(t.eventChunks, prefix) ||
		removeFirst(t.uploads, t.uploadsIn, t.swarm) ||
		removeFirstWithin(t.blobs, prefix) ||
		removeFirstWithin(t.uploaded, prefix) ||
		removeFirst(t.writes, t.writesIn, t.swarm) ||
		removeFirst(t.waiters, t.waitersIn, t.swarm) ||
		removeFirst(t.claims, t.claimsIn, t.swarm) ||
		t.removeNextMessage() ||
		removeFirst(t.verdicts, t.verdictsIn, t.swarm) ||
		removeFirst(t.leases, t.leasesIn, t.swarm) ||
		removeFirst(t.requests, t.requestsIn, t.swarm) ||
		removeFirst(t.conflicts, t.conflictsIn, t.swarm) ||
		removeFirst(t.enrolments, t.enrolmentsIn, t.swarm) ||
		removeNextNamed(t.agents.Ascend, name{swarm: t.swarm}, t.removeAgent) ||
		removeNextNamed(t.entries.Ascend, name{swarm: t.swarm}, t.entries.Remove)
}

// removeNextMessage removes one message, job, or other record that retention tracks.
func (t *tx) removeNextMessage() bool {
	if id := cmp.Or(t.unfinishedIn.First(t.swarm).ID, t.finishedIn.First(t.swarm).ID); id != 0 {
		// Each of a message's deliveries can have thousands of waits, so they get a step each.
		if waiters := t.waitersAmong(t.messages.Get(id)); len(waiters) > 0 {
			t.removeWaits(waiters[0])
		} else {
			t.dropFinished(id)
		}
		return true
	}
	local, hasJob := strings.CutPrefix(t.jobs.nameAtOrAfter(join(t.swarm, ""), join(t.swarm, "")), join(t.swarm, ""))
	if !hasJob {
		return false
	}
	job := name{t.swarm, local}
	if record := t.job(job); record != nil {
		t.jobRecords.Remove(record)
	} else {
		t.dropNextOfJob(&store.Cleanup{Target: local})
	}
	return true
}

// removeNextReceipt keeps the receipts of cluster-wide commands, so that those still replay.
func (t *tx) removeNextReceipt(c *store.Cleanup) bool {
	receipt := t.receipts.Get(t.receiptsIn.AtOrAfter(t.swarm, c.NextId).ID)
	if receipt == nil {
		return false
	}
	c.NextId = receipt.Serial + 1
	if !isAboutCluster(receipt) {
		t.receipts.Remove(receipt)
	}
	return true
}

func isAboutCluster(receipt *store.Receipt) bool {
	// SetLimits is about the swarm that it names. One that names none has its receipt in the default swarm.
	if receipt.Outcome.Operation == "SetLimits" {
		return receipt.Swarm == defaultSwarm
	}
	byAgent := receipt.Caller != actorOperator && receipt.Caller != actorCluster
	return operations[receipt.Outcome.Operation].clusterWide && !byAgent
}

func (t *tx) removeEmptySwarm() {
	t.swarms.Remove(t.swarms.Get(t.swarm))
	if events := t.eventLogs[t.swarm]; events != nil {
		delete(t.eventLogs, t.swarm)
		t.undo.OnRollBack(func() { t.eventLogs[t.swarm] = events })
	}
	t.wake(Topic{kind: topicEvents, name: name{swarm: t.swarm}})
}

func removeFirst[R any](from *table.Table[uint64, R], x *table.Index[string], swarm string) bool {
	if !x.Has(swarm) {
		return false
	}
	from.Remove(from.Get(x.First(swarm).ID))
	return true
}

// removeNextNamed is RemoveFirst for a table whose keys are a swarm and a name. It looks from one name on.
func removeNextNamed[R interface{ GetSwarm() string }](ascend func(string, func(R) bool), from name, remove func(R)) bool {
	var (
		first R
		found bool
	)
	ascend(join(from.swarm, from.local), func(record R) bool {
		first, found = record, record.GetSwarm() == from.swarm
		return false
	})
	if found {
		remove(first)
	}
	return found
}

func removeAll[R any](from *table.Table[uint64, R], ids []uint64) {
	for _, id := range ids {
		from.Remove(from.Get(id))
	}
}
