package fsm

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// model knows what must hold over a whole history, and nothing of how the machine achieves it.
type model struct {
	*world
	keys map[name]version
	// ran holds the first result of each call, and keyed the time at which each idempotency key took effect.
	ran   map[callName]Result
	keyed map[name]int64
	// completed holds the messages whose deliveries have all succeeded, and outlasts retention.
	completed map[uint64]bool
	// waiting holds the latest calls that found nothing and have not been woken.
	waiting []parked

	// stepwise is set if cleanups can be pending when a call is made, so that any entry may change the state.
	stepwise bool
	// cancelled holds the deliveries that a Cancel has covered, and requeued whether anything may have undone an end.
	cancelled map[uint64]bool
	requeued  bool

	// starts holds what has started under each throttle and key, since the throttle was last changed.
	starts map[limitName][]start
	// throttled holds how long each ready task has been held up, counted step by step.
	throttled map[uint64]heldUp
	// neverOccurs holds the schedules whose last plan had no time.
	neverOccurs map[uint64]bool

	// past holds each key's writes, oldest first, and outputs each task's output.
	past                map[name][]*pastWrite
	outputs             map[uint64]appended
	searchesWithMatches int

	// These are as they stood after the last step.
	jobs       map[uint64]*api.Counts
	schedules  map[uint64]*store.Schedule
	revision   uint64
	cursors    map[uint64]uint64
	deliveries map[uint64]*store.Delivery
}

type version struct {
	value    string
	revision uint64
}

type callName struct {
	caller   string
	sequence uint64
}

func newModel(w *world) *model {
	return &model{
		world: w, keys: map[name]version{}, ran: map[callName]Result{}, keyed: map[name]int64{},
		cursors: map[uint64]uint64{}, deliveries: map[uint64]*store.Delivery{}, completed: map[uint64]bool{},
		cancelled: map[uint64]bool{}, jobs: map[uint64]*api.Counts{}, starts: map[limitName][]start{},
		schedules: map[uint64]*store.Schedule{}, neverOccurs: map[uint64]bool{},
		past: map[name][]*pastWrite{}, outputs: map[uint64]appended{},
	}
}

func (o *model) require(holds bool, format string, args ...any) {
	o.t.Helper()
	if !holds {
		o.t.Fatalf(format, args...)
	}
}

// checkCall judges one result, given the state before it.
func (o *model) checkCall(before *machine, a attempt, message request, result Result) {
	op := operations[a.operation]
	caller := before.begin(op, message)
	_ = caller.authenticate(credentialOf(a.caller)) // It has no swarm if this fails, and then nothing may change.

	o.noteRetention(before)
	if result.WaitOn != nil {
		o.park(a, result.WaitOn)
	} else if result.Err == nil {
		o.checkSearch(caller, a.caller, message)
	}
	if result.Err != nil || result.Replayed || result.WaitOn != nil || op.read {
		o.checkUnchanged(before, caller.swarm, result)
	} else {
		o.followWrites(caller, message, answerOf(op.name, result))
		o.followEnds(caller, message)
		o.followHistory(caller, message, answerOf(op.name, result))
		o.checkStarts(before, message, answerOf(op.name, result))
		o.checkSpawned(before)
	}
	if put, ok := message.(*api.PutRequest); ok && !result.Replayed && result.Err.GetReason() == api.ReasonConflict {
		excused := put.DiscardOnConflict || strings.Contains(result.Err.Message, "not kept")
		o.require(o.keys[name{caller.swarm, put.Key}].revision != put.GetParent(), "a write on the right parent lost")
		conflicts := result.Err.Conflicts
		o.require(excused && len(conflicts) == 0 || len(conflicts) == 1 && o.m.conflicts.Get(conflicts[0].Id).GetProposed() == put.Value,
			"the value that lost was not kept")
	}
	if !op.read && !op.renewal {
		o.checkOnce(before, caller, a, result)
	}
	for id, inbox := range o.m.inboxes.All {
		o.require(id == caller.agent.GetId() || inbox.Cursor == before.inboxes.Get(id).GetCursor(),
			"%s moved another's cursor", a.caller)
	}
}

