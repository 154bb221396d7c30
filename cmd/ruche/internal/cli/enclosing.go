package cli

import (
	"context"
	"slices"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/wire"
)

// Inside a repository that has been set up, its cluster and its swarm take the place of the
// current cluster and the default swarm. Every setting that names either comes first.

// worktree returns the one that the command runs in, or nil.
func (a *app) worktree(ctx context.Context) *worktree.Tree {
	if !a.treeKnown {
		a.useWorktree(worktree.Around(ctx))
	}
	return a.tree
}

// useWorktree replaces the worktree of the present folder. The tree may be nil.
func (a *app) useWorktree(tree *worktree.Tree) {
	a.tree, a.treeKnown = tree, true
}

// ignoreRepository is for a command that has its swarm from somewhere else.
func (a *app) ignoreRepository() {
	a.skipsRepository = true
}

// enclosingRepository returns nil unless the command is about a swarm, and no setting names another than the repository's.
func (a *app) enclosingRepository(ctx context.Context) *repository {
	if a.skipsRepository || slices.Contains(unusedBy(a.cmd), "swarm") {
		return nil
	}
	r := a.repositoryOf(a.worktree(ctx))
	if r == nil || a.swarm != "" && wire.Fold(a.swarm) != r.swarm {
		return nil
	}
	return r
}

// followRepository turns to the repository's context, for a command that needs a saved token.
// It returns nil if the settings lead elsewhere.
func (a *app) followRepository(ctx context.Context) (*repository, error) {
	r := a.enclosingRepository(ctx)
	if r == nil {
		return nil, nil
	}
	endpoints := a.givenEndpoints()
	cluster, err := r.load()
	switch {
	case err != nil && (len(endpoints) > 0 || a.env.GetString("context") != ""):
		return nil, nil
	case err != nil:
		return nil, err
	case len(endpoints) > 0 && !slices.ContainsFunc(endpoints, func(url string) bool { return slices.Contains(cluster.Endpoints, url) }):
		return nil, nil
	case a.isSavedOnlyOutside(r, cluster):
		a.notes.Line("ruche: %s is no agent of this repository's swarm, %s, so this acts in its own swarm", a.as, r.swarm)
		a.ignoreRepository()
		return nil, nil
	}
	a.repositoryContext = r.contextPath
	return r, nil
}

// isSavedOnlyOutside reports whether --as names an agent that was saved with no swarm, and none of the repository's.
func (a *app) isSavedOnlyOutside(r *repository, cluster *contexts.Cluster) bool {
	if a.as == "" || a.swarm != "" || cluster.Agents[contexts.AgentKey(r.swarm, a.as)] != "" {
		return false
	}
	known, err := a.loadContext()
	return err == nil && slices.Contains(known.Clusters[known.At(a.givenEndpoints())].AgentNames(""), wire.Fold(a.as))
}

// useRepositorySwarm makes it the command's, if the command has reached the repository's cluster.
func (a *app) useRepositorySwarm(ctx context.Context, clusterID string) {
	if r := a.enclosingRepository(ctx); r != nil && r.clusterID == clusterID {
		a.swarm = r.swarm
	}
}

// withOperatorsSwarm is for a token that was given. An agent's says which swarm it is for, and the operator's does not.
func (a *app) withOperatorsSwarm(ctx context.Context, config client.Config, known *contexts.Context) (client.Config, error) {
	if a.swarm != "" || a.enclosingRepository(ctx) == nil {
		return config, nil
	}
	clusterID, err := operatedCluster(ctx, config, known)
	a.useRepositorySwarm(ctx, clusterID)
	config.Swarm = a.swarm
	return config, err
}

// operatedCluster returns the id of the cluster whose operator has the token, or "" for any other token.
// It asks only about a token that is not saved, since the answer needs a quorum and a stale read does not.
func operatedCluster(ctx context.Context, config client.Config, known *contexts.Context) (string, error) {
	owner := ownerIn(known, config.Token)
	if owner.Agent == operatorName {
		return owner.Cluster, nil
	}
	if owner.Agent != "" {
		return "", nil
	}
	caller, err := callerOf(ctx, config)
	if !caller.GetOperator() {
		return "", err
	}
	return caller.Header.GetClusterId(), nil
}
