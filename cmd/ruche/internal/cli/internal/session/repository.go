package session

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/wire"
)

// Inside a repository that has been set up, its cluster and its swarm take the place of the
// current cluster and the default swarm. Every setting that names either comes first.

// worktree returns the one that the command runs in, or nil.
func (s *Session) worktree(ctx context.Context) *worktree.Tree {
	if !s.treeKnown {
		s.UseWorktree(worktree.Around(ctx))
	}
	return s.tree
}

// UseWorktree replaces the worktree of the present folder. The tree may be nil.
func (s *Session) UseWorktree(tree *worktree.Tree) {
	s.tree, s.treeKnown = tree, true
}

// IgnoreRepository stops the enclosing repository from choosing the cluster and the swarm.
func (s *Session) IgnoreRepository() {
	s.skipsRepository = true
}

// enclosingRepository returns nil unless the command is about a swarm, and no setting names another than the repository's.
func (s *Session) enclosingRepository(ctx context.Context) *binding.Repository {
	if s.skipsRepository || slices.Contains(cmdline.UnusedBy(s.Cmd), "swarm") {
		return nil
	}
	r := s.RepositoryOf(s.worktree(ctx))
	if r == nil || s.Swarm != "" && wire.Fold(s.Swarm) != r.Swarm {
		return nil
	}
	return r
}

// CallersContext loads the saved context. For a command that needs a saved token, the enclosing repository
// may choose the file and its current cluster, and inRepository is then set.
func (s *Session) CallersContext(ctx context.Context, needsToken bool) (known *contexts.Context, inRepository bool, err error) {
	var r *binding.Repository
	if needsToken {
		r, err = s.followRepository(ctx)
		if err != nil {
			return nil, false, err
		}
	}
	known, err = s.LoadContext()
	if err != nil || r == nil {
		return known, false, err
	}
	known.Current = r.ClusterID
	return known, true, nil
}

// followRepository switches to the repository's saved context, for a command that needs a saved token. It
// returns nil if there is no repository, or the settings name another cluster or swarm.
func (s *Session) followRepository(ctx context.Context) (*binding.Repository, error) {
	r := s.enclosingRepository(ctx)
	if r == nil {
		return nil, nil
	}
	endpoints := s.GivenEndpoints()
	cluster, err := r.Load()
	switch {
	case err != nil && (len(endpoints) > 0 || os.Getenv("RUCHE_CONTEXT") != ""):
		return nil, nil
	case err != nil:
		return nil, err
	case len(endpoints) > 0 && !slices.ContainsFunc(endpoints, func(url string) bool { return slices.Contains(cluster.Endpoints, url) }):
		return nil, nil
	case s.isSavedOnlyOutside(r, cluster):
		s.Notes.Line("ruche: %s is no agent of this repository's swarm, %s, so this acts in its own swarm", s.As, r.Swarm)
		s.IgnoreRepository()
		return nil, nil
	}
	s.RepositoryContext = r.ContextPath
	return r, nil
}

// isSavedOnlyOutside reports whether --as names an agent that was saved with no swarm, and none of the repository's.
func (s *Session) isSavedOnlyOutside(r *binding.Repository, cluster *contexts.Cluster) bool {
	if s.As == "" || s.Swarm != "" || cluster.Agents[contexts.AgentKey(r.Swarm, s.As)] != "" {
		return false
	}
	known, err := s.LoadContext()
	return err == nil && slices.Contains(known.Clusters[known.At(s.GivenEndpoints())].AgentNames(""), wire.Fold(s.As))
}

// UseRepositorySwarm selects the repository's swarm, if the command is connected to the repository's cluster.
func (s *Session) UseRepositorySwarm(ctx context.Context, clusterID string) {
	if r := s.enclosingRepository(ctx); r != nil && r.ClusterID == clusterID {
		s.Swarm = r.Swarm
	}
}

// withOperatorsSwarm selects the repository's swarm if the given token is the operator's. An agent's token implies its own swarm.
func (s *Session) withOperatorsSwarm(ctx context.Context, config client.Config, known *contexts.Context) (client.Config, error) {
	if s.Swarm != "" || s.enclosingRepository(ctx) == nil {
		return config, nil
	}
	clusterID, err := operatedCluster(ctx, config, known)
	s.UseRepositorySwarm(ctx, clusterID)
	config.Swarm = s.Swarm
	return config, err
}

// operatedCluster returns the id of the cluster whose operator has the token, or "" for any other token.
// It asks only about a token that is not saved, since the answer needs a quorum and a stale read does not.
func operatedCluster(ctx context.Context, config client.Config, known *contexts.Context) (string, error) {
	owner := outbox.OwnerIn(known, config.Token)
	if owner.Agent == outbox.Operator {
		return owner.Cluster, nil
	}
	if owner.Agent != "" {
		return "", nil
	}
	caller, err := dialer.CallerOf(ctx, config)
	if !caller.GetOperator() {
		return "", err
	}
	return caller.Header.GetClusterId(), nil
}

// RepositoryOf returns nil unless the tree's repository has been set up.
func (s *Session) RepositoryOf(tree *worktree.Tree) *binding.Repository {
	if tree == nil || tree.Setting(binding.SettingSwarm) == "" {
		return nil
	}
	return &binding.Repository{
		Tree: tree, ClusterID: tree.Setting(binding.SettingCluster), Swarm: tree.Setting(binding.SettingSwarm),
		ContextPath: cmp.Or(os.Getenv("RUCHE_CONTEXT"), tree.Setting(binding.SettingContext)), Timeout: s.Timeout,
	}
}

// Resources parses claim arguments. For a path, it adds from the worktree whether it is a file and whether case is ignored.
func (s *Session) Resources(ctx context.Context, c *client.Client, args []string, shared bool) (all []*api.Resource, err error) {
	hasOptions, err := c.Supports(ctx, api.FeaturePathOptions)
	for _, arg := range args {
		r := &api.Resource{Resource: arg, Shared: shared}
		path, isPath := strings.CutPrefix(arg, grant.Path)
		if isPath && hasOptions && s.worktree(ctx) != nil {
			tree := s.worktree(ctx)
			r.File, r.IgnoreCase = tree.HasFile(path), tree.IgnoreCase
		}
		all = append(all, r)
	}
	return all, err
}
