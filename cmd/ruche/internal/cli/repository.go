package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
)

// What ruche setup keeps in a repository's git config. None of it is secret. The context's
// path is there because hosts and git hooks do not get the user's environment.
const (
	settingCluster = "cluster"
	settingSwarm   = "swarm"
	settingContext = "context"
)

// forWorktreeAgent says why flags cannot move a worktree's agent.
const forWorktreeAgent = "without --as or a token, since a worktree's agent stays with its repository's cluster and swarm"

// mostNameTries bounds the search for a name that is free.
const mostNameTries = 1000

// repository is a worktree of a repository that has been set up, and the way to its swarm.
type repository struct {
	*worktree.Tree
	clusterID, swarm, contextPath string
	// timeout is how long its clients keep trying while there is no coordinator.
	timeout time.Duration
}

// repositoryOf returns nil unless the tree's repository has been set up.
func (a *app) repositoryOf(tree *worktree.Tree) *repository {
	if tree == nil || tree.Setting(settingSwarm) == "" {
		return nil
	}
	return &repository{
		Tree: tree, clusterID: tree.Setting(settingCluster), swarm: tree.Setting(settingSwarm),
		contextPath: cmp.Or(a.env.GetString("context"), tree.Setting(settingContext)), timeout: a.timeout,
	}
}

// findTree returns the worktree that a session works in. dir is the folder that the host names, which may be
// empty or unexpanded, and project the one where Claude Code was started. Claude Code leaves that as it
// was when it enters another worktree, so dir wins unless it has left the repository.
func findTree(ctx context.Context, dir, project string) (*worktree.Tree, error) {
	if _, err := os.Stat(dir); err != nil {
		dir = "."
	}
	tree, err := worktree.Find(ctx, dir)
	if project == "" {
		return tree, err
	}
	home, failure := worktree.Find(ctx, project)
	if failure != nil || err == nil && tree.SharesRepository(home) {
		return tree, err
	}
	return home, nil
}

func (r *repository) sessions() coding.Folder {
	return coding.Beside(r.contextPath)
}

func (r *repository) swarmID() coding.Swarm {
	return coding.Swarm{Cluster: r.clusterID, Name: r.swarm}
}

func (r *repository) load() (*contexts.Cluster, error) {
	known, err := contexts.Load(r.contextPath)
	if err != nil {
		return nil, err
	}
	cluster := known.Clusters[r.clusterID]
	if cluster == nil || len(cluster.Endpoints) == 0 {
		return nil, refuse.With(api.ReasonUnauthenticated, "%s no longer has this repository's cluster, %s; run ruche setup here again",
			r.contextPath, r.clusterID)
	}
	return cluster, nil
}

func (r *repository) update(change func(*contexts.Cluster, *contexts.Worktree)) error {
	return contexts.Update(r.contextPath, func(known *contexts.Context) {
		cluster := known.Ensure(r.clusterID)
		change(cluster, cluster.Repository(r.swarm).Worktree(r.GitDir))
	})
}

// agents returns this worktree's, by seat.
func (r *repository) agents(cluster *contexts.Cluster) map[contexts.Seat]string {
	return cluster.Repository(r.swarm).Worktree(r.GitDir).Agents
}

// dialRepository ignores the tokens and endpoints in the environment, which every worktree would share.
func (r *repository) dialRepository(ctx context.Context, cluster *contexts.Cluster, token string) (*client.Client, error) {
	config := client.Config{Endpoints: cluster.Endpoints, CA: []byte(cluster.CA), Timeout: r.timeout}
	endpoint, found, err := identifyPreferring(ctx, config, r.clusterID)
	switch {
	case err != nil:
		return nil, err
	case found.Header.GetClusterId() != r.clusterID:
		return nil, refuse.With(api.ReasonClusterChanged, "%s is now in cluster %s, and this repository was set up with %s; run ruche setup here again",
			endpoint, found.Header.GetClusterId(), r.clusterID)
	case inTheClear(endpoint):
		return nil, errInTheClear(endpoint)
	}
	config.Endpoints, config.Token = []string{endpoint}, token
	return dial(ctx, config)
}

// askAsAnyAgent makes a read that every agent of the swarm may make. It tries the tokens of the
// preferred agents first, and then the others, since some may have been revoked.
func (r *repository) askAsAnyAgent(ctx context.Context, cluster *contexts.Cluster, preferred []string, ask func(*client.Client) error) error {
	var err error = refuse.With(api.ReasonUnauthenticated, "no agent of swarm %s has a saved token; run ruche setup here again", r.swarm)
	for _, name := range slices.Concat(preferred, cluster.AgentNames(r.swarm)) {
		token := cluster.Agents[contexts.AgentKey(r.swarm, name)]
		if token != "" && api.ReasonOf(err) == api.ReasonUnauthenticated {
			err = r.askWith(ctx, cluster, token, ask)
		}
	}
	return err
}

