package bridge

import (
	"cmp"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

type claimArgs struct {
	Paths  []string `arg:"paths,required" doc:"Files, folders or globs (*, ?, **) from the repository's root; or name:TEXT for a lock."`
	Reason string   `arg:"reason" doc:"Shown to whoever finds the claim in their way."`
	Shared bool     `arg:"shared" doc:"Let others hold shared claims on them too."`
}

// claim merges the agent's own overlapping claims into the new one, since the cluster would treat them as conflicts.
func (t *toolCall) claim(args claimArgs) error {
	asked, err := t.resources(args.Paths, args.Shared)
	if err != nil {
		return err
	}
	own, _, err := t.claims()
	if err != nil {
		return err
	}
	wanted := uncovered(asked, resourcesOf(own))
	if len(wanted) > 0 {
		folded := conflicting(own, wanted)
		merged := &api.ClaimRequest{Resources: append(uncovered(resourcesOf(folded), wanted), wanted...), Reason: clip(args.Reason, noteBytes)}
		for _, claim := range folded {
			merged.Reason = cmp.Or(merged.Reason, claim.Reason)
		}
		if err := t.swapClaims(folded, merged); err != nil {
			return claimHeld(err)
		}
	}
	t.out.line("You hold %s.", joinShort(pathsOf(asked)))
	if unknown := slices.DeleteFunc(wanted, func(r *api.Resource) bool { return !t.isNew(r) }); len(unknown) > 0 {
		t.out.line("Your worktree has nothing at %s yet. Unless you will create it, check the path: it starts at the repository's root.",
			joinShort(pathsOf(unknown)))
	}
	return nil
}

func claimHeld(err error) error {
	refusal := refusalIn(err)
	if refusal.GetClaim() == nil {
		return err
	}
	claim, reason := refusal.Claim, ""
	if claim.Reason != "" {
		reason = ", with the reason " + preview(claim.Reason)
	}
	if claim.Fence == 0 {
		return refuse.With(api.ReasonClaimHeld,
			"%s is waiting to claim %s%s, and goes first. That overlaps yours at %s, so you got none of them. "+
				"Do not edit there: send %[1]s a message, or call wait with no paths or do other work, and then claim again.",
			claim.Agent, joinShort(pathsOf(claim.Resources)), reason, pathOf(refusal.Overlap))
	}
	return refuse.With(api.ReasonClaimHeld, "%s claimed %s %s%s. That overlaps yours at %s, so you got none of them. "+
		"Do not edit there: send %[1]s a message, call wait with these paths, or do other work.",
		claim.Agent, joinShort(pathsOf(claim.Resources)), ago(claim.CreateTime), reason, pathOf(refusal.Overlap))
}

type releaseArgs struct {
	Paths []string `arg:"paths" doc:"As you claimed them, or a folder that holds them. Leave it out to release all."`
}

func (t *toolCall) release(args releaseArgs) error {
	named, err := t.resources(args.Paths, false)
	if err != nil {
		return err
	}
	own, _, err := t.claims()
	if err != nil {
		return err
	}
	var changed []*api.Claim
	var remains []*api.ClaimRequest
	var kept []*api.Resource
	for _, claim := range own {
		var rest []*api.Resource
		if len(named) > 0 {
			rest = uncovered(claim.Resources, named)
		}
		kept = append(kept, rest...)
		if len(rest) < len(claim.Resources) {
			changed = append(changed, claim)
			if len(rest) > 0 {
				remains = append(remains, &api.ClaimRequest{Resources: rest, Reason: claim.Reason})
			}
		}
	}
	for _, r := range named {
		if at := slices.IndexFunc(kept, func(k *api.Resource) bool { return overlaps(k, r) }); at >= 0 && len(changed) == 0 {
			return refuse.Invalid("%s is only part of your claim on %s, so nothing was released. Release that, and claim again what you need.",
				pathOf(r.Resource), pathOf(kept[at].Resource))
		}
	}
	if len(changed) > 0 {
		if err := t.swapClaims(changed, remains...); err != nil {
			return err
		}
	}
	released := slices.DeleteFunc(resourcesOf(changed), func(r *api.Resource) bool { return slices.Contains(kept, r) })
	t.out.line("Released: %s. You still hold: %s.", orNone(joinShort(pathsOf(released))), orNone(joinShort(pathsOf(kept))))
	return nil
}

// swapClaims is one commit, so no other agent gets in between, and a refusal leaves the old claims as they were.
func (t *toolCall) swapClaims(old []*api.Claim, next ...*api.ClaimRequest) error {
	req := &api.CommitRequest{Meta: t.meta()}
	for _, claim := range old {
		req.Steps = append(req.Steps, &api.Step{Step: &api.Step_Release{Release: &api.ReleaseRequest{Fence: claim.Fence}}})
	}
	for _, claim := range next {
		req.Steps = append(req.Steps, &api.Step{Step: &api.Step_Claim{Claim: claim}})
	}
	res, err := do(t, t.c.Commit, req)
	for _, result := range res.GetResults() {
		if made := result.GetClaim(); made != nil {
			t.nameClaim(made.Fence, made.Resources)
		}
	}
	if api.ReasonOf(err) == api.ReasonStaleFence {
		return refuse.With(api.ReasonStaleFence, "one of your claims was taken away during this call, so nothing changed. Make the call again.")
	}
	return err
}

func (t *toolCall) nameClaim(fence uint64, resources []*api.Resource) {
	t.names[fence] = "your claim on " + joinShort(pathsOf(resources))
}

// claims returns those under this bridge's lease, and the rest.
func (t *toolCall) claims() (own, others []*api.Claim, err error) {
	res, err := doList(t, t.c.ListClaims, &api.ListClaimsRequest{Limit: pageSize})
	for _, claim := range res.GetClaims() {
		if claim.LeaseId == t.lease {
			t.nameClaim(claim.Fence, claim.Resources)
			own = append(own, claim)
		} else {
			others = append(others, claim)
		}
	}
	return own, others, err
}

func (t *toolCall) remindOfClaims() {
	if own, _, _ := t.claims(); len(own) > 0 {
		t.out.line("You still hold %s. Call release once your changes are committed.", joinShort(pathsOf(resourcesOf(own))))
	}
}

func resourcesOf(claims []*api.Claim) (all []*api.Resource) {
	for _, claim := range claims {
		all = append(all, claim.Resources...)
	}
	return all
}

func uncovered(resources, by []*api.Resource) []*api.Resource {
	return slices.DeleteFunc(slices.Clone(resources), func(inner *api.Resource) bool {
		return slices.ContainsFunc(by, func(outer *api.Resource) bool { return covers(outer, inner) })
	})
}

// conflicting returns the claims that conflict with any of the resources.
func conflicting(claims []*api.Claim, resources []*api.Resource) []*api.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(claim *api.Claim) bool {
		return !slices.ContainsFunc(claim.Resources, func(held *api.Resource) bool {
			return slices.ContainsFunc(resources, func(r *api.Resource) bool { return (!held.Shared || !r.Shared) && overlaps(held, r) })
		})
	})
}
