package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/guard"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/cmd/ruche/internal/saved"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/cmd/ruche/internal/worktree"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// guardPatience rides out an election.
const guardPatience = 8 * time.Second

func (a *app) checkStaged(ctx context.Context, tree *worktree.Tree) error {
	if a.repositoryOf(tree) != nil && !a.wasTyped("as") && !a.wasTyped("token-file") {
		if err := a.refuseTyped(forWorktreeAgent, "endpoints", "ca", "swarm"); err != nil {
			return err
		}
	}
	paths, err := tree.Staged(ctx)
	if err != nil || len(paths) == 0 {
		return err
	}
	claims, own, err := a.claimsFor(ctx, tree)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && isStrict(tree):
		return withHint(fmt.Errorf("claims could not be checked, so the commit is refused: %w", err), "git commit --no-verify skips the check")
	case err != nil:
		a.notes.Line("ruche: warning: claims could not be checked, so the commit goes ahead: %v", err)
		return nil
	}
	found := guard.Check(paths, claims, own)
	if len(found) == 0 {
		return nil
	}
	refusal := refuse.With(api.ReasonClaimHeld, "this commit changes %s that another agent has claimed", plural(len(found), "path", "paths"))
	return withHint(withDetails(refusal, found, trespassLine),
		"ask the holder to release the claim, wait for it, or leave those out with: git restore --staged -- PATH")
}

func trespassLine(t guard.Trespass) string {
	line := fmt.Sprintf("%s: %s has held %s since %s", t.Path, t.Claim.Agent, resourceList([]*api.Resource{t.Resource}), show.Time(t.Claim.CreateTime))
	if t.Claim.Reason != "" {
		line += ", with the reason " + refuse.Quote(t.Claim.Reason)
	}
	return line
}

// claimsFor returns the swarm's claims, and the agents that may be committing. Those of one worktree share its index, so they count as one.
func (a *app) claimsFor(ctx context.Context, tree *worktree.Tree) (claims []*api.Claim, own []string, err error) {
	a.shortenTimeout(guardPatience)
	// A cluster that is not running must not hold up every commit.
	ctx, cancel := context.WithTimeout(reach.Once(ctx), 2*a.timeout)
	defer cancel()
	list := func(ctx context.Context, c *client.Client) error {
		res, err := pages.All(ctx, c.ListClaims, &api.ListClaimsRequest{Limit: 1000})
		claims = res.GetClaims()
		return err
	}
	r := a.repositoryOf(tree)
	if r == nil || a.wasTyped("as") || a.wasTyped("token-file") {
		if a.target, err = a.clientConfig(ctx, anyCaller); err != nil {
			return nil, nil, err
		}
		c, err := dial(ctx, a.target)
		if err != nil {
			return nil, nil, err
		}
		defer c.Close()
		caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
		if err == nil {
			err = list(ctx, c)
		}
		return claims, []string{caller.GetAgent().GetName()}, err
	}
	cluster, err := r.load()
	if err != nil {
		return nil, nil, err
	}
	own = append(slices.Sorted(maps.Values(r.agents(cluster))), wire.Fold(a.as))
	// Every agent sees every claim, so a worktree with none borrows a token. Some may have been revoked.
	err = refuse.With(api.ReasonUnauthenticated, "no agent of swarm %s has a saved token; run ruche setup here again", r.swarm)
	for _, name := range slices.Concat(own, cluster.AgentNames(r.swarm)) {
		if token := cluster.Agents[saved.AgentKey(r.swarm, name)]; token != "" && api.ReasonOf(err) == api.ReasonUnauthenticated {
			var c *client.Client
			if c, err = a.dialRepository(ctx, r, cluster, token); err == nil {
				err = list(ctx, c)
				c.Close()
			}
		}
	}
	return claims, own, err
}
