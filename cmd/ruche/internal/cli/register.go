package cli

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/refuse"
)

// register gives the repository a swarm, the client a way to add agents, and this worktree its agent.
func (s *setup) register(ctx context.Context) (r *repository, agent string, err error) {
	enrolment, who := contexts.Enrolment{Token: s.enrolmentToken()}, operatorOnly
	if enrolment.Token != "" {
		who = noToken
	}
	var replaced contexts.Enrolment
	err = s.connected(who, func(ctx context.Context, c *client.Client, _ []string) (err error) {
		if r, err = s.chooseSwarm(ctx, c, who); err != nil {
			return err
		}
		if who == operatorOnly {
			if enrolment, err = s.newEnrolment(ctx, c, r.swarm); err != nil {
				return err
			}
		}
		err = r.update(func(cluster *contexts.Cluster, _ *contexts.Worktree) {
			if len(cluster.Endpoints) == 0 {
				cluster.Endpoints, cluster.CA = s.target.Endpoints, string(s.target.CA)
			}
			enrolments := cluster.Repository(r.swarm).Enrolments
			replaced, enrolments[s.host.Name] = enrolments[s.host.Name], enrolment
		})
		if err == nil && replaced.ID != 0 && who == operatorOnly {
			// If this fails, the old token runs out by itself.
			_, _ = c.RevokeEnrolment(ctx, &api.RevokeEnrolmentRequest{Meta: &api.Meta{Swarm: r.swarm}, EnrolmentId: replaced.ID})
		}
		return err
	})(s.cmd, nil)
	if err != nil {
		return nil, "", err
	}
	if agent, err = s.ensureAgent(ctx, r); err != nil {
		return nil, "", err
	}
	if old := s.repositoryOf(s.tree); old != nil && (old.clusterID != r.clusterID || old.swarm != r.swarm) {
		s.notes.Line("ruche: this repository leaves swarm %s of cluster %s; set up its other clients again, and restart them", old.swarm, old.clusterID)
	}
	return r, agent, cmp.Or(
		s.tree.Set(ctx, settingContext, r.contextPath), s.tree.Set(ctx, settingCluster, r.clusterID), s.tree.Set(ctx, settingSwarm, r.swarm),
	)
}

// chooseSwarm never joins a swarm by chance: another repository may have the same name.
func (s *setup) chooseSwarm(ctx context.Context, c *client.Client, who role) (*repository, error) {
	r := &repository{Tree: s.tree, swarm: strings.ToLower(s.swarm), timeout: s.timeout}
	path, err := s.contextPath()
	if err == nil {
		r.contextPath, err = filepath.Abs(path)
	}
	if err == nil {
		r.clusterID, err = clusterOf(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	if old := s.tree.Setting(settingSwarm); r.swarm == "" && old != "" {
		// A restored cluster has a new id, and the same swarms.
		r.swarm = old
		if cluster, err := r.load(); r.clusterID != s.tree.Setting(settingCluster) && (err != nil || len(r.agents(cluster)) == 0) {
			r.swarm = ""
		}
	}
	create := func(name string) error {
		r.swarm = name
		_, err := c.CreateSwarm(ctx, &api.CreateSwarmRequest{Name: name})
		return err
	}
	switch {
	case who != operatorOnly && r.swarm == "":
		return nil, refuse.Invalid("RUCHE_ENROLMENT_TOKEN is set, so give --swarm, the swarm that it is for")
	case who != operatorOnly:
		return r, nil
	case r.swarm == "":
		return r, firstFree(nameFrom(s.tree.Repository(), "repository"), create)
	}
	if err := create(r.swarm); api.ReasonOf(err) != api.ReasonAlreadyExists {
		return r, err
	}
	return r, nil
}

func (s *setup) newEnrolment(ctx context.Context, c *client.Client, swarm string) (contexts.Enrolment, error) {
	token, hash := client.NewToken()
	req := &api.CreateEnrolmentRequest{
		Meta: &api.Meta{Swarm: swarm}, TokenHash: hash, NamePrefix: s.host.Name, Groups: []string{"all"},
		Count: mostNameTries, Ttl: durationpb.New(365 * 24 * time.Hour),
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
func (s *setup) ensureAgent(ctx context.Context, r *repository) (string, error) {
	cluster, err := r.load()
	if err != nil {
		return "", err
	}
	for seat := range r.agents(cluster) {
		if seat.Client() != s.host.Name || !isRevoked(checkSeat(ctx, r, seat)) {
			continue
		}
		if err := r.update(func(_ *contexts.Cluster, w *contexts.Worktree) { delete(w.Agents, seat) }); err != nil {
			return "", err
		}
	}
	c, err := r.seatClient(ctx, contexts.SeatOf(s.host.Name, 1))
	if err != nil {
		return "", err
	}
	defer c.Close()
	r.retireDeleted(ctx, c)
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	return caller.GetAgent().GetName(), err
}

func checkSeat(ctx context.Context, r *repository, seat contexts.Seat) error {
	c, err := r.seatClient(ctx, seat)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.GetCaller(ctx, &api.GetCallerRequest{})
	return err
}

// isRevoked tells a token that has ended from one that is only held after a restore.
func isRevoked(err error) bool {
	return api.ReasonOf(err) == api.ReasonUnauthenticated && !strings.Contains(err.Error(), "admit-tokens")
}
