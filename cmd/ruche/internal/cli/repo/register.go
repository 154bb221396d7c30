package repo

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/internal/refuse"
)

// register gives the repository a swarm, the client a way to add agents, and this worktree its agent.
func (s *setup) register(ctx context.Context) (r *binding.Repository, agent string, err error) {
	enrolment, who := contexts.Enrolment{Token: s.EnrolmentToken()}, session.OperatorOnly
	if enrolment.Token != "" {
		who = session.NoToken
	}
	var replaced contexts.Enrolment
	err = s.Connected(who, func(ctx context.Context, c *client.Client, _ []string) (err error) {
		r, err = s.chooseSwarm(ctx, c, who)
		if err != nil {
			return err
		}
		if who == session.OperatorOnly {
			enrolment, err = s.newEnrolment(ctx, c, r.Swarm)
			if err != nil {
				return err
			}
		}
		err = r.Update(func(cluster *contexts.Cluster, _ *contexts.Worktree) {
			if len(cluster.Endpoints) == 0 {
				cluster.Endpoints, cluster.CA = s.Target.Endpoints, string(s.Target.CA)
			}
			enrolments := cluster.Repository(r.Swarm).Enrolments
			replaced, enrolments[s.host.Name] = enrolments[s.host.Name], enrolment
		})
		if err == nil && replaced.ID != 0 && who == session.OperatorOnly {
			// If this fails, the old token runs out by itself.
			_, _ = c.RevokeEnrolment(ctx, &api.RevokeEnrolmentRequest{Meta: &api.Meta{Swarm: r.Swarm}, EnrolmentId: replaced.ID})
		}
		return err
	})(s.Cmd, nil)
	if err != nil {
		return nil, "", err
	}
	agent, err = s.ensureAgent(ctx, r)
	if err != nil {
		return nil, "", err
	}
	if old := s.RepositoryOf(s.tree); old != nil && (old.ClusterID != r.ClusterID || old.Swarm != r.Swarm) {
		s.Notes.Line("ruche: this repository leaves swarm %s of cluster %s; set up its other clients again, and restart them",
			old.Swarm, old.ClusterID)
	}
	return r, agent, cmp.Or(
		s.tree.Set(ctx, binding.SettingContext, r.ContextPath),
		s.tree.Set(ctx, binding.SettingCluster, r.ClusterID), s.tree.Set(ctx, binding.SettingSwarm, r.Swarm),
	)
}

// chooseSwarm joins an existing swarm only if it was named or set up before, since another repository may have the same name.
func (s *setup) chooseSwarm(ctx context.Context, c *client.Client, who session.Role) (*binding.Repository, error) {
	r := &binding.Repository{Tree: s.tree, Swarm: strings.ToLower(s.Swarm), Timeout: s.Timeout}
	path, err := s.ContextPath()
	if err == nil {
		r.ContextPath, err = filepath.Abs(path)
	}
	if err == nil {
		r.ClusterID, err = dialer.ClusterOf(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	if old := s.tree.Setting(binding.SettingSwarm); r.Swarm == "" && old != "" {
		// A restored cluster has a new id, and the same swarms.
		r.Swarm = old
		if cluster, err := r.Load(); r.ClusterID != s.tree.Setting(binding.SettingCluster) && (err != nil || len(r.Agents(cluster)) == 0) {
			r.Swarm = ""
		}
	}
	create := func(name string) error {
		r.Swarm = name
		_, err := c.CreateSwarm(ctx, &api.CreateSwarmRequest{Name: name})
		return err
	}
	switch {
	case who != session.OperatorOnly && r.Swarm == "":
		return nil, refuse.Invalid("RUCHE_ENROLMENT_TOKEN is set, so give --swarm, the swarm that it is for")
	case who != session.OperatorOnly:
		return r, nil
	case r.Swarm == "":
		return r, binding.FirstFree(binding.NameFrom(s.tree.Repository(), "repository"), create)
	}
	if err := create(r.Swarm); api.ReasonOf(err) != api.ReasonAlreadyExists {
		return r, err
	}
	return r, nil
}

func (s *setup) newEnrolment(ctx context.Context, c *client.Client, swarm string) (contexts.Enrolment, error) {
	token, hash := client.NewToken()
	req := &api.CreateEnrolmentRequest{
		Meta: &api.Meta{Swarm: swarm}, TokenHash: hash, NamePrefix: s.host.Name, Groups: []string{"all"},
		Count: binding.MaxNameTries, Ttl: durationpb.New(365 * 24 * time.Hour),
		// Only a reviewer of a queue can see a task before taking it.
		Grants: []*api.Grant{{Action: api.Action_ACTION_REVIEW, Pattern: "queue:*"}},
	}
	for _, action := range []api.Action{
		api.Action_ACTION_SEND, api.Action_ACTION_READ, api.Action_ACTION_WRITE, api.Action_ACTION_TAKE, api.Action_ACTION_CLAIM,
	} {
		req.Grants = append(req.Grants, &api.Grant{Action: action, Pattern: "*"})
	}
	res, err := c.CreateEnrolment(ctx, req)
	return contexts.Enrolment{ID: res.GetEnrolment().GetId(), Token: token}, err
}

// ensureAgent returns the client's first agent in this worktree. It drops those whose tokens no longer work,
// so that new ones take their seats, and retires the agents of deleted worktrees.
func (s *setup) ensureAgent(ctx context.Context, r *binding.Repository) (string, error) {
	cluster, err := r.Load()
	if err != nil {
		return "", err
	}
	for seat := range r.Agents(cluster) {
		if seat.Client() != s.host.Name || !binding.IsRevoked(checkSeat(ctx, r, seat)) {
			continue
		}
		if err := r.Update(func(_ *contexts.Cluster, w *contexts.Worktree) { delete(w.Agents, seat) }); err != nil {
			return "", err
		}
	}
	c, err := r.SeatClient(ctx, contexts.SeatOf(s.host.Name, 1))
	if err != nil {
		return "", err
	}
	defer c.Close()
	r.RetireDeleted(ctx, c)
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	return caller.GetAgent().GetName(), err
}

func checkSeat(ctx context.Context, r *binding.Repository, seat contexts.Seat) error {
	c, err := r.SeatClient(ctx, seat)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.GetCaller(ctx, &api.GetCallerRequest{})
	return err
}
