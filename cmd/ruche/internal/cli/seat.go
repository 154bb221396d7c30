package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
)

// seatedSession is a bridge that acts as one of its worktree's agents.
type seatedSession struct {
	session *coding.Session
	// client is empty if any that is set up will do.
	client       string
	locate       func(context.Context) (*worktree.Tree, error)
	repositoryOf func(*worktree.Tree) *repository

	// mu guards the rest, since renewals may connect again while a call runs.
	mu         sync.Mutex
	repository *repository
	// seat is empty until the session has connected.
	seat   contexts.Seat
	barred map[contexts.Seat]bool
}

func (s *seatedSession) connect(ctx context.Context) (*client.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.findRepository(ctx); err != nil {
		return nil, err
	}
	if s.seat != "" {
		return s.repository.seatClient(ctx, s.seat)
	}
	seat, err := s.takeSeat(ctx, s.repository)
	if err != nil {
		return nil, err
	}
	c, err := s.repository.seatClient(ctx, seat)
	if err != nil {
		s.session.LeaveSeat()
		return nil, err
	}
	s.seat = seat
	return c, nil
}

// findRepository looks again each time, since it may have been set up after the bridge started.
func (s *seatedSession) findRepository(ctx context.Context) error {
	tree, err := s.locate(ctx)
	if err != nil && s.repository != nil {
		// The session has outlived its worktree.
		return nil
	}
	if err != nil {
		return refuse.With(api.ReasonUnauthenticated, "%v, so there is no agent to act as; start in one, or give ruche mcp --dir or --as", err)
	}
	r := s.repositoryOf(tree)
	if r == nil {
		return refuse.With(api.ReasonUnauthenticated,
			"Ruche is not set up for %s; to use it, run ruche setup there, and restart this MCP server", tree.Root)
	}
	if s.repository != nil && (s.repository.swarmID() != r.swarmID() || s.repository.GitDir != r.GitDir) {
		s.seat = ""
	}
	s.repository = r
	s.session.Open(r.sessions())
	return nil
}

func (s *seatedSession) takeSeat(ctx context.Context, r *repository) (contexts.Seat, error) {
	cluster, err := r.load()
	if err != nil {
		return "", err
	}
	v := coding.Vacancy{
		Swarm: r.swarmID(), GitDir: r.GitDir, Client: cmp.Or(s.client, r.anyClient(cluster)), Working: map[string]bool{}, Barred: s.barred,
	}
	if !s.session.HasPredecessor(v) {
		return s.session.TakeSeat(v), nil
	}
	err = r.askAsAnyAgent(ctx, cluster, nil, func(c *client.Client) error {
		res, err := pages.All(ctx, c.ListLeases, &api.ListLeasesRequest{Limit: 1000})
		for _, lease := range res.GetLeases() {
			v.Working[lease.Agent] = v.Working[lease.Agent] || lease.Work+lease.Claims > 0
		}
		return err
	})
	if err != nil && api.ReasonOf(err) != api.ReasonUnauthenticated {
		return "", err
	}
	return s.session.TakeSeat(v), nil
}

// anyClient prefers one that has an agent in this worktree.
func (r *repository) anyClient(cluster *contexts.Cluster) string {
	if seats := slices.Sorted(maps.Keys(r.agents(cluster))); len(seats) > 0 {
		return seats[0].Client()
	}
	return cmp.Or(append(slices.Sorted(maps.Keys(cluster.Repository(r.swarm).Enrolments)), "claude")...)
}

func (s *seatedSession) yield() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.barred[s.seat] = true
	s.seat = ""
	s.session.LeaveSeat()
}

func (s *seatedSession) tidy(ctx context.Context, c *client.Client) {
	s.mu.Lock()
	r := s.repository
	s.mu.Unlock()
	r.retireDeleted(ctx, c)
}

// retireDeleted has the agents of deleted worktrees retire themselves, unless a session still acts as one.
// It ignores failures, since the next session tries again.
func (r *repository) retireDeleted(ctx context.Context, c *client.Client) {
	cluster, err := r.load()
	if err != nil {
		return
	}
	for gitDir, w := range cluster.Repository(r.swarm).Worktrees {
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
func (r *repository) retire(ctx context.Context, cluster *contexts.Cluster, agent string) bool {
	token := cluster.Agents[contexts.AgentKey(r.swarm, agent)]
	if token == "" {
		return true
	}
	err := r.askWith(ctx, cluster, token, func(c *client.Client) error {
		_, err := c.Retire(ctx, &api.RetireRequest{})
		return err
	})
	return err == nil || isRevoked(err)
}

func (r *repository) forgetSeat(gitDir string, seat contexts.Seat, agent string) {
	r.sessions().Forget(func(s coding.Record) bool { return s.Swarm == r.swarmID() && s.Agent == agent })
	_ = r.update(func(cluster *contexts.Cluster, _ *contexts.Worktree) {
		delete(cluster.Agents, contexts.AgentKey(r.swarm, agent))
		known := cluster.Repository(r.swarm)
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
