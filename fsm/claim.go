package fsm

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const maxResources = 256

func claimDefaults(req *api.ClaimRequest) {
	req.Ttl = cmp.Or(req.Ttl, durationpb.New(defaultDetachedTTL))
}

func (t *tx) claim(req *api.ClaimRequest) (*api.ClaimResponse, *api.Error) {
	resources, err := t.checkResources(req.Resources)
	err = cmp.Or(err, t.checkDetached(req.Ttl), t.checkSize("the reason", req.Reason), t.mayClaim(resources))
	if err != nil {
		return nil, err
	}
	if err := t.rules().checkClaim(t, req, resources); err != nil {
		return nil, err
	}
	lease := t.leaseFor(req.Ttl)
	claim := t.grantClaim(lease, resources, req.Reason)
	return &api.ClaimResponse{Fence: claim.Fence, LeaseId: lease.Id, Resources: showResources(resources)}, t.checkHoldings(lease)
}

func (t *tx) checkResources(asked []*api.Resource) (resources []*store.Resource, err *api.Error) {
	if len(asked) == 0 {
		return nil, refuse.Invalid("the claim has no resources; give path:GLOB or name:TEXT")
	}
	if len(asked) > maxResources {
		return nil, refuse.With(api.ReasonTooLarge, "a claim has at most %d resources; use wider patterns", maxResources)
	}
	for _, r := range asked {
		resource, err := t.checkResource(r)
		if err != nil {
			return nil, err
		}
		resources = append(resources, resource)
	}
	return resources, nil
}

func (t *tx) mayClaim(resources []*store.Resource) *api.Error {
	for _, r := range resources {
		kind, thing, _ := strings.Cut(r.Resource, ":")
		if err := t.require(actionClaim, kind+":", thing); err != nil {
			return err
		}
	}
	return nil
}

func (t *tx) claimHeld(held *overlap) *api.Error {
	wanted, claim := held.wanted, t.showClaim(held.claim)
	claim.Resources = showResources([]*store.Resource{held.resource})
	advice := "wait for it, or ask the holder"
	if claim.Agent == t.actor {
		advice = "that claim is your own, so release it first, or wait for it"
	}
	where := ""
	if wanted.Resource != held.resource.Resource {
		where = ", which overlaps " + refuse.Quote(wanted.Resource) + " at " + refuse.Quote(held.example)
	}
	err := refuse.With(api.ReasonClaimHeld, "%s holds %s under fence %d%s; %s",
		claim.Agent, refuse.Quote(held.resource.Resource), claim.Fence, where, advice)
	err.Claim, err.Overlap = claim, held.example
	return err
}

// grantClaim stores a claim that overlaps no other. The revision of its event is the fence.
func (t *tx) grantClaim(lease *store.Lease, resources []*store.Resource, reason string) *store.Claim {
	claim := &store.Claim{
		Fence: t.nextRevision(), Swarm: t.swarm, LeaseId: lease.Id, Resources: resources, Reason: reason, CreatedMs: t.root.WallMs,
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_CLAIM_TAKEN, Agent: lease.Agent, LeaseId: lease.Id, Fence: claim.Fence})
	t.claims.Put(claim)
	return claim
}

// completeClaim keeps a replay from returning a fence that has ended.
func (t *tx) completeClaim(response *api.ClaimResponse) *api.Error {
	if !t.holdsFence(response.Fence) {
		return staleFence(response.Fence)
	}
	return nil
}

func (t *tx) releaseClaim(claim *store.Claim, how ending) {
	holder := t.leases.Get(claim.LeaseId).Agent
	t.emit(&api.Event{
		Type: api.EventType_EVENT_TYPE_CLAIM_RELEASED, Agent: holder, LeaseId: claim.LeaseId, Fence: claim.Fence, Cause: how.cause,
	})
	t.claims.Remove(claim)
	t.wake(Topic{kind: topicRecord, id: claim.Fence})
	if how.imposed {
		t.recordLoss(holder, lossOfClaim(claim), how.cause)
	}
}

func (t *tx) release(req *api.ReleaseRequest) (*api.ReleaseResponse, *api.Error) {
	claim := t.claims.Get(req.Fence)
	switch {
	case req.Fence == 0:
		return nil, refuse.Invalid("Release needs the fence that Claim returned")
	case !t.holdsFence(req.Fence):
		return nil, staleFence(req.Fence)
	case claim == nil:
		return nil, refuse.Invalid("fence %d holds work, not a claim; finish it or hand it back", req.Fence)
	}
	t.allowClaimSwap(claim)
	t.releaseClaim(claim, ending{})
	t.afterRelease(claim.LeaseId)
	return &api.ReleaseResponse{}, nil
}

func (t *tx) forceRelease(req *api.ForceReleaseRequest) (*api.ForceReleaseResponse, *api.Error) {
	if strings.TrimSpace(req.Reason) == "" {
		return nil, refuse.Invalid("reason is missing; say why, since the holder is told")
	}
	if err := t.checkSize("the reason", req.Reason); err != nil {
		return nil, err
	}
	claim := t.claims.Get(req.Fence)
	if claim.GetSwarm() != t.swarm {
		return nil, refuse.With(api.ReasonNotFound, "swarm %s has no claim with fence %d; list the claims", t.swarm, req.Fence)
	}
	shown := t.showClaim(claim)
	t.releaseClaim(claim, ending{cause: withReason("an operator released it", req.Reason), imposed: true})
	t.afterRelease(claim.LeaseId)
	return &api.ForceReleaseResponse{Claim: shown}, nil
}

func (t *tx) listClaims(req *api.ListClaimsRequest) (_ *api.ListClaimsResponse, err *api.Error) {
	var wanted *store.Resource
	if req.Resource != "" {
		wanted, err = t.checkResource(&api.Resource{Resource: req.Resource})
		if err != nil {
			return nil, err
		}
	}
	show := func(fence uint64) *api.Claim {
		claim, matched := t.claims.Get(fence), wanted == nil
		for i := 0; i < len(claim.Resources) && !matched; i++ {
			_, matched, _ = t.overlaps(wanted, claim.Resources[i])
		}
		if matched && t.liveLease(claim.LeaseId) != nil {
			return t.showClaim(claim)
		}
		return nil
	}
	response := &api.ListClaimsResponse{}
	if req.Agent == "" {
		response.Claims, response.NextPageToken, err = listPage(t, t.claimsIn, t.swarm, req, show)
		return response, err
	}
	agent, err := t.findAgent(req.Agent)
	if err != nil {
		return nil, err
	}
	response.Claims, response.NextPageToken, err = listPage(t, t.claimsOf, name{t.swarm, agent.Name}, req, show)
	return response, err
}

func (t *tx) showClaim(claim *store.Claim) *api.Claim {
	lease := t.leases.Get(claim.LeaseId)
	return &api.Claim{
		Fence: claim.Fence, Agent: lease.Agent, Instance: lease.Instance, LeaseId: lease.Id,
		Resources: showResources(claim.Resources), Reason: claim.Reason, CreateTime: showTime(claim.CreatedMs),
	}
}

func showResources(resources []*store.Resource) (shown []*api.Resource) {
	for _, r := range resources {
		// Setting file ensures that the resource means the same if it is claimed again as shown.
		pattern, isPath := strings.CutPrefix(r.Resource, typePath)
		file := isPath && glob.LooksLikeFolder(pattern)
		shown = append(shown, &api.Resource{Resource: r.Resource, Shared: r.Shared, File: file, IgnoreCase: r.IgnoreCase})
	}
	return shown
}
