package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// The actors that are not agents. No agent's name can begin with @.
const (
	actorOperator = "@operator"
	actorCluster  = "@cluster"
)

// authenticate identifies the caller, and checks that the operation is open to that kind of caller.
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
	case t.isTokenHeld(agent.Restored):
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
