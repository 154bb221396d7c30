package fsm

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// maxGrants bounds an agent's grants and its groups, which every call may have to look through.
const maxGrants = 256

func agentDefaults(req *api.AddAgentRequest) {
	req.Grants = grantDefaults(req.Grants, req.NoDefaultGrants)
}

func grantDefaults(grants []*api.Grant, none bool) []*api.Grant {
	if len(grants) > 0 || none {
		return grants
	}
	for _, action := range []api.Action{actionSend, actionRead, actionWrite, actionTake, actionClaim} {
		grants = append(grants, &api.Grant{Action: action, Pattern: everything})
	}
	return grants
}

func (t *tx) addAgent(req *api.AddAgentRequest) (*api.AddAgentResponse, *api.Error) {
	agent := &store.Agent{}
	if err := t.addGrants(agent, req.Groups, req.Grants); err != nil {
		return nil, err
	}
	if err := t.createAgent(agent, req.Name, req.TokenHash); err != nil {
		return nil, err
	}
	return &api.AddAgentResponse{Agent: t.showAgent(agent)}, nil
}

// createAgent names and stores a new agent that already has its groups and grants.
func (t *tx) createAgent(agent *store.Agent, text, tokenHash string) (err *api.Error) {
	agent.Name, err = t.checkName("agent", text)
	if err != nil {
		return err
	}
	if t.agentNamed(agent.Name) != nil {
		return refuse.With(api.ReasonAlreadyExists,
			"swarm %s has or had an agent %s, and names ignore case and are never reused; choose another", t.swarm, agent.Name)
	}
	agent.TokenHash, err = t.checkNewToken(tokenHash)
	if err != nil {
		return err
	}
	t.addsData = true
	agent.Swarm, agent.CreatedMs = t.swarm, t.root.WallMs
	agent.Id = t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_AGENT_ADDED, Agent: agent.Name})
	t.agents.Put(agent)
	t.inboxes.Put(&store.Inbox{Id: agent.Id})
	return nil
}

// addGrants adds groups and grants to a copy of an agent.
func (t *tx) addGrants(agent *store.Agent, groups []string, grants []*api.Grant) *api.Error {
	tooMany := refuse.With(api.ReasonTooLarge, "an agent has at most %d groups and %d grants; use wider patterns",
		maxGrants, maxGrants)
	added := len(groups) + len(grants)
	t.meter.Charge(table.StepCost * added * min(added+len(agent.Groups)+len(agent.Grants), maxGrants))
	for _, text := range groups {
		group, err := t.checkName("group", strings.TrimPrefix(text, typeGroup))
		if err != nil {
			return err
		}
		if !slices.Contains(agent.Groups, group) {
			agent.Groups = append(agent.Groups, group)
		}
		if len(agent.Groups) > maxGrants {
			return tooMany
		}
	}
	for _, asked := range grants {
		grant, err := t.checkGrant(asked.GetAction(), asked.GetPattern())
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(agent.Grants, sameGrant(grant)) {
			agent.Grants = append(agent.Grants, grant)
		}
		if len(agent.Grants) > maxGrants {
			return tooMany
		}
	}
	return nil
}

// removeGrants removes groups and grants from a copy of an agent. It refuses to remove a grant that the agent lacks, since
// the operator would wrongly believe that the agent had lost that right.
func (t *tx) removeGrants(agent *store.Agent, groups []string, grants []*api.Grant) *api.Error {
	for _, text := range groups {
		i := slices.Index(agent.Groups, wire.Fold(strings.TrimPrefix(text, typeGroup)))
		if i < 0 {
			return refuse.With(api.ReasonNotFound, "%s is not in group %s; list its groups", agent.Name, refuse.Quote(text))
		}
		agent.Groups = slices.Delete(agent.Groups, i, i+1)
	}
	for _, asked := range grants {
		// A grant that is given exactly as stored can be removed even if it is longer than the present limit.
		grant := &store.Grant{Action: asked.GetAction(), Pattern: asked.GetPattern()}
		if !slices.ContainsFunc(agent.Grants, sameGrant(grant)) {
			var err *api.Error
			grant, err = t.checkGrant(grant.Action, grant.Pattern)
			if err != nil {
				return err
			}
		}
		i := slices.IndexFunc(agent.Grants, sameGrant(grant))
		if i < 0 {
			return refuse.With(api.ReasonNotFound, "%s has no %s grant on exactly %s; remove the wider one and add what it needs",
				agent.Name, actionName(grant.Action), refuse.Quote(grant.Pattern))
		}
		agent.Grants = slices.Delete(agent.Grants, i, i+1)
	}
	return nil
}

