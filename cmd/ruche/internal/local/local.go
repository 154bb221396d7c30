// Package local runs a whole cluster in one process, on loopback, for "ruche up" and "ruche service".
// It builds the cluster as an operator would, through package node, and prints nothing.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	startTimeout = 2 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// Options says where the cluster lives.
type Options struct {
	Dir string
	// Nodes and Port may be 0, for what the folder has or else the default.
	Nodes, Port int
	LogLevel    hclog.Level
	// Ready is called once every node is a healthy voter. An error from it stops the cluster.
	Ready func(Cluster) error
}

// Cluster is a running cluster.
type Cluster struct {
	Nodes         []node.Identity
	OperatorToken string
	LogPath       string
	// Upgraded is set if this run raised the cluster's feature level.
	Upgraded bool
}

// URLs returns where the nodes take requests.
func (c Cluster) URLs() (urls []string) {
	for _, n := range c.Nodes {
		urls = append(urls, n.URL)
	}
	return urls
}

// Run creates or resumes the cluster in a folder. It returns nil once ctx ends, or the failure of any node.
func Run(ctx context.Context, o Options) error {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return fmt.Errorf("%w; give --data-dir a folder that you can write to", err)
	}
	if err := checkFolder(o.Dir); err != nil {
		return err
	}
	held, err := os.OpenFile(filepath.Join(o.Dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := lock(held); err != nil {
		return err
	}
	r := &run{dir: o.Dir, Cluster: Cluster{LogPath: filepath.Join(o.Dir, logFile)}}
	r.layout, err = loadLayout(o)
	if err != nil {
		return err
	}
	if err := r.layout.checkPorts(); err != nil {
		return err
	}
	log, err := os.OpenFile(r.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	r.logger = hclog.New(&hclog.LoggerOptions{Output: log, Level: o.LogLevel})

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r.stop = stop
	err = r.start(running)
	if err == nil {
		err = o.Ready(r.Cluster)
	}
	if err != nil {
		stop(err)
	}
	r.serving.Wait()
	if cause := context.Cause(running); !errors.Is(cause, context.Cause(ctx)) {
		return cause
	}
	return nil
}

// run is a cluster from its start until it stops.
type run struct {
	Cluster
	dir     string
	layout  layout
	logger  hclog.Logger
	serving sync.WaitGroup
	// stop ends every node. Its first cause is the one that is reported.
	stop context.CancelCauseFunc
}

// start serves the nodes that exist, since a join needs their quorum, and then adds the rest.
func (r *run) start(ctx context.Context) error {
	if err := r.bootstrap(); err != nil {
		return err
	}
	r.OperatorToken = r.layout.OperatorToken
	var missing []node.Settings
	for i := range r.layout.Nodes {
		settings := r.layout.settings(r.dir, i)
		switch id, err := node.Identify(settings.DataDir); {
		case errors.Is(err, node.ErrEmpty):
			missing = append(missing, settings)
		case err != nil:
			return err
		default:
			r.serve(ctx, settings, id)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if len(r.Nodes) == 0 {
		return fmt.Errorf("the nodes' folders are gone from %s; put them back, or delete it to start a new cluster", r.dir)
	}
	c, err := client.Connect(ctx, client.Config{Endpoints: r.URLs(), Token: r.OperatorToken})
	if err != nil {
		return err
	}
	defer c.Close()
	for _, settings := range missing {
		if err := r.join(ctx, c, settings); err != nil {
			return fmt.Errorf("add node %s: %w", settings.Name, err)
		}
	}
	if err := r.awaitHealthy(ctx, c); err != nil {
		return err
	}
	return r.upgrade(ctx, c)
}

// bootstrap creates the first node, unless the layout shows that it exists.
func (r *run) bootstrap() error {
	if r.layout.OperatorToken != "" {
		return nil
	}
	if err := r.layout.save(r.dir); err != nil {
		return err
	}
	// A first node whose token was never saved has never served, and nobody could use it.
	first := r.layout.settings(r.dir, 0)
	if err := os.RemoveAll(first.DataDir); err != nil {
		return err
	}
	founded, err := node.Init(first)
	if err != nil {
		return err
	}
	r.layout.OperatorToken = founded.OperatorToken
	return r.layout.save(r.dir)
}

func (r *run) join(ctx context.Context, c *client.Client, settings node.Settings) error {
	invite, _, err := node.Invite(ctx, c, startTimeout)
	if err != nil {
		return err
	}
	id, err := node.Join(ctx, settings, invite)
	if err != nil {
		return err
	}
	r.serve(ctx, settings, id)
	return nil
}

// serve returns once the node listens, or the cluster has stopped.
func (r *run) serve(ctx context.Context, settings node.Settings, id node.Identity) {
	listening, ended := make(chan struct{}), make(chan struct{})
	r.serving.Go(func() {
		defer close(ended)
		err := node.Serve(ctx, node.ServeOptions{
			DataDir: settings.DataDir, Logger: r.logger.Named(id.Name), Ready: func() { close(listening) },
			MinFree: node.DefaultMinFree, VerifyEvery: node.DefaultVerifyEvery,
		})
		if errors.Is(err, cluster.ErrRemoved) {
			// The others go on without it.
			r.logger.Named(id.Name).Warn("not running", "cause", err)
		} else if err != nil {
			r.stop(fmt.Errorf("node %s: %w", id.Name, err))
		}
	})
	select {
	case <-listening:
		r.Nodes = append(r.Nodes, id)
	case <-ended:
	case <-ctx.Done():
	}
}

func (r *run) awaitHealthy(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	lags := func(n *api.Node) bool { return !n.Voter || !n.Healthy }
	for {
		status, err := c.GetStatus(ctx, &api.GetStatusRequest{})
		if err != nil {
			return fmt.Errorf("the nodes did not all become healthy voters (%w); see %s", err, r.LogPath)
		}
		// Nodes that an operator joined from outside may well be down.
		ours := slices.DeleteFunc(status.Nodes, func(n *api.Node) bool { return !slices.Contains(r.URLs(), n.Url) })
		if status.Coordinator != "" && !slices.ContainsFunc(ours, lags) {
			return nil
		}
		sleep.For(ctx, pollInterval)
	}
}

// upgrade raises the feature level of a cluster that an earlier release made. Its nodes all run
// in this process, so no rolling upgrade is under way, unless an operator has joined others.
func (r *run) upgrade(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	holdsBack := func(n *api.Node) bool { return n.Level < store.Level && !slices.Contains(r.URLs(), n.Url) }
	for {
		status, err := c.GetStatus(ctx, &api.GetStatusRequest{})
		if err != nil {
			return fmt.Errorf("raise the feature level: %w; see %s", err, r.LogPath)
		}
		if status.Level >= store.Level || slices.ContainsFunc(status.Nodes, holdsBack) {
			return nil
		}
		// The cluster learns each node's level a moment after the node starts.
		raised, err := c.RaiseLevel(ctx, &api.RaiseLevelRequest{})
		if err != nil && api.ReasonOf(err) != api.ReasonUnsafeChange {
			return fmt.Errorf("raise the feature level: %w; see %s", err, r.LogPath)
		}
		r.Upgraded = r.Upgraded || raised.GetLevel() > raised.GetPreviousLevel()
		sleep.For(ctx, pollInterval)
	}
}
