// Package contexts keeps the command line's context: the clusters that this user
// has set up, and the tokens for each. It never touches the network.
package contexts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/lockedfile"

	"github.com/ruchehq/ruche/internal/wire"
)

// Context holds every saved cluster, so that switching to another loses no token.
type Context struct {
	// Current is the id of the cluster to use when no endpoints are given.
	Current  string              `json:"current"`
	Clusters map[string]*Cluster `json:"clusters"`
}

// Cluster is how to reach one cluster, and who to be there.
type Cluster struct {
	Endpoints []string `json:"endpoints"`
	// CA is in PEM.
	CA            string `json:"ca,omitempty"`
	OperatorToken string `json:"operatorToken,omitempty"`
	// Agents maps an [AgentKey] to its token.
	Agents map[string]string `json:"agents,omitempty"`
	// Pending holds the tokens that were offered to the cluster with no answer yet.
	Pending map[string]string `json:"pending,omitempty"`
	// Repositories is keyed by swarm.
	Repositories map[string]*Repository `json:"repositories,omitempty"`
}

// DefaultPath is where the context lives unless the user says otherwise.
func DefaultPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the saved context (%w); set RUCHE_CONTEXT to a file", err)
	}
	return filepath.Join(dir, "ruche", "context.json"), nil
}

// Load reads a context. A file that does not exist is an empty one.
func Load(path string) (*Context, error) {
	c := &Context{}
	if err := ReadJSON(path, c); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the saved context: %w; repair it, or set RUCHE_CONTEXT to another file", err)
	}
	maps.DeleteFunc(c.Clusters, func(_ string, cluster *Cluster) bool { return cluster == nil })
	return c, nil
}

// Update changes a context under a lock, so that processes which update it together lose nothing.
func Update(path string, change func(*Context)) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("save the context: %w", err)
	}
	unlock, err := lockedfile.MutexAt(path + ".lock").Lock()
	if err != nil {
		return fmt.Errorf("save the context: %w", err)
	}
	defer unlock()
	c, err := Load(path)
	if err != nil {
		return err
	}
	change(c)
	if err := WriteJSON(path, c); err != nil {
		return fmt.Errorf("save the context: %w", err)
	}
	return nil
}

// Ensure returns a cluster's entry, ready to change, and adds it if need be.
func (c *Context) Ensure(id string) *Cluster {
	cluster := entry(&c.Clusters, id)
	initMap(&cluster.Agents)
	initMap(&cluster.Pending)
	return cluster
}

// CAFor returns the CAs of the clusters that were saved with any of these endpoints.
func (c *Context) CAFor(endpoints []string) string {
	var all strings.Builder
	for _, cluster := range c.Clusters {
		if slices.ContainsFunc(endpoints, func(url string) bool { return slices.Contains(cluster.Endpoints, url) }) {
			all.WriteString(cluster.CA)
		}
	}
	return all.String()
}

// At returns the id of the cluster that was saved with one of these endpoints or, with none, of the current one. It may be empty.
func (c *Context) At(endpoints []string) string {
	for _, id := range append([]string{c.Current}, slices.Sorted(maps.Keys(c.Clusters))...) {
		cluster := c.Clusters[id]
		if len(endpoints) == 0 || cluster != nil &&
			slices.ContainsFunc(endpoints, func(url string) bool { return slices.Contains(cluster.Endpoints, wire.CompleteURL(url)) }) {
			return id
		}
	}
	return ""
}

// CAs returns those of all the clusters.
func (c *Context) CAs() string {
	var all strings.Builder
	for _, cluster := range c.Clusters {
		all.WriteString(cluster.CA)
	}
	return all.String()
}

// AddEndpoints adds those that the cluster lacks.
func (c *Cluster) AddEndpoints(urls ...string) {
	for _, url := range urls {
		if !slices.Contains(c.Endpoints, url) {
			c.Endpoints = append(c.Endpoints, url)
		}
	}
}

// ForgetSwarm drops all the tokens of a swarm.
func (c *Cluster) ForgetSwarm(swarm string) {
	inSwarm := func(key, _ string) bool { return strings.HasPrefix(key, AgentKey(swarm, "")) }
	maps.DeleteFunc(c.Agents, inSwarm)
	maps.DeleteFunc(c.Pending, inSwarm)
	delete(c.Repositories, swarm)
}

// AgentKey names an agent within a cluster. Like the cluster, it ignores case and takes "" for the default swarm.
func AgentKey(swarm, name string) string {
	return strings.ToLower(cmp.Or(swarm, wire.DefaultSwarm) + "/" + name)
}

// AgentNames lists, in order, the agents of a swarm whose tokens are here. The cluster may be nil.
func (c *Cluster) AgentNames(swarm string) (names []string) {
	if c == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(c.Agents)) {
		if name, ok := strings.CutPrefix(key, AgentKey(swarm, "")); ok {
			names = append(names, name)
		}
	}
	return names
}