// agentNamed returns nil only for a name that has never been used. For a removed agent, it returns a revoked record with no id.
func (t *tx) agentNamed(local string) *store.Agent {
	t.meter.Charge(table.StepCost)
	if agent := t.agentByName[name{t.swarm, local}]; agent != nil {
		return agent
	}
	if t.reserved.Get(join(t.swarm, local)) != nil {
		return &store.Agent{Swarm: t.swarm, Name: local, Revoked: true}
	}
	return nil
}

func (t *tx) findAgent(text string) (*store.Agent, *api.Error) {
	if agent := t.agentNamed(wire.Fold(text)); agent != nil {
		return agent, nil
	}
	err := refuse.With(api.ReasonNotFound, "swarm %s has no agent %s", t.swarm, refuse.Quote(text))
	return nil, suggest(err, t.nearNames(wire.Fold(text), t.agentNames), "list the agents")
}

func (t *tx) findLiveAgent(text string) (*store.Agent, *api.Error) {
	agent, err := t.findAgent(text)
	if agent.GetRevoked() {
		return nil, refuse.Invalid("agent %s has been revoked; add a new one", agent.Name)
	}
	return agent, err
}

func (t *tx) updateAgent(req *api.UpdateAgentRequest) (*api.UpdateAgentResponse, *api.Error) {
	agent, err := t.findLiveAgent(req.Name)
	if err != nil {
		return nil, err
	}
	next := proto.CloneOf(agent)
	if err := t.removeGrants(next, req.RemoveGroups, req.RemoveGrants); err != nil {
		return nil, err
	}
	if err := t.addGrants(next, req.AddGroups, req.AddGrants); err != nil {
		return nil, err
	}
	if !proto.Equal(agent, next) {
		t.saveAgent(next, api.EventType_EVENT_TYPE_AGENT_UPDATED)
	}
	return &api.UpdateAgentResponse{Agent: t.showAgent(next)}, nil
}

func (t *tx) saveAgent(agent *store.Agent, change api.EventType) {
	t.emit(&api.Event{Type: change, Agent: agent.Name})
	t.agents.Put(agent)
	t.wake(Topic{kind: topicAuthority, id: agent.Id})
}

func (t *tx) getCaller(*api.GetCallerRequest) (*api.GetCallerResponse, *api.Error) {
	if t.agent == nil {
		return &api.GetCallerResponse{Operator: true, Limits: showLimits(t.limits())}, nil
	}
	return &api.GetCallerResponse{Agent: t.showAgent(t.agent), Cursor: t.ownInbox().Cursor, Limits: showLimits(t.limits())}, nil
}

func (t *tx) allAgents() (agents []*store.Agent) {
	t.agents.Ascend(join(t.swarm, ""), func(agent *store.Agent) bool {
		if agent.Swarm == t.swarm {
			agents = append(agents, agent)
		}
		return agent.Swarm == t.swarm
	})
	return agents
}

// eachMember visits a group's agents in order of name, from one on.
func (t *tx) eachMember(group, from string, visit func(*store.Agent) bool) {
	prefix := join(t.swarm, group) + separator
	t.members.Ascend(prefix+from, func(member string) bool {
		t.meter.Charge(table.ReadCost)
		id, ok := strings.CutPrefix(member, prefix)
		return ok && visit(t.agentByName[name{t.swarm, id}])
	})
}

func (t *tx) showAgent(agent *store.Agent) *api.Agent {
	shown := &api.Agent{
		Name: agent.Name, Swarm: agent.Swarm, Groups: agent.Groups, Revoked: agent.Revoked,
		CreateTime: showTime(agent.CreatedMs), Grants: showGrants(agent.Grants),
		Ephemeral: agent.Ephemeral, TokenHeld: t.isTokenHeld(agent.Restored) && !agent.Revoked,
	}
	if lease := t.leaseOf[name{agent.Swarm, agent.Name}]; t.isLive(lease) {
		shown.Lease = t.showLease(lease)
	}
	return shown
}
