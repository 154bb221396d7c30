package fsm

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// An ephemeral agent is retired once it has had no lease for retireAfter, or has opened none in firstLeaseWithin.
	retireAfter      = time.Minute
	firstLeaseWithin = 10 * time.Minute
)

func (t *tx) revokeAgent(req *api.RevokeAgentRequest) (*api.RevokeAgentResponse, *api.Error) {
	agent, err := t.findAgent(req.Name)
	if err != nil {
		return nil, err
	}
	// An agent that has been removed has no id.
	if !agent.Revoked || req.Remove && agent.Id != 0 {
		agent = t.revoke(agent, "the agent was revoked", req.Remove)
	}
	return &api.RevokeAgentResponse{Agent: t.showAgent(agent)}, nil
}

func (t *tx) revoke(agent *store.Agent, cause string, remove bool) *store.Agent {
	if !agent.Revoked {
		agent = proto.CloneOf(agent)
		agent.Revoked, agent.Groups, agent.Grants = true, nil, nil
		t.saveAgent(agent, api.EventType_EVENT_TYPE_AGENT_REVOKED)
		removeAll(t.signIns, t.signInsOf.IDs(agent.Id))
	}
	kind := cleanupRevokeAgent
	if remove {
		kind = cleanupRemoveAgent
	}
	t.startCleanup(&store.Cleanup{Kind: kind, Target: agent.Name, Cause: cause})
	return agent
}

// revokeNext ends one lease, delivery or request of a revoked agent. Only the agent could have ended these, so they
// would otherwise stay for ever.
func (t *tx) revokeNext(c *store.Cleanup) (done bool) {
	agent := name{t.swarm, c.Target}
	if t.leasesOf.Count(agent) > 0 {
		t.endLease(t.leases.Get(t.leasesOf.First(agent).ID), ending{cause: c.Cause})
		return false
	}
	if t.unfinished.Count(agent) > 0 {
		t.endDelivery(t.deliveries.Get(t.unfinished.First(agent).ID), stateCancelled, c.Cause)
		return false
	}
	t.propagateNow()
	t.forgetLosses(t.lossesFor(agent))
	if t.pendingRequests.Count(agent) > 0 {
		t.decide(t.requests.Get(t.pendingRequests.First(agent).ID), requestDenied, c.Cause)
		return false
	}
	if record := t.agentByName[agent]; record != nil && c.Kind == cleanupRemoveAgent {
		t.removeAgent(record)
		t.reserved.Put(&store.ReservedName{Swarm: t.swarm, Name: record.Name})
	}
	return true
}

func (t *tx) removeAgent(agent *store.Agent) {
	t.forgetLosses(t.lossesFor(name{t.swarm, agent.Name}))
	removeAll(t.signIns, t.signInsOf.IDs(agent.Id))
	t.inboxes.Remove(t.inboxes.Get(agent.Id))
	t.agents.Remove(agent)
	t.wake(Topic{kind: topicAuthority, id: agent.Id})
}

func isRetiring(agent *store.Agent) bool {
	return agent.RetiresNs != 0 && !agent.Revoked
}

// updateRetirement starts or stops an ephemeral agent's retirement timer, after one of its leases has opened or ended.
func (t *tx) updateRetirement(who name) {
	agent := t.agentByName[who]
	gone := t.leasesOf.Count(who) == 0
	if !agent.GetEphemeral() || agent.Revoked || gone == isRetiring(agent) {
		return
	}
	agent = proto.CloneOf(agent)
	agent.ReplaceableNs, agent.RetiresNs = 0, 0
	if gone {
		agent.ReplaceableNs, agent.RetiresNs = t.root.ClockNs, t.root.ClockNs+int64(retireAfter)
	}
	t.agents.Put(agent)
}

// retirementDue uses the cluster clock, so that an outage retires nobody.
func (m *machine) retirementDue() (*store.Agent, int64) {
	agent := m.agentByID[m.retiring.First(noOwner{}).ID]
	return agent, agent.GetRetiresNs()
}

func (m *machine) retireGone(agent *store.Agent, _ int) int {
	t := m.beginAsCluster(agent.Swarm)
	defer t.commitChanges()
	t.retire(agent)
	return 1
}

func (t *tx) retireSelf(*api.RetireRequest) (*api.RetireResponse, *api.Error) {
	if t.agent.Enrolment == 0 {
		return nil, refuse.With(api.ReasonForbidden, "%s did not enrol, so only an operator can remove it", t.actor)
	}
	t.retire(t.agent)
	return &api.RetireResponse{}, nil
}

// retire removes an enrolled agent, which lets its enrolment create another.
func (t *tx) retire(agent *store.Agent) {
	t.revoke(agent, "the agent had gone, and was retired", true)
	if e := t.enrolments.Get(agent.Enrolment); e != nil {
		e = proto.CloneOf(e)
		e.Retired++
		t.enrolments.Put(e)
	}
}
