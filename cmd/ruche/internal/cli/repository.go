package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/saved"
	"github.com/ruchehq/ruche/cmd/ruche/internal/worktree"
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
}

// repositoryOf returns nil unless the tree's repository has been set up.
func (a *app) repositoryOf(tree *worktree.Tree) *repository {
	if tree == nil || tree.Setting(settingSwarm) == "" {
		return nil
	}
	return &repository{tree, tree.Setting(settingCluster), tree.Setting(settingSwarm), cmp.Or(a.env.GetString("context"), tree.Setting(settingContext))}
}

// findTree returns the worktree of the first folder that is in one. A host may leave a variable unset or unexpanded.
func findTree(ctx context.Context, dirs ...string) (*worktree.Tree, error) {
	for _, dir := range append(dirs, ".") {
		if _, missing := os.Stat(dir); missing == nil {
			return worktree.Find(ctx, dir)
		}
	}
	return nil, os.ErrNotExist
}

func (r *repository) load() (*saved.Cluster, error) {
	known, err := saved.Load(r.contextPath)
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

func (r *repository) update(change func(*saved.Cluster, *saved.Worktree)) error {
	return saved.Update(r.contextPath, func(known *saved.Context) {
		cluster := known.Ensure(r.clusterID)
		change(cluster, cluster.Repository(r.swarm).Worktree(r.GitDir))
	})
}

// agents returns this worktree's, by client.
func (r *repository) agents(cluster *saved.Cluster) map[string]string {
	return cluster.Repository(r.swarm).Worktree(r.GitDir).Agents
}

// dialRepository ignores the tokens and endpoints in the environment, which every worktree would share.
func (a *app) dialRepository(ctx context.Context, r *repository, cluster *saved.Cluster, token string) (*client.Client, error) {
	config := client.Config{Endpoints: cluster.Endpoints, CA: []byte(cluster.CA), Timeout: a.timeout}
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

// worktreeClient acts as a client's agent in a worktree, and adds that agent if it is the first time.
// With no client's name, any that is set up will do.
func (a *app) worktreeClient(ctx context.Context, r *repository, host string) (*client.Client, error) {
	cluster, err := r.load()
	if err != nil {
		return nil, err
	}
	if host == "" {
		hosts := slices.Concat(slices.Sorted(maps.Keys(r.agents(cluster))), slices.Sorted(maps.Keys(cluster.Repository(r.swarm).Enrolments)))
		host = cmp.Or(append(hosts, "claude")...)
	}
	if r.agents(cluster)[host] == "" {
		if _, err := a.enrolWorktree(ctx, r, cluster, host); err != nil {
			return nil, err
		}
		if cluster, err = r.load(); err != nil {
			return nil, err
		}
	}
	name := r.agents(cluster)[host]
	token := cluster.Agents[saved.AgentKey(r.swarm, name)]
	if token == "" {
		// A new agent in its place would undo the revocation.
		return nil, refuse.With(api.ReasonUnauthenticated, "%s, this worktree's agent, has been revoked; ruche setup %s here adds a new one", name, host)
	}
	return a.dialRepository(ctx, r, cluster, token)
}

// enrolWorktree saves the token before the cluster hears of it, so bridges that start together, or crash, end up with one agent.
func (a *app) enrolWorktree(ctx context.Context, r *repository, cluster *saved.Cluster, host string) (name string, err error) {
	enrolment := cluster.Repository(r.swarm).Enrolments[host].Token
	if enrolment == "" {
		return "", refuse.With(api.ReasonUnauthenticated, "this repository is not set up for %s; run in it: ruche setup %[1]s", host)
	}
	c, err := a.dialRepository(ctx, r, cluster, enrolment)
	if err != nil {
		return "", err
	}
	defer c.Close()
	token := secret.New()
	err = r.update(func(_ *saved.Cluster, w *saved.Worktree) {
		if name = w.Agents[host]; name == "" {
			token = cmp.Or(w.Pending[host], token)
			w.Pending[host] = token
		}
	})
	if err != nil || name != "" {
		return name, err
	}
	agent, err := enrolUnder(ctx, c, nameFrom(host+"-"+r.Label(), host), token)
	if err != nil {
		// An earlier enrolment token may have got this one accepted, and the reply been lost.
		if agent = a.ownerOf(ctx, r, cluster, token); agent == nil {
			return "", err
		}
	}
	if agent.Swarm != r.swarm {
		return "", refuse.Invalid("the enrolment token is for swarm %s, not %s; give --swarm %[1]s", agent.Swarm, r.swarm)
	}
	return agent.Name, r.update(func(cluster *saved.Cluster, w *saved.Worktree) {
		w.Agents[host], cluster.Agents[saved.AgentKey(r.swarm, agent.Name)] = agent.Name, token
		delete(w.Pending, host)
	})
}

// ownerOf returns nil unless the cluster knows the token.
func (a *app) ownerOf(ctx context.Context, r *repository, cluster *saved.Cluster, token string) *api.Agent {
	c, err := a.dialRepository(ctx, r, cluster, token)
	if err != nil {
		return nil
	}
	defer c.Close()
	caller, _ := c.GetCaller(ctx, &api.GetCallerRequest{})
	return caller.GetAgent()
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