// checkUnchanged allows only these changes: conflicts, replay records, reported losses, waiting claims, the queues that
// a lease serves, tasks that are set aside and their time, and the records that any command may drop first to make room.
func (o *model) checkUnchanged(before *machine, swarm string, result Result) {
	if o.stepwise {
		return
	}
	// A late report's usage is counted, and a Take that then waits may have found a task that can never start.
	if hasMoreUsageOrDeadWork(before, o.m) {
		return
	}
	keptConflicts := len(result.Err.GetConflicts()) > 0 && !result.Replayed
	o.require(keptConflicts || o.m.root.Revision == before.root.Revision, "the revision moved, and nothing should have")
	o.require(proto.Equal(o.m.root.Limits, before.root.Limits), "the limits changed")
	now := stateOf(o.m, keptConflicts)
	if slices.Equal(now, stateOf(before, keptConflicts)) {
		return
	}
	roomier := restored(o.t, before)
	roomier.rules().makeRoom(roomier.beginAsCluster(swarm))
	o.require(slices.Equal(now, stateOf(roomier, keptConflicts)), "the state changed, and nothing should have")
}

func stateOf(m *machine, keptConflicts bool) (records []string) {
	m = new(*m)
	empty := newMachine(nil)
	for _, lease := range m.leases.Values() {
		lease = proto.CloneOf(lease)
		lease.Queues = nil
		empty.leases.Load(lease)
	}
	for _, d := range m.deliveries.Values() {
		d = copyDelivery(d)
		d.Turn, d.ThrottledBy, d.Parked, d.Booking = 0, "", false, nil
		d.ThrottledNs, d.AsideFor = 0, nil
		empty.deliveries.Load(d)
	}
	for _, throttle := range m.throttles.Values() {
		throttle = copyThrottle(throttle)
		throttle.HoldsAll, throttle.HoldsKeyless = false, false
		empty.throttles.Load(throttle)
	}
	for _, settings := range m.queueSettings.Values() {
		settings = proto.CloneOf(settings)
		settings.HeldFor, settings.KeylessHeldFor = nil, nil
		empty.queueSettings.Load(settings)
	}
	m.deliveries, m.throttles, m.queueSettings = empty.deliveries, empty.throttles, empty.queueSettings
	m.root, m.leases, m.clients, m.calls = &store.Root{}, empty.leases, empty.clients, empty.calls
	m.losses, m.waiters = empty.losses, empty.waiters
	if keptConflicts {
		// These have no part in the archive, unlike those of an empty machine.
		m.conflicts, m.receipts = table.New(nil, nil, (*store.Conflict).GetId), table.New(nil, nil, (*store.Receipt).GetSerial)
		// A late result takes over the uploads of its attachments.
		m.eventLogs, m.uploads = nil, empty.uploads
	}
	for _, section := range m.Snapshot().sections(true, false) {
		for record := range section {
			records = append(records, string(record))
		}
	}
	return records
}

// followWrites applies a successful command to the model's keys, and checks that a Send kept its prerequisites.
func (o *model) followWrites(caller *tx, message request, reply proto.Message) {
	swap := func(key, value string, remove bool, parent *uint64, written *api.Entry) {
		at := name{caller.swarm, key}
		o.require(parent != nil && *parent == o.keys[at].revision, "a write of %s on the wrong parent won", key)
		o.noteWrite(at, value, written, remove)
		delete(o.keys, at)
		if !remove {
			o.require(written.Revision > o.revision, "revision %d was used again", written.Revision)
			o.keys[at] = version{value, written.Revision}
		}
	}
	switch req := message.(type) {
	case *api.PutRequest:
		swap(req.Key, req.Value, false, req.Parent, reply.(*api.PutResponse).Entry)
	case *api.DeleteRequest:
		swap(req.Key, "", true, req.Parent, nil)
	case *api.SendRequest:
		o.checkSent(req, reply.(*api.SendResponse))
		// A child that is spawned again is requeued if it was cancelled with its parent.
		o.requeued = o.requeued || req.ParentFence != 0 && reply.(*api.SendResponse).Existing
	case *api.ResolveConflictRequest:
		c, written := caller.conflicts.Get(req.ConflictId), reply.(*api.ResolveConflictResponse).Entry
		switch req.Resolution {
		case api.Resolution_RESOLUTION_TAKE:
			swap(c.Key, c.Proposed, c.Delete, req.Parent, written)
		case api.Resolution_RESOLUTION_MERGE:
			swap(c.Key, req.Value, false, req.Parent, written)
		}
	case *api.CommitRequest:
		for i, step := range req.Steps {
			if result := reply.(*api.CommitResponse).Results[i]; step.GetPut() != nil {
				o.followWrites(caller, step.GetPut(), result.GetPut())
			} else if step.GetDelete() != nil {
				o.followWrites(caller, step.GetDelete(), nil)
			} else if step.GetSend() != nil {
				o.followWrites(caller, step.GetSend(), result.GetSend())
			}
		}
	}
}

