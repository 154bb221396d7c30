package repo

import (
	"cmp"
	"context"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
)

// seatConnector chooses which of its worktree's agents a bridge acts as, and connects as that agent.
type seatConnector struct {
	session *coding.Session
	// client is empty if any that is set up will do.
	client       string
	locate       func(context.Context) (*worktree.Tree, error)
	repositoryOf func(*worktree.Tree) *binding.Repository

	// mu guards the rest, since renewals may connect again while a call runs.
	mu         sync.Mutex
	repository *binding.Repository
	// seat is empty until the session has connected.
	seat     contexts.Seat
	excluded map[contexts.Seat]bool
}

func (s *seatConnector) connect(ctx context.Context) (*client.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.findRepository(ctx); err != nil {
		return nil, err
	}
	if s.seat != "" {
		return s.repository.SeatClient(ctx, s.seat)
	}
	seat, err := s.takeSeat(ctx, s.repository)
	if err != nil {
		return nil, err
	}
	c, err := s.repository.SeatClient(ctx, seat)
	if err != nil {
		s.session.LeaveSeat()
		return nil, err
	}
	s.seat = seat
	return c, nil
}

// findRepository looks again each time, since it may have been set up after the bridge started.
func (s *seatConnector) findRepository(ctx context.Context) error {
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
	if s.repository != nil && (s.repository.SwarmID() != r.SwarmID() || s.repository.GitDir != r.GitDir) {
		s.seat = ""
	}
	s.repository = r
	s.session.Open(r.Sessions())
	return nil
}

func (s *seatConnector) takeSeat(ctx context.Context, r *binding.Repository) (contexts.Seat, error) {
	cluster, err := r.Load()
	if err != nil {
		return "", err
	}
	v := coding.SeatQuery{
		Swarm: r.SwarmID(), GitDir: r.GitDir, Client: cmp.Or(s.client, r.AnyClient(cluster)), Working: map[string]bool{}, Excluded: s.excluded,
	}
	if !s.session.HasPredecessor(v) {
		return s.session.TakeSeat(v), nil
	}
	err = r.AskAsAnyAgent(ctx, cluster, nil, func(c *client.Client) error {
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

func (s *seatConnector) switchAgent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.excluded[s.seat] = true
	s.seat = ""
	s.session.LeaveSeat()
}

func (s *seatConnector) retireUnused(ctx context.Context, c *client.Client) {
	s.mu.Lock()
	r := s.repository
	s.mu.Unlock()
	r.RetireDeleted(ctx, c)
}
