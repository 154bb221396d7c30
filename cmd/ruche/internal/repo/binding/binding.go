// Package binding ties a git repository to its swarm. It connects as one of a worktree's agents, enrols
// those agents when first needed, and retires the agents of deleted worktrees. It reads no flags and prints nothing.
package binding

import (
	"context"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
)

// What ruche setup keeps in a repository's git config. None of it is secret. The context's
// path is there because hosts and git hooks do not get the user's environment.
const (
	SettingCluster = "cluster"
	SettingSwarm   = "swarm"
	SettingContext = "context"
)

// Sessions returns the folder that records the repository's coding sessions.
func (r *Repository) Sessions() coding.Folder {
	return coding.Beside(r.ContextPath)
}

// SwarmID names the repository's swarm in those records.
func (r *Repository) SwarmID() coding.Swarm {
	return coding.Swarm{Cluster: r.ClusterID, Name: r.Swarm}
}

// Load returns the saved entry of the repository's cluster.
func (r *Repository) Load() (*contexts.Cluster, error) {
	known, err := contexts.Load(r.ContextPath)
	if err != nil {
		return nil, err
	}
	cluster := known.Clusters[r.ClusterID]
	if cluster == nil || len(cluster.Endpoints) == 0 {
		return nil, refuse.With(api.ReasonUnauthenticated, "%s no longer has this repository's cluster, %s; run ruche setup here again",
			r.ContextPath, r.ClusterID)
	}
	return cluster, nil
}

// Update changes the saved entries of the cluster and of this worktree.
func (r *Repository) Update(change func(*contexts.Cluster, *contexts.Worktree)) error {
	return contexts.Update(r.ContextPath, func(known *contexts.Context) {
		cluster := known.Ensure(r.ClusterID)
		change(cluster, cluster.Repository(r.Swarm).Worktree(r.GitDir))
	})
}

// Agents returns this worktree's agents, by seat.
func (r *Repository) Agents(cluster *contexts.Cluster) map[contexts.Seat]string {
	return cluster.Repository(r.Swarm).Worktree(r.GitDir).Agents
}

// AskAsAnyAgent makes a read that every agent of the swarm may make. It tries the tokens of the
// preferred agents first, and then the others, since some may have been revoked.
func (r *Repository) AskAsAnyAgent(ctx context.Context, cluster *contexts.Cluster, preferred []string, ask func(*client.Client) error) error {
	var err error = refuse.With(api.ReasonUnauthenticated, "no agent of swarm %s has a saved token; run ruche setup here again", r.Swarm)
	for _, name := range slices.Concat(preferred, cluster.AgentNames(r.Swarm)) {
		token := cluster.Agents[contexts.AgentKey(r.Swarm, name)]
		if token != "" && api.ReasonOf(err) == api.ReasonUnauthenticated {
			err = r.askWith(ctx, cluster, token, ask)
		}
	}
	return err
}

func (r *Repository) askWith(ctx context.Context, cluster *contexts.Cluster, token string, ask func(*client.Client) error) error {
	c, err := r.Dial(ctx, cluster, token)
	if err != nil {
		return err
	}
	defer c.Close()
	return ask(c)
}

// liveAgents returns the swarm's agents that a running coding session acts as.
func (r *Repository) liveAgents() []string {
	return coding.AgentsIn(r.Sessions().Records(), r.SwarmID(), func(s coding.Record) bool { return s.Live })
}

// Repository is a worktree of a repository that has been set up, and the way to its swarm.
type Repository struct {
	*worktree.Tree
	ClusterID, Swarm, ContextPath string
	// Timeout is how long its clients keep trying while there is no coordinator.
	Timeout time.Duration
}

// Dial connects to the repository's cluster with a token. It ignores tokens and endpoints in the
// environment, which every worktree would share.
func (r *Repository) Dial(ctx context.Context, cluster *contexts.Cluster, token string) (*client.Client, error) {
	config := client.Config{Endpoints: cluster.Endpoints, CA: []byte(cluster.CA), Timeout: r.Timeout}
	endpoint, found, err := dialer.Identify(ctx, config, r.ClusterID)
	switch {
	case err != nil:
		return nil, err
	case found.Header.GetClusterId() != r.ClusterID:
		return nil, refuse.With(api.ReasonClusterChanged,
			"%s is now in cluster %s, and this repository was set up with %s; run ruche setup here again",
			endpoint, found.Header.GetClusterId(), r.ClusterID)
	case dialer.IsPlaintext(endpoint):
		return nil, dialer.PlaintextError(endpoint)
	}
	config.Endpoints, config.Token = []string{endpoint}, token
	// A read-only context must not fail the command.
	config.OnNewCA = func(_ []byte, rotations []*api.CARotation) { _ = contexts.SaveRotations(r.ContextPath, rotations) }
	return dialer.Dial(ctx, config)
}

// MaxNameTries bounds the search for a name that is free.
const MaxNameTries = 1000
