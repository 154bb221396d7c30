package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// The actors that are not agents. No agent's name can begin with @.
const (
	actorOperator = "@operator"
	actorCluster  = "@cluster"
)

// tx is one request, or one expiry, at work in one swarm. Its changes are kept
// or rolled back together.
type tx struct {
	*machine
	op   *operation
	meta *api.Meta

	credential []byte
	// content is the hash of a command, and mayWait is whether it can still wait.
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
	// browser is set if a sign-in's code or token is calling.
	browser *store.SignIn
	// lease is the live lease that the request names, if it names one.
	lease *store.Lease
	// behind is set on a stale read, whose replica may lack the latest epoch.
	behind bool

	// startRevision is the revision before this tx.
	startRevision uint64
	// fenced is set if the request's lease or a fence is dead, and the handler runs only to find the losers.
	fenced *api.Error
	losers []loser
	// lostWrite is set once a write has lost, whether or not it is to be kept.
	lostWrite bool
	// addsData holds the tx to the quota, and keeps it out of the reserve.
	addsData bool
	// resultBytes is what the results of ended work have added to the swarm.
	resultBytes     int64
	deliveryCount   int
	spreadSteps     int
	level1MatchCost int
	replyBytes      int
	waitOn          []Topic
	// blocked is set if a Claim found something in its way.
	blocked *blockedClaim
	// passesLine is set once a commit has released a claim that is waited for.
	passesLine bool
	// visible holds the messages that a search has shown the caller may see.
	visible map[uint64]bool
	// eventsAfter is how far a ListEvents that waits has looked.
	eventsAfter **uint64
}

func (m *machine) begin(op *operation, message request) *tx {
	return &tx{machine: m, op: op, meta: message.GetMeta(), startRevision: m.root.Revision}
}

// beginOwn starts a change that the cluster makes by itself.
func (m *machine) beginOwn(swarm string) *tx {
	return m.beginFor(swarm, actorCluster)
}

// beginFor starts a change that finishes what an actor began in an earlier entry.
func (m *machine) beginFor(swarm, actor string) *tx {
	return &tx{machine: m, swarm: swarm, actor: actor, startRevision: m.root.Revision}
}

// keep makes the changes so far permanent.
func (t *tx) keep() {
	t.undo.Commit()
	t.publish()
	t.startRevision = t.root.Revision
}

// RollBack undoes the changes since the last keep. Nobody has seen their revisions.
func (t *tx) rollBack() {
	t.undo.RollBack()
	t.events = t.events[:0]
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

// authenticate finds out who is calling, and whether that kind of caller may.
func (t *tx) authenticate(credential []byte) *api.Error {
	if id := t.meta.GetClusterId(); id != "" && id != t.root.ClusterId {
		if t.root.ClusterId == "" {
			return refuse.With(api.ReasonNoCoordinator, "this node has yet to receive its cluster's state; try again")
		}
		return refuse.With(api.ReasonClusterChanged,
			"this is cluster %s, not %s; it was restored or replaced, so check its state before you connect afresh",
			t.root.ClusterId, refuse.Quote(id))
	}
	t.credential = credential
	switch {
	case t.op.level > t.root.Level:
		return needsLevel(t.op.name, t.op.level)
	case t.op.caller == anyone:
		return nil
	case t.op.caller == memberOnly:
		return t.authenticateMember(credential)
	case t.op.caller == inviteOnly:
		return t.authenticateInvite(credential)
	case t.op.caller == enrolmentOnly:
		return t.authenticateEnrolment(credential)
	case t.op.caller == codeOnly:
		return t.authenticateCode(credential)
	case t.signInByToken[string(credential)] != nil:
		return t.authenticateSignIn(credential)
	}
	return t.authenticateToken(credential)
}

func needsLevel(what string, level uint32) *api.Error {
	return refuse.With(api.ReasonUnavailableOperation,
		"%s needs feature level %d; once every node has it, run: ruche admin upgrade", what, level)
}

func (t *tx) authenticateToken(credential []byte) *api.Error {
	if len(credential) > 0 && string(credential) == string(t.root.Operator) {
		return t.authenticateOperator()
	}
	return t.authenticateAgent(credential)
}

func (t *tx) authenticateOperator() *api.Error {
	if t.op.caller == agentOnly {
		return refuse.With(api.ReasonForbidden,
			"only an agent may call %s, and an operator cannot act for one; use the agent's token", t.op.name)
	}
	t.actor, t.swarm = actorOperator, defaultSwarm
	if named := t.meta.GetSwarm(); named != "" {
		t.swarm = wire.Fold(named)
	}
	removing := t.isRemoving(t.swarm) && !t.op.clusterWide
	switch {
	case removing && (t.op.newSwarm || t.swarm == defaultSwarm):
		return stillRemoving(t.swarm)
	case removing, t.swarms.Get(t.swarm) == nil && !t.op.newSwarm:
		return refuse.With(api.ReasonNotFound, "there is no swarm %s; create it first", refuse.Quote(t.swarm))
	}
	return nil
}

func (t *tx) authenticateAgent(credential []byte) *api.Error {
	agent := t.agentOf(credential)
	switch named := t.meta.GetSwarm(); {
	case len(credential) == 0:
		return refuse.With(api.ReasonUnauthenticated, "the request has no token; send Authorization: Bearer TOKEN")
	case t.enrolmentByToken[string(credential)] != nil:
		return refuse.With(api.ReasonForbidden, "an enrolment token only creates agents; call Enrol, then use the agent's own token")
	case agent == nil || t.isRemoving(agent.Swarm):
		return refuse.With(api.ReasonUnauthenticated, "this cluster does not know the token; ask an operator for one")
	case agent.Revoked:
		return refuse.With(api.ReasonUnauthenticated, "agent %s has been revoked; ask an operator for a new one", agent.Name)
	case t.isHeld(agent.Restored):
		return tokenHeld()
	case t.op.caller == operatorOnly:
		return refuse.With(api.ReasonForbidden, "only an operator may call %s; use the operator's token", t.op.name)
	case named != "" && wire.Fold(named) != agent.Swarm:
		return refuse.With(api.ReasonForbidden, "agent %s belongs to swarm %s and sees no other; leave the swarm out",
			agent.Name, agent.Swarm)
	}
	t.agent, t.actor, t.swarm = agent, agent.Name, agent.Swarm
	return nil
}

func (t *tx) checkEpoch() *api.Error {
	switch epoch := t.meta.GetEpoch(); {
	case epoch != 0 && epoch < t.root.Epoch:
		return refuse.With(api.ReasonStaleEpoch, "epoch %d has ended, and %s coordinates epoch %d; resend under that epoch",
			epoch, t.root.Coordinator, t.root.Epoch)
	case epoch > t.root.Epoch && !t.behind:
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
	if id := t.meta.GetLeaseId(); id != 0 && !t.unseen(id) {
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
		if !t.holdsFence(fence) && !t.unseen(fence) {
			return staleFence(fence)
		}
	}
	return nil
}

// unseen reports whether a lease or fence is newer than a stale read's replica.
// To say that it had ended would make its holder stop for nothing.
func (t *tx) unseen(id uint64) bool {
	return t.behind && id > t.root.Revision
}