func (r *repository) askWith(ctx context.Context, cluster *contexts.Cluster, token string, ask func(*client.Client) error) error {
	c, err := r.dialRepository(ctx, cluster, token)
	if err != nil {
		return err
	}
	defer c.Close()
	return ask(c)
}

// seatClient acts as the agent of one of the worktree's seats, and adds that agent if it is the first time.
func (r *repository) seatClient(ctx context.Context, seat contexts.Seat) (*client.Client, error) {
	cluster, err := r.load()
	if err != nil {
		return nil, err
	}
	if r.agents(cluster)[seat] == "" {
		if _, err := r.enrolWorktree(ctx, cluster, seat); err != nil {
			return nil, err
		}
		if cluster, err = r.load(); err != nil {
			return nil, err
		}
	}
	name := r.agents(cluster)[seat]
	token := cluster.Agents[contexts.AgentKey(r.swarm, name)]
	if token == "" {
		// A new agent in its place would undo the revocation.
		return nil, refuse.With(api.ReasonUnauthenticated, "%s, this worktree's agent, has been revoked; ruche setup %s here adds a new one",
			name, seat.Client())
	}
	return r.dialRepository(ctx, cluster, token)
}

// enrolWorktree saves the token before the cluster hears of it, so bridges that start together, or crash, end up with one agent.
func (r *repository) enrolWorktree(ctx context.Context, cluster *contexts.Cluster, seat contexts.Seat) (name string, err error) {
	host := seat.Client()
	enrolment := cluster.Repository(r.swarm).Enrolments[host].Token
	if enrolment == "" {
		return "", refuse.With(api.ReasonUnauthenticated, "this repository is not set up for %s; run in it: ruche setup %[1]s", host)
	}
	c, err := r.dialRepository(ctx, cluster, enrolment)
	if err != nil {
		return "", err
	}
	defer c.Close()
	token := secret.New()
	err = r.update(func(_ *contexts.Cluster, w *contexts.Worktree) {
		name = w.Agents[seat]
		if name == "" {
			token = cmp.Or(w.Pending[seat], token)
			w.Pending[seat] = token
		}
	})
	if err != nil || name != "" {
		return name, err
	}
	agent, err := enrolUnder(ctx, c, nameFrom(host+"-"+r.Label(), host), token)
	if err != nil {
		// An earlier enrolment token may have got this one accepted, and the reply been lost.
		if agent = r.ownerOf(ctx, cluster, token); agent == nil {
			return "", err
		}
	}
	if agent.Swarm != r.swarm {
		return "", refuse.Invalid("the enrolment token is for swarm %s, not %s; give --swarm %[1]s", agent.Swarm, r.swarm)
	}
	return agent.Name, r.update(func(cluster *contexts.Cluster, w *contexts.Worktree) {
		w.Agents[seat], cluster.Agents[contexts.AgentKey(r.swarm, agent.Name)] = agent.Name, token
		delete(w.Pending, seat)
	})
}

// ownerOf returns the agent that has a token, or nil if the cluster does not know the token.
func (r *repository) ownerOf(ctx context.Context, cluster *contexts.Cluster, token string) (agent *api.Agent) {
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
	if err = firstFree(name, enrol); api.ReasonOf(err) == api.ReasonForbidden {
		// Someone else's token may demand another prefix.
		err = enrol("")
	}
	if reason := api.ReasonOf(err); reason == api.ReasonForbidden || reason == api.ReasonUnauthenticated {
		cause, _, _ := strings.Cut(asRefusal(err).Message, "; ")
		return nil, refuse.With(api.ReasonUnauthenticated, "this worktree could not get an agent: %s; run ruche setup here again", cause)
	}
	return agent, err
}

// firstFree tries a name, and then that name with -2, -3 and so on.
func firstFree(name string, try func(string) error) error {
	err := try(name)
	for n := 2; n <= mostNameTries && api.ReasonOf(err) == api.ReasonAlreadyExists; n++ {
		err = try(fmt.Sprint(name, "-", n))
	}
	return err
}

var notInNames = regexp.MustCompile(`[^a-z0-9._]+`)

// nameFrom makes a valid name for an agent or a swarm out of a folder's.
func nameFrom(text, otherwise string) string {
	return cmp.Or(strings.Trim(fmt.Sprintf("%.40s", strings.Trim(notInNames.ReplaceAllString(strings.ToLower(text), "-"), "-._")), "-"), otherwise)
}

// liveAgents returns the swarm's agents that a running coding session acts as.
func (r *repository) liveAgents() []string {
	return agentsIn(r.sessions().Records(), r.swarmID(), func(s coding.Record) bool { return s.Live })
}
