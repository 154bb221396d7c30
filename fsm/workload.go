package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

func (t *tx) getWorkload(*api.GetWorkloadRequest) (*api.GetWorkloadResponse, *api.Error) {
	return &api.GetWorkloadResponse{Record: t.swarms.Get(t.swarm).GetRecord()}, nil
}

// applyWorkload makes a plan's changes through the commands that an operator would use one by one.
func (t *tx) applyWorkload(req *api.ApplyWorkloadRequest) (*api.ApplyWorkloadResponse, *api.Error) {
	plan, err := t.planFor(req.Workload, req.Consent)
	if err != nil {
		return nil, err
	}
	// The plan has already checked these.
	stated, _ := t.statedFlowOf(req.Workload)
	hashes := map[string]string{}
	for _, agent := range req.Workload.Agents {
		hashes[wire.Fold(agent.Name)] = agent.TokenHash
	}
	for _, c := range plan.Changes {
		switch c.Kind {
		case api.ChangeKind_CHANGE_KIND_CREATE_SWARM:
			_, err = t.createSwarm(&api.CreateSwarmRequest{Name: t.swarm})
		case api.ChangeKind_CHANGE_KIND_KEEP_RECORD:
			t.saveWorkload(req.Workload.Record)
		case api.ChangeKind_CHANGE_KIND_ADD_AGENT:
			err = t.createAgent(&store.Agent{}, c.Agent, hashes[c.Agent])
		case api.ChangeKind_CHANGE_KIND_SET_THROTTLE, api.ChangeKind_CHANGE_KIND_REMOVE_THROTTLE,
			api.ChangeKind_CHANGE_KIND_SET_QUEUE, api.ChangeKind_CHANGE_KIND_RESET_QUEUE,
			api.ChangeKind_CHANGE_KIND_SET_SCHEDULE, api.ChangeKind_CHANGE_KIND_REMOVE_SCHEDULE:
			if err := t.changeFlow(c, stated); err != nil {
				err.Message = c.Name + ": " + err.Message
				return nil, err
			}
		default:
			err = t.changeAgent(c)
		}
		if err != nil {
			err.Message = "agent " + c.Agent + ": " + err.Message
			return nil, err
		}
	}
	return &api.ApplyWorkloadResponse{Plan: plan}, nil
}

func (t *tx) saveWorkload(record string) {
	swarm := proto.CloneOf(t.swarms.Get(t.swarm))
	swarm.Record, t.addsData = record, true
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_RECORD_KEPT})
	t.swarms.Put(swarm)
}

func (t *tx) changeAgent(c *api.Change) (err *api.Error) {
	switch c.Kind {
	case api.ChangeKind_CHANGE_KIND_REVOKE_AGENT:
		_, err = t.revokeAgent(&api.RevokeAgentRequest{Name: c.Agent})
	case api.ChangeKind_CHANGE_KIND_JOIN_GROUP:
		_, err = t.updateAgent(&api.UpdateAgentRequest{Name: c.Agent, AddGroups: []string{c.Group}})
	case api.ChangeKind_CHANGE_KIND_LEAVE_GROUP:
		_, err = t.updateAgent(&api.UpdateAgentRequest{Name: c.Agent, RemoveGroups: []string{c.Group}})
	case api.ChangeKind_CHANGE_KIND_REMOVE_GRANT:
		_, err = t.updateAgent(&api.UpdateAgentRequest{Name: c.Agent, RemoveGrants: []*api.Grant{c.Grant}})
	case api.ChangeKind_CHANGE_KIND_WITHDRAW_REQUEST:
		request := proto.CloneOf(t.requests.Get(c.RequestId))
		request.Withdrawn = true
		t.decide(request, requestDenied, "the workload no longer states it")
	default:
		err = t.applyGrant(c)
	}
	return err
}

// applyGrant stores an authority request even for a grant that is approved at once, so that every grant has an audit trail.
func (t *tx) applyGrant(c *api.Change) *api.Error {
	request, err := t.addAuthorityRequest(&store.AuthorityRequest{
		Agent: c.Agent, Grant: &store.Grant{Action: c.Grant.Action, Pattern: c.Grant.Pattern},
		Reason: "the workload record states it", Stated: true,
	})
	c.RequestId = request.GetId()
	if err == nil && c.Kind == api.ChangeKind_CHANGE_KIND_APPROVE_GRANT {
		_, err = t.decideAuthority(&api.DecideAuthorityRequest{
			RequestId: request.Id, State: requestApproved, Note: "approved with the workload",
		})
	}
	return err
}
