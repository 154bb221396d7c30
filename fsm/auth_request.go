package fsm

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const maxPendingRequests = 100

const (
	requestPending  = api.RequestState_REQUEST_STATE_PENDING
	requestApproved = api.RequestState_REQUEST_STATE_APPROVED
	requestDenied   = api.RequestState_REQUEST_STATE_DENIED
)

// requestAuthority only records a request for an operator to decide. It must never change a grant.
func (t *tx) requestAuthority(req *api.RequestAuthorityRequest) (*api.RequestAuthorityResponse, *api.Error) {
	grant, err := t.checkGrant(req.Action, req.Pattern)
	err = cmp.Or(err, t.checkSize("the reason", req.Reason))
	if err != nil {
		return nil, err
	}
	request, err := t.addAuthorityRequest(&store.AuthorityRequest{Agent: t.actor, Grant: grant, Reason: req.Reason})
	if err != nil {
		return nil, err
	}
	return &api.RequestAuthorityResponse{Request: showRequest(request)}, nil
}

// addAuthorityRequest returns the agent's pending request for the same grant, or else stores this one.
func (t *tx) addAuthorityRequest(request *store.AuthorityRequest) (*store.AuthorityRequest, *api.Error) {
	pending := t.pendingRequests.IDs(name{t.swarm, request.Agent})
	for _, id := range pending {
		if earlier := t.requests.Get(id); sameGrant(request.Grant)(earlier.Grant) {
			return earlier, nil
		}
	}
	// Requests from a workload are exempt from the limit, so that an agent cannot block an operator by filling it.
	if len(pending) >= maxPendingRequests && !request.Stated {
		return nil, refuse.With(api.ReasonQuotaExceeded, "%s has %d pending requests; wait for an operator to decide them",
			request.Agent, len(pending))
	}
	t.addsData = true
	request.Id, request.Swarm, request.State, request.CreatedMs = t.nextRevision(), t.swarm, requestPending, t.root.WallMs
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_AUTHORITY_REQUESTED, Agent: request.Agent, RequestId: request.Id})
	t.requests.Put(request)
	return request, nil
}

func (t *tx) decideAuthority(req *api.DecideAuthorityRequest) (*api.DecideAuthorityResponse, *api.Error) {
	approved := req.State == requestApproved
	if !approved && req.State != requestDenied {
		return nil, refuse.Invalid("state must be REQUEST_STATE_APPROVED or REQUEST_STATE_DENIED")
	}
	if err := t.checkSize("the note", req.Note); err != nil {
		return nil, err
	}
	request := t.requests.Get(req.RequestId)
	switch {
	case request.GetSwarm() != t.swarm:
		return nil, refuse.With(api.ReasonNotFound, "swarm %s has no authority request %d; list them", t.swarm, req.RequestId)
	case request.State == req.State:
		return &api.DecideAuthorityResponse{Request: showRequest(request)}, nil
	case request.State != requestPending:
		return nil, refuse.With(api.ReasonAlreadyFinished, "request %d was already %s; change the agent's grants instead",
			request.Id, wire.Fold(strings.TrimPrefix(request.State.String(), "REQUEST_STATE_")))
	}
	request = t.decide(request, req.State, req.Note)
	if approved {
		agent := proto.CloneOf(t.agentByName[name{t.swarm, request.Agent}])
		grant := &api.Grant{Action: request.Grant.Action, Pattern: request.Grant.Pattern}
		if err := t.addGrants(agent, nil, []*api.Grant{grant}); err != nil {
			return nil, err
		}
		t.saveAgent(agent, api.EventType_EVENT_TYPE_AGENT_UPDATED)
	}
	return &api.DecideAuthorityResponse{Request: showRequest(request)}, nil
}

func (t *tx) decide(request *store.AuthorityRequest, state api.RequestState, note string) *store.AuthorityRequest {
	request = proto.CloneOf(request)
	request.State, request.Note, request.FinishedNs = state, note, t.now()
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_AUTHORITY_DECIDED, Agent: request.Agent, RequestId: request.Id})
	t.requests.Put(request)
	return request
}

// isOrReviews reports whether the caller is that agent, or has a review grant on it.
func (t *tx) isOrReviews(agent string) bool {
	return agent == t.actor || t.may(actionReview, typeAgent, agent)
}

func (t *tx) listAuthorityRequests(
	req *api.ListAuthorityRequestsRequest,
) (*api.ListAuthorityRequestsResponse, *api.Error) {
	from := t.pendingRequestsIn
	if req.All {
		from = t.requestsIn
	}
	requests, next, err := listPage(t, from, t.swarm, req, func(id uint64) *api.AuthorityRequest {
		request := t.requests.Get(id)
		if !t.isOrReviews(request.Agent) {
			return nil
		}
		return showRequest(request)
	})
	return &api.ListAuthorityRequestsResponse{Requests: requests, NextPageToken: next}, err
}

func showRequest(r *store.AuthorityRequest) *api.AuthorityRequest {
	return &api.AuthorityRequest{
		Id: r.Id, State: r.State, Agent: r.Agent, Action: r.Grant.Action, Pattern: r.Grant.Pattern,
		Reason: r.Reason, Note: r.Note, CreateTime: showTime(r.CreatedMs), Stated: r.Stated,
	}
}
