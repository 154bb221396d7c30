package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// maxChanges bounds the work of one entry.
	maxChanges  = 20_000
	maxWithheld = 1000
)

// planner compares a workload with the swarm. It changes nothing, so a read may use it.
type planner struct {
	*tx
	consent *api.Consent
	plan    *api.Plan
	// requested holds, for each agent and grant, the request that is pending or else the latest.
	requested map[grantKey]*store.AuthorityRequest
}

type grantKey struct {
	agent   string
	action  api.Action
	pattern string
}

func (t *tx) planWorkload(req *api.PlanWorkloadRequest) (*api.PlanWorkloadResponse, *api.Error) {
	plan, err := t.planFor(req.Workload, req.Consent)
	return &api.PlanWorkloadResponse{Plan: plan}, err
}

func (t *tx) planFor(workload *api.Workload, consent *api.Consent) (*api.Plan, *api.Error) {
	p := &planner{tx: t, consent: consent, plan: &api.Plan{}, requested: map[grantKey]*store.AuthorityRequest{}}
	if err := p.planSwarm(workload.GetRecord()); err != nil {
		return nil, err
	}
	for _, id := range t.requestsIn.IDs(t.swarm) {
		r := t.requests.Get(id)
		p.requested[grantKey{r.Agent, r.Grant.Action, r.Grant.Pattern}] = r
	}
	listed := map[string]bool{}
	for _, stated := range workload.GetAgents() {
		if listed[wire.Fold(stated.Name)] {
			return nil, refuse.Invalid("agent %s is listed twice, and names ignore case; keep one", refuse.Quote(stated.Name))
		}
		listed[wire.Fold(stated.Name)] = true
		if err := p.planAgent(stated); err != nil {
			return nil, err
		}
	}
	for _, agent := range t.allAgents() {
		if !listed[agent.Name] && !agent.Revoked {
			p.add(consent.GetRevokeUnlisted(), &api.Change{Kind: api.ChangeKind_CHANGE_KIND_REVOKE_AGENT, Agent: agent.Name})
		}
	}
	if err := p.planFlow(workload); err != nil {
		return nil, err
	}
	if len(p.plan.Changes) > maxChanges {
		return nil, refuse.With(api.ReasonTooLarge,
			"the workload makes over %d changes; apply it with some of its agents first", maxChanges)
	}
	return p.plan, nil
}

func (p *planner) add(allowed bool, change *api.Change) {
	if allowed {
		p.plan.Changes = append(p.plan.Changes, change)
		return
	}
	p.plan.WithheldCount++
	if p.plan.WithheldCount <= maxWithheld {
		p.plan.Withheld = append(p.plan.Withheld, change)
	}
}

func (p *planner) planSwarm(record string) *api.Error {
	if err := p.checkBody("the record", record); err != nil {
		return err
	}
	if record == "" || wire.FindToken(record) >= 0 {
		return refuse.Invalid("the record is empty, or holds something that looks like a token; records never hold a credential")
	}
	swarm := p.swarms.Get(p.swarm)
	if swarm == nil {
		if _, err := p.checkName("swarm", p.swarm); err != nil {
			return err
		}
		p.add(true, &api.Change{Kind: api.ChangeKind_CHANGE_KIND_CREATE_SWARM})
	}
	if swarm.GetRecord() != record {
		p.add(true, &api.Change{Kind: api.ChangeKind_CHANGE_KIND_KEEP_RECORD})
	}
	return nil
}

func (p *planner) planAgent(stated *api.StatedAgent) (err *api.Error) {
	want := &store.Agent{}
	want.Name, err = p.checkName("agent", stated.Name)
	if err != nil {
		return err
	}
	if err := p.addGrants(want, stated.Groups, stated.Authority); err != nil {
		return err
	}
	live := p.agentNamed(want.Name)
	if live.GetRevoked() {
		return refuse.Invalid("agent %s has been revoked, and names are never reused; rename it in the record, or remove it", want.Name)
	}
	if live == nil {
		p.add(true, &api.Change{Kind: api.ChangeKind_CHANGE_KIND_ADD_AGENT, Agent: want.Name})
	}
	p.planPruning(live, want)
	for _, group := range want.Groups {
		if !slices.Contains(live.GetGroups(), group) {
			p.add(true, &api.Change{Kind: api.ChangeKind_CHANGE_KIND_JOIN_GROUP, Agent: want.Name, Group: group})
		}
	}
	for _, grant := range want.Grants {
		if !slices.ContainsFunc(live.GetGrants(), sameGrant(grant)) {
			p.planGrant(want.Name, grant)
		}
	}
	return nil
}

func (p *planner) planPruning(live, want *store.Agent) {
	prune := p.consent.GetPrune()
	for _, group := range live.GetGroups() {
		if !slices.Contains(want.Groups, group) {
			p.add(prune, &api.Change{Kind: api.ChangeKind_CHANGE_KIND_LEAVE_GROUP, Agent: want.Name, Group: group})
		}
	}
	for _, grant := range live.GetGrants() {
		if !slices.ContainsFunc(want.Grants, sameGrant(grant)) {
			p.add(prune, changeOfGrant(api.ChangeKind_CHANGE_KIND_REMOVE_GRANT, want.Name, grant, nil))
		}
	}
	for _, id := range p.pendingRequests.IDs(name{p.swarm, want.Name}) {
		if r := p.requests.Get(id); r.Stated && !slices.ContainsFunc(want.Grants, sameGrant(r.Grant)) {
			p.add(prune, changeOfGrant(api.ChangeKind_CHANGE_KIND_WITHDRAW_REQUEST, want.Name, r.Grant, r))
		}
	}
}

// planGrant does not request again a grant that an operator has denied.
func (p *planner) planGrant(agent string, grant *store.Grant) {
	request, approve := p.requested[grantKey{agent, grant.Action, grant.Pattern}], p.consent.GetApproveAuthority()
	if denied := request.GetState() == requestDenied && !request.Withdrawn; !denied && request.GetState() != requestPending {
		request = nil
	}
	if request == nil && !approve {
		p.add(true, changeOfGrant(api.ChangeKind_CHANGE_KIND_REQUEST_GRANT, agent, grant, nil))
		return
	}
	p.add(approve, changeOfGrant(api.ChangeKind_CHANGE_KIND_APPROVE_GRANT, agent, grant, request))
}

func changeOfGrant(kind api.ChangeKind, agent string, grant *store.Grant, request *store.AuthorityRequest) *api.Change {
	return &api.Change{
		Kind: kind, Agent: agent, Grant: &api.Grant{Action: grant.Action, Pattern: grant.Pattern},
		RequestId: request.GetId(), RequestState: request.GetState(),
	}
}
