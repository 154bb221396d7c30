package binding

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
)

// SeatClient acts as the agent of one of the worktree's seats, and adds that agent if it is the first time.
func (r *Repository) SeatClient(ctx context.Context, seat contexts.Seat) (*client.Client, error) {
	cluster, err := r.Load()
	if err != nil {
		return nil, err
	}
	if r.Agents(cluster)[seat] == "" {
		if err := r.enrolWorktree(ctx, cluster, seat); err != nil {
			return nil, err
		}
		cluster, err = r.Load()
		if err != nil {
			return nil, err
		}
	}
	name := r.Agents(cluster)[seat]
	token := cluster.Agents[contexts.AgentKey(r.Swarm, name)]
	if token == "" {
		// A new agent in its place would undo the revocation.
		return nil, refuse.With(api.ReasonUnauthenticated, "%s, this worktree's agent, has been revoked; ruche setup %s here adds a new one",
			name, seat.Client())
	}
	return r.Dial(ctx, cluster, token)
}

// enrolWorktree saves the token before the cluster hears of it, so bridges that start together, or crash, end up with one agent.
func (r *Repository) enrolWorktree(ctx context.Context, cluster *contexts.Cluster, seat contexts.Seat) error {
	host := seat.Client()
	enrolment := cluster.Repository(r.Swarm).Enrolments[host].Token
	if enrolment == "" {
		return refuse.With(api.ReasonUnauthenticated, "this repository is not set up for %s; run in it: ruche setup %[1]s", host)
	}
	c, err := r.Dial(ctx, cluster, enrolment)
	if err != nil {
		return err
	}
	defer c.Close()
	token, filled := secret.New(), false
	err = r.Update(func(_ *contexts.Cluster, w *contexts.Worktree) {
		filled = w.Agents[seat] != ""
		if !filled {
			token = cmp.Or(w.Pending[seat], token)
			w.Pending[seat] = token
		}
	})
	if err != nil || filled {
		return err
	}
	agent, err := enrolUnder(ctx, c, NameFrom(host+"-"+r.Label(), host), token)
	if err != nil {
		// An earlier enrolment token may have got this one accepted, and the reply been lost.
		agent = r.ownerOf(ctx, cluster, token)
		if agent == nil {
			return err
		}
	}
	if agent.Swarm != r.Swarm {
		return refuse.Invalid("the enrolment token is for swarm %s, not %s; give --swarm %[1]s", agent.Swarm, r.Swarm)
	}
	return r.Update(func(cluster *contexts.Cluster, w *contexts.Worktree) {
		w.Agents[seat], cluster.Agents[contexts.AgentKey(r.Swarm, agent.Name)] = agent.Name, token
		delete(w.Pending, seat)
	})
}

// ownerOf returns the agent that has a token, or nil if the cluster does not know the token.
func (r *Repository) ownerOf(ctx context.Context, cluster *contexts.Cluster, token string) (agent *api.Agent) {
	_ = r.askWith(ctx, cluster, token, func(c *client.Client) error {
		caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
		agent = caller.GetAgent()
		return err
	})
	return agent
}

func enrolUnder(ctx context.Context, c *client.Client, name, token string) (agent *api.Agent, err error) {
	enrol := func(name string) error {
		res, err := c.Enrol(ctx, &api.EnrolRequest{Name: name, TokenHash: secret.HexHash(token)})
		agent = res.GetAgent()
		return err
	}
	err = FirstFree(name, enrol)
	if api.ReasonOf(err) == api.ReasonForbidden {
		// Someone else's token may demand another prefix.
		err = enrol("")
	}
	if reason := api.ReasonOf(err); reason == api.ReasonForbidden || reason == api.ReasonUnauthenticated {
		cause, _, _ := strings.Cut(exit.AsRefusal(err).Message, "; ")
		return nil, refuse.With(api.ReasonUnauthenticated, "this worktree could not get an agent: %s; run ruche setup here again", cause)
	}
	return agent, err
}

// FirstFree tries a name, and then that name with -2, -3 and so on.
func FirstFree(name string, try func(string) error) error {
	err := try(name)
	for n := 2; n <= MaxNameTries && api.ReasonOf(err) == api.ReasonAlreadyExists; n++ {
		err = try(fmt.Sprint(name, "-", n))
	}
	return err
}

var notInNames = regexp.MustCompile(`[^a-z0-9._]+`)

// NameFrom makes a valid name for an agent or a swarm out of a folder's.
func NameFrom(text, otherwise string) string {
	name := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(text), "-"), "-._")
	name = strings.Trim(fmt.Sprintf("%.40s", name), "-")
	return cmp.Or(name, otherwise)
}

// AnyClient returns a client that is set up, preferring one that has an agent in this worktree.
func (r *Repository) AnyClient(cluster *contexts.Cluster) string {
	if seats := slices.Sorted(maps.Keys(r.Agents(cluster))); len(seats) > 0 {
		return seats[0].Client()
	}
	return cmp.Or(append(slices.Sorted(maps.Keys(cluster.Repository(r.Swarm).Enrolments)), "claude")...)
}
