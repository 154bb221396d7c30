package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// tx is a transaction: one request, or one firing of a timer, in one swarm. Its changes are committed or rolled back together.
type tx struct {
	*machine
	op   *operation
	meta *api.Meta

	credential []byte
	// content is the hash of a command's request, and mayWait is whether it can still wait.
	content []byte
	mayWait bool
	swarm   string
	actor   string
	// agent is nil unless an agent is calling.
	agent *store.Agent
	// invite is set if a joining node is calling.
	invite *store.Invite
	// enrolment is set if an enrolment token is calling.
	enrolment *store.Enrolment
	// viaSignIn is set if the credential is a sign-in's code or token.
	viaSignIn *store.SignIn
	// lease is the live lease that the request names, if it names one.
	lease *store.Lease
	// staleRead is set on a stale read, whose replica may not have the latest epoch or revision.
	staleRead bool

	// startRevision is the revision before this tx.
	startRevision uint64
	// fenced is set if the request's lease or one of its fences has ended. The handler then runs only to collect conflicts.
	fenced           *api.Error
	pendingConflicts []pendingConflict
	lateUsage        []lateUsage
	// finished is the task that a Commit has finished last, and finishedAgain is set if that Finish was a repeat.
	finished      *store.Delivery
	finishedAgain bool
	// woken holds the throttles whose takers have been woken.
	woken map[string]bool
	// roomChanged holds the throttles that the uncommitted changes may have filled up or given room.
	roomChanged []string
	// inputsAndMemos counts the inputs and memos that the reply has been charged for.
	inputsAndMemos int
	// writeConflicted is set once a write has conflicted, whether or not it is to be kept for review.
	writeConflicted bool
	// addsData subjects the transaction to the plain quota. Otherwise it may also use the reserve for finishing work.
	addsData bool
	// resultBytes is how much the results of ended work, and the rate windows of started work, have added to the swarm's usage.
	resultBytes     int64
	deliveryCount   int
	propagateSteps  int
	level1MatchCost int
	replyBytes      int
	waitOn          []Topic
	// blocked is set if a Claim overlaps another claim, or one that is waiting.
	blocked *blockedClaim
	// skipsWaiters is set once a Commit has released a claim that another agent is waiting for.
	skipsWaiters bool
	// visible caches the messages that the caller has been found to have access to.
	visible map[uint64]bool
	// eventsAfter is the revision up to which a waiting ListEvents has scanned.
	eventsAfter **uint64
}

func (m *machine) begin(op *operation, message request) *tx {
	return &tx{machine: m, op: op, meta: message.GetMeta(), startRevision: m.root.Revision}
}

// beginAsCluster starts a transaction whose actor is the cluster itself.
func (m *machine) beginAsCluster(swarm string) *tx {
	return m.beginAs(swarm, actorCluster)
}

// beginAs starts a transaction that continues what an actor began in an earlier entry.
func (m *machine) beginAs(swarm, actor string) *tx {
	return &tx{machine: m, swarm: swarm, actor: actor, startRevision: m.root.Revision}
}

// commitChanges makes the changes so far permanent, and publishes their events.
func (t *tx) commitChanges() {
	t.timeThrottles()
	t.publish()
	t.undo.Commit()
	t.startRevision = t.root.Revision
}

// rollBack undoes the changes since the last commit. Their revisions can be reused, since nobody has seen them.
func (t *tx) rollBack() {
	t.undo.RollBack()
	t.events, t.roomChanged = t.events[:0], t.roomChanged[:0]
	t.root.Revision = t.startRevision
}

// setRoot changes a field of the root, so that it can be undone.
func setRoot[V any](t *tx, field *V, value V) {
	old := *field
	*field = value
	t.undo.OnRollBack(func() { *field = old })
}

func (t *tx) changed() bool {
	return t.undo.Len() > 0
}

func (t *tx) self() name {
	return name{t.swarm, t.actor}
}

func (t *tx) checkEpoch() *api.Error {
	switch epoch := t.meta.GetEpoch(); {
	case epoch != 0 && epoch < t.root.Epoch:
		return refuse.With(api.ReasonStaleEpoch, "epoch %d has ended, and %s coordinates epoch %d; resend under that epoch",
			epoch, t.root.Coordinator, t.root.Epoch)
	case epoch > t.root.Epoch && !t.staleRead:
		return refuse.Invalid("epoch %d has not begun, and the present one is %d; send an epoch from a reply's header",
			epoch, t.root.Epoch)
	}
	return nil
}

// checkGuards checks the lease and the fences that the request names.
func (t *tx) checkGuards() *api.Error {
	if t.op.caller == anyone {
		return nil
	}
	if id := t.meta.GetLeaseId(); id != 0 && !t.isAheadOfReplica(id) {
		lease := t.liveLease(id)
		if lease == nil || lease.Swarm != t.swarm {
			return leaseExpired(id)
		}
		if lease.Agent != t.actor {
			return refuse.With(api.ReasonForbidden, "lease %d belongs to %s; open your own", id, lease.Agent)
		}
		t.lease = lease
	} else if t.op.needsLease {
		return refuse.Invalid("%s needs meta.leaseId", t.op.name)
	}
	for _, fence := range t.meta.GetFences() {
		if !t.holdsFence(fence) && !t.isAheadOfReplica(fence) {
			return staleFence(fence)
		}
	}
	return nil
}

// isAheadOfReplica reports whether a lease or fence is newer than a stale read's replica. The read must not report it as ended,
// or its holder would stop for nothing.
func (t *tx) isAheadOfReplica(id uint64) bool {
	return t.staleRead && id > t.root.Revision
}