// followEnds notes what a successful command has cancelled, requeued or removed.
func (o *model) followEnds(caller *tx, message request) {
	switch req := message.(type) {
	case *api.RequeueRequest:
		o.requeued = true
		clear(o.cancelled)
	case *store.PlanScheduleRequest:
		for serial, s := range caller.schedules.All {
			if s.Plan != 0 && s.Plan == req.Plan {
				o.neverOccurs[serial] = req.NextMs == 0
			}
		}
	case *api.CancelRequest:
		// Parents come before their children, and a cancellation passes through those that have finished.
		covered := map[uint64]bool{}
		for id, d := range caller.deliveries.All {
			named := req.DeliveryId == id || req.MessageId == d.MessageId
			owned := d.Job == jobName(caller.actor, req.Job) && req.Sender == "" || d.Recipient == typeQueue+req.Queue
			covered[id] = d.Swarm == caller.swarm && (named || owned && !isFinished(d) || covered[d.Parent])
			if covered[id] && !isFinished(d) {
				o.cancelled[id] = true
			}
		}
	case *api.RemoveSwarmRequest:
		maps.DeleteFunc(o.keys, func(key name, _ version) bool { return key.swarm == req.Name })
		maps.DeleteFunc(o.keyed, func(key name, _ int64) bool { return key.swarm == req.Name })
		maps.DeleteFunc(o.deliveries, func(_ uint64, d *store.Delivery) bool { return d.Swarm == req.Name })
	}
}

// mayHaveEnded reports whether a delivery could have ended and been dropped since the model last looked.
func (o *model) mayHaveEnded(old *store.Delivery) bool {
	limits := o.m.limitsOf(old.Swarm)
	return o.stepwise || limits.MinRetentionNs == 0 && o.m.root.Level > 1
}

// checkOnce requires that no call takes effect after it was answered, and no key twice while its receipt must be kept.
func (o *model) checkOnce(before *machine, caller *tx, a attempt, result Result) {
	tookEffect := o.m.root.Revision != before.root.Revision && !o.stepwise
	if call := caller.meta.GetCall(); call != nil {
		id := callName{a.caller, call.Sequence}
		first, ran := o.ran[id]
		o.require(!ran || !tookEffect, "call %d took effect after it was answered", call.Sequence)
		// Once a call's outcome has gone, its key's receipt answers for it, and another call may have left that.
		byReceipt := caller.meta.GetIdempotencyKey() != "" && mayBeForgotten(caller.client(), call)
		if ran && result.Replayed && !byReceipt && first.Err != nil && first.Err.Applied == api.Applied_APPLIED_NO {
			o.require(proto.Equal(first.Err, result.Err), "call %d was refused with %v, then gave %v", call.Sequence, first.Err, result)
		}
		perAttempt := []string{
			api.ReasonOverloaded, api.ReasonUnavailableOperation, api.ReasonStaleEpoch, api.ReasonUnauthenticated, api.ReasonCallForgotten,
		}
		if !ran && result.WaitOn == nil && !slices.Contains(perAttempt, result.Err.GetReason()) {
			o.ran[id] = result
		}
	}
	maps.DeleteFunc(o.keyed, func(key name, at int64) bool {
		keep := min(before.limitsOf(key.swarm).ReceiptRetentionNs, o.m.limitsOf(key.swarm).ReceiptRetentionNs)
		return at+keep <= o.m.now()
	})
	if key := caller.meta.GetIdempotencyKey(); key != "" && tookEffect {
		id := name{caller.swarm, join(caller.actor, key)}
		_, used := o.keyed[id]
		o.require(!used, "key %s took effect twice", key)
		o.keyed[id] = o.m.now()
	}
}

