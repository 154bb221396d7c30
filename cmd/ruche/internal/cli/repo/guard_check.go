package repo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/guard"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// guardTimeout outlasts an election.
const guardTimeout = 8 * time.Second

func checkStaged(ctx context.Context, s *session.Session, tree *worktree.Tree) error {
	if s.RepositoryOf(tree) != nil && !s.WasTyped("as") && !s.WasTyped("token-file") {
		if err := s.RefuseTyped(forWorktreeAgent, "endpoints", "ca", "swarm"); err != nil {
			return err
		}
	}
	paths, err := tree.Staged(ctx)
	if err != nil || len(paths) == 0 {
		return err
	}
	claims, own, err := claimsFor(ctx, s, tree)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && isStrict(tree):
		return exit.WithHint(fmt.Errorf("claims could not be checked, so the commit is refused: %w", err),
			"git commit --no-verify skips the check")
	case err != nil:
		s.Notes.Line("ruche: warning: claims could not be checked, so the commit goes ahead: %v", err)
		return nil
	}
	found := guard.Check(paths, claims, own, tree.IgnoreCase)
	if len(found) == 0 {
		return nil
	}
	refusal := refuse.With(api.ReasonClaimHeld, "this commit changes %s that another agent has claimed",
		output.Plural(len(found), "path", "paths"))
	return exit.WithHint(exit.WithDetails(refusal, found, violationLine),
		"ask the holder to release the claim, wait for it, or leave those out with: git restore --staged -- PATH")
}

func violationLine(t guard.Violation) string {
	line := fmt.Sprintf("%s: %s has held %s since %s",
		t.Path, t.Claim.Agent, view.ResourceList([]*api.Resource{t.Resource}), output.Time(t.Claim.CreateTime))
	if t.Claim.Reason != "" {
		line += ", with the reason " + refuse.Quote(t.Claim.Reason)
	}
	return line
}

// claimsFor returns the swarm's claims, and the agents that may be committing.
func claimsFor(ctx context.Context, s *session.Session, tree *worktree.Tree) (claims []*api.Claim, own []string, err error) {
	s.ShortenTimeout(guardTimeout)
	// A cluster that is not running must not hold up every commit.
	ctx, cancel := context.WithTimeout(reach.Once(ctx), 2*s.Timeout)
	defer cancel()
	list := func(c *client.Client) error {
		res, err := pages.All(ctx, c.ListClaims, &api.ListClaimsRequest{Limit: 1000})
		claims = res.GetClaims()
		return err
	}
	r := s.RepositoryOf(tree)
	if r == nil || s.WasTyped("as") || s.WasTyped("token-file") {
		own, err = askAsCaller(ctx, s, tree, list)
		return claims, own, err
	}
	cluster, err := r.Load()
	if err != nil {
		return nil, nil, err
	}
	own = append(committers(s, tree, r.Sessions(), r.SwarmID(), cluster.Repository(r.Swarm)), wire.Fold(s.As), wrappedAgent(ctx, s, r))
	// Every agent sees every claim, so a worktree with none borrows a token.
	err = r.AskAsAnyAgent(ctx, cluster, own, list)
	return claims, own, err
}

// wrappedAgent returns the agent that ruche work or ruche lock runs the commit as, or "" if that is none of the repository's.
func wrappedAgent(ctx context.Context, s *session.Session, r *binding.Repository) string {
	if !session.IsWrapped() {
		return ""
	}
	target, err := s.ClientConfig(ctx, session.AgentOnly)
	if err != nil {
		return ""
	}
	caller, _ := dialer.CallerOf(ctx, target)
	if caller.GetHeader().GetClusterId() != r.ClusterID || caller.GetAgent().GetSwarm() != r.Swarm {
		return ""
	}
	return caller.Agent.Name
}

// askAsCaller makes a read as the settings say, and returns the agents that may be committing.
func askAsCaller(ctx context.Context, s *session.Session, tree *worktree.Tree, ask func(*client.Client) error) (own []string, err error) {
	c, err := s.Dial(ctx, session.CommitGuard)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return nil, err
	}
	if caller.Agent != nil {
		return []string{caller.Agent.Name}, ask(c)
	}
	swarm := coding.Swarm{Cluster: caller.Header.GetClusterId(), Name: cmp.Or(wire.Fold(s.Swarm), wire.DefaultSwarm)}
	return committers(s, tree, s.CodingSessions(), swarm, &contexts.Repository{}), ask(c)
}

// committers returns the agents whose claims a commit may touch: that of the session which makes it, and those
// of the worktree. If the session is known, the other live ones are left out. A person commits for them all.
func committers(s *session.Session, tree *worktree.Tree, folder coding.Folder, swarm coding.Swarm, known *contexts.Repository) []string {
	records := folder.Records()
	own, certain := coding.CallerIn(tree, s.Environment()).Identify(records)
	gitDirs := []string{tree.GitDir}
	for _, record := range own {
		// It has yet to inherit what was left where it started.
		if record.Agent == "" {
			gitDirs = append(gitDirs, record.GitDir)
		}
	}
	agents := coding.AgentsIn(records, swarm, func(s coding.Record) bool { return s.GitDir == tree.GitDir })
	for _, gitDir := range gitDirs {
		agents = append(agents, slices.Sorted(maps.Values(known.Worktree(gitDir).Agents))...)
	}
	if certain {
		busy := coding.AgentsIn(records, swarm, func(s coding.Record) bool { return s.Live })
		agents = slices.DeleteFunc(agents, func(agent string) bool { return slices.Contains(busy, agent) })
	}
	return append(coding.AgentsIn(own, swarm, func(coding.Record) bool { return true }), agents...)
}
