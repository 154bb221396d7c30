package binding

import (
	"context"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
)

// RetireDeleted has the agents of deleted worktrees retire themselves, unless a session still acts as one.
// It ignores failures, since the next session tries again.
func (r *Repository) RetireDeleted(ctx context.Context, c *client.Client) {
	cluster, err := r.Load()
	if err != nil {
		return
	}
	for gitDir, w := range cluster.Repository(r.Swarm).Worktrees {
		if w == nil || !r.WasDeleted(gitDir) {
			continue
		}
		if supported, _ := c.Supports(ctx, api.FeatureRetire); !supported {
			return
		}
		busy := r.liveAgents()
		for seat, agent := range w.Agents {
			if !slices.Contains(busy, agent) && r.retire(ctx, cluster, agent) {
				r.forgetSeat(gitDir, seat, agent)
			}
		}
	}
}

// retire reports whether the agent has ended, now or before.
func (r *Repository) retire(ctx context.Context, cluster *contexts.Cluster, agent string) bool {
	token := cluster.Agents[contexts.AgentKey(r.Swarm, agent)]
	if token == "" {
		return true
	}
	err := r.askWith(ctx, cluster, token, func(c *client.Client) error {
		_, err := c.Retire(ctx, &api.RetireRequest{})
		return err
	})
	return err == nil || IsRevoked(err)
}

func (r *Repository) forgetSeat(gitDir string, seat contexts.Seat, agent string) {
	r.Sessions().Forget(func(s coding.Record) bool { return s.Swarm == r.SwarmID() && s.Agent == agent })
	_ = r.Update(func(cluster *contexts.Cluster, _ *contexts.Worktree) {
		delete(cluster.Agents, contexts.AgentKey(r.Swarm, agent))
		known := cluster.Repository(r.Swarm)
		w := known.Worktree(gitDir)
		// A new worktree of the same name may have filled the seat since.
		if w.Agents[seat] == agent {
			delete(w.Agents, seat)
		}
		if len(w.Agents)+len(w.Pending) == 0 {
			delete(known.Worktrees, gitDir)
		}
	})
}

// IsRevoked reports whether an error means a revoked token, as opposed to one that is held after a restore.
func IsRevoked(err error) bool {
	return api.ReasonOf(err) == api.ReasonUnauthenticated && !strings.Contains(err.Error(), "admit-tokens")
}