// checkState compares the machine with the model, and with itself a step ago.
func (o *model) checkState() {
	maps.DeleteFunc(o.keys, func(key name, _ version) bool { return o.m.swarms.Get(key.swarm) == nil })
	maps.DeleteFunc(o.deliveries, func(_ uint64, d *store.Delivery) bool { return o.m.swarms.Get(d.Swarm) == nil })
	keys := map[name]version{}
	for tableKey, row := range o.m.entries.rows.Snapshot() {
		e := decodeEntry(tableKey, row)
		keys[name{e.Swarm, e.Key}] = version{e.Value, e.Revision}
	}
	o.require(maps.Equal(keys, o.keys), "the keys are %v, and the model's are %v", keys, o.keys)

	for id, inbox := range o.m.inboxes.All {
		o.require(o.cursors[id] <= inbox.Cursor && inbox.Cursor <= inbox.Last, "a cursor went from %d to %v", o.cursors[id], inbox)
		o.cursors[id] = inbox.Cursor
	}
	for id, old := range o.deliveries {
		if o.m.deliveries.Get(id) == nil {
			// Between two looks, it may have both ended and gone.
			o.require(isFinished(old) || o.mayHaveEnded(old), "%v was dropped unfinished", old)
			delete(o.deliveries, id)
		}
	}
	unfinished := map[uint64]uint32{}
	for id, d := range o.m.deliveries.All {
		o.checkDelivery(o.deliveries[id], d)
		o.deliveries[id] = d
		if !isFinished(d) {
			unfinished[d.MessageId]++
		}
	}
	for id, message := range o.m.messages.All {
		o.require(message.Unfinished == unfinished[id], "%v has %d unfinished deliveries", message, unfinished[id])
	}
	for _, lease := range o.m.leases.All {
		o.require(o.m.isLive(lease), "%v was not swept", lease)
		o.require(!lease.Detached || o.m.held.Count(lease.Id) > 0, "%v holds nothing", lease)
		o.require(lease.Detached || o.m.leaseOf[name{lease.Swarm, lease.Agent}] == lease, "%v is a second lease", lease)
	}
	o.checkDependants()
	o.checkWaits()
	o.checkLanes()
	o.checkThrottledTime()
	o.checkUsage()
	o.checkSchedules()
	o.checkEarlierValues()
	o.checkOutput()
	o.checkA2A()
	o.checkContents()
	o.checkClaims()
	o.checkCounters()
	o.checkJobs()
	o.checkCancelled()
	o.requeued = false
	o.require(o.m.root.Revision >= o.revision, "the revision went back")
	o.revision = o.m.root.Revision
}

func (o *model) checkDelivery(old, d *store.Delivery) {
	if d.State == stateAccepted {
		o.require(o.m.liveLease(d.LeaseId) != nil, "%v has no live lease", d)
	}
	if agent := o.m.agentByName[recipientOf(d)]; agent != nil && d.State == statePending && !isBlockedOrDelayed(d) {
		o.require(d.Sequence > o.m.inboxes.Get(agent.Id).Cursor, "the cursor passed %v", d)
	}
	if d.Fence != 0 && d.Fence != old.GetFence() {
		o.require(d.Fence > o.revision, "%v has a fence that does not rise", d)
	}
	o.checkAttempts(old, d)
	if old == nil {
		return
	}
	// This is what makes a completion happen once.
	o.require(!isFinished(old) || proto.Equal(withoutUsage(old), withoutUsage(d)) || o.requeued && !hasSucceeded(old), "finished %v became %v", old, d)
	if o.requeued && wasNeverOffered(old) {
		return
	}
	renumbered := d.Sequence == 0 || d.Sequence > old.Sequence
	o.require(d.Attempt > old.Attempt && renumbered || d.Attempt == old.Attempt && d.State >= old.State,
		"%v went back to %v", old, d)
	if d.State == stateCompleted && old.State != stateCompleted {
		o.require(old.State == stateAccepted && old.Fence == d.Fence || d.Fence > o.revision, "%v was completed by no holder", old)
	}
}
