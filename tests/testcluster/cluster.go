// Package testcluster runs whole nodes inside a test's process, on loopback,
// with real storage and TLS, and lets the test stop them and cut them off.
package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/transport"
)

// patience bounds a wait for something that must happen. It is no measure of speed.
const patience = time.Minute

// Options shape a cluster.
type Options struct {
	Nodes         int
	SnapshotBytes int64
	// TLS serves the client ports with the cluster's CA.
	TLS bool
	// These are as in cluster.Config and transport.Config.
	VerifyEvery, CallerTimeout, ElectionTimeout time.Duration
	Drain                                       bool
	Proxy                                       transport.Proxy
}

// Cluster is a running cluster. The test's cleanup stops it.
type Cluster struct {
	Nodes         []*Node
	CA            *pki.CA
	OperatorToken string
	Operator      *client.Client

	t       testing.TB
	options Options
	log     hclog.Logger
	logs    *logBuffer
	made    int
}

// Start returns once every node is a healthy voter.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, options: options, OperatorToken: secret.New(), logs: &logBuffer{}}
	c.log = hclog.New(&hclog.LoggerOptions{Output: &c.logs.text, Mutex: c.logs})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the nodes' logs:\n%s", c.Logs())
		}
	})
	id := secret.New()[6:22]
	var err error
	c.CA, err = pki.NewCA(id)
	c.must(err)
	first := c.NewNode()
	genesis := fsm.Genesis(id, pki.Hash(c.CA.Cert), secret.Hash(c.OperatorToken), first.Member())
	c.must(cluster.Bootstrap(first.Dir, first.Key.NodeID(), genesis))
	first.Start()
	c.Operator = c.Connect(c.OperatorToken)
	for len(c.Nodes) < options.Nodes {
		c.Join().Start()
	}
	c.AwaitHealthy()
	// The first connection would take some seconds to hear of the other nodes.
	c.Operator.Close()
	c.Operator = c.Connect(c.OperatorToken)
	return c
}

type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

// Logs returns what the nodes have logged.
func (c *Cluster) Logs() string {
	c.logs.Lock()
	defer c.logs.Unlock()
	return c.logs.text.String()
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// NewNode makes ports, a key and an empty folder for a node that has not joined.
func (c *Cluster) NewNode() *Node {
	c.t.Helper()
	key, err := pki.NewKey()
	c.must(err)
	c.made++
	n := &Node{Name: fmt.Sprint("n", c.made), Dir: c.t.TempDir(), KeysDir: c.t.TempDir(), Key: key, cluster: c}
	c.must(c.CA.Save(n.KeysDir))
	n.ElectionTimeout = c.options.ElectionTimeout
	n.Move()
	c.t.Cleanup(func() {
		if err := n.Stop(); err != nil {
			c.t.Errorf("%s: %v", n.Name, err)
		}
	})
	c.Nodes = append(c.Nodes, n)
	return n
}

// Invite returns the secret of a new invite.
func (c *Cluster) Invite() string {
	c.t.Helper()
	invite, hash := client.NewToken()
	_, err := c.Operator.CreateInvite(context.Background(), &api.CreateInviteRequest{SecretHash: hash})
	c.must(err)
	return invite
}

// Join adds a member, and leaves it to the caller to start.
func (c *Cluster) Join() *Node {
	c.t.Helper()
	invite, n := c.Invite(), c.NewNode()
	c.Eventually("the join to be accepted", func() bool {
		_, err := transport.Join(context.Background(), c.Leader().Peers.Addr(), pki.Hash(c.CA.Cert), invite, n.Key, n.Member())
		return err == nil
	})
	c.must(cluster.PrepareJoin(n.Dir, n.Key.NodeID()))
	return n
}

// Config is for a client of the whole cluster or, if any are given, of only those nodes.
func (c *Cluster) Config(token string, only ...*Node) client.Config {
	config := client.Config{Token: token, CA: c.CA.PEM(), Timeout: patience, FixedEndpoints: len(only) > 0}
	if len(only) == 0 {
		only = c.Nodes
	}
	for _, n := range only {
		config.Endpoints = append(config.Endpoints, n.URL)
	}
	return config
}

// Connect returns a client with Config.
func (c *Cluster) Connect(token string, only ...*Node) *client.Client {
	c.t.Helper()
	return c.ConnectWith(c.Config(token, only...))
}

// ConnectWith returns a client that the test's cleanup closes.
func (c *Cluster) ConnectWith(config client.Config) (connected *client.Client) {
	c.t.Helper()
	c.Eventually("a node to answer", func() bool {
		var err error
		if connected, err = client.Connect(context.Background(), config); api.ReasonOf(err) != api.ReasonNoCoordinator {
			c.must(err)
		}
		return err == nil
	})
	c.t.Cleanup(connected.Close)
	return connected
}

// AddAgent registers an agent with the default grants, and returns its token.
func (c *Cluster) AddAgent(name string, groups ...string) string {
	c.t.Helper()
	return c.AddAgentIn("", name, groups...)
}

// AddNeighbour creates a swarm with one agent, both of this name, and returns the agent's token.
func (c *Cluster) AddNeighbour(name string) string {
	c.t.Helper()
	_, err := c.Operator.CreateSwarm(context.Background(), &api.CreateSwarmRequest{Name: name})
	c.must(err)
	return c.AddAgentIn(name, name)
}

// AddAgentIn is AddAgent for any swarm.
func (c *Cluster) AddAgentIn(swarm, name string, groups ...string) string {
	c.t.Helper()
	token, hash := client.NewToken()
	req := &api.AddAgentRequest{Meta: &api.Meta{Swarm: swarm}, Name: name, TokenHash: hash, Groups: groups}
	_, err := c.Operator.AddAgent(context.Background(), req)
	c.must(err)
	return token
}

// AddGroup registers so many agents in one group, and returns their tokens.
func (c *Cluster) AddGroup(group string, count int) []string {
	c.t.Helper()
	tokens, errs := make([]string, count), make([]error, count)
	var adding sync.WaitGroup
	for i := range tokens {
		req := &api.AddAgentRequest{Name: fmt.Sprint(group, i), Groups: []string{group}}
		tokens[i], req.TokenHash = client.NewToken()
		adding.Go(func() { _, errs[i] = c.Operator.AddAgent(context.Background(), req) })
	}
	adding.Wait()
	c.must(errors.Join(errs...))
	return tokens
}

// Status returns the coordinator's view, once there is one.
func (c *Cluster) Status() (status *api.GetStatusResponse) {
	c.t.Helper()
	c.Eventually("a coordinator", func() bool {
		var err error
		status, err = c.Operator.GetStatus(context.Background(), &api.GetStatusRequest{})
		c.must(err)
		return status.Coordinator != ""
	})
	return status
}

// Leader returns the coordinator, once there is one.
func (c *Cluster) Leader() *Node {
	c.t.Helper()
	name := c.Status().Coordinator
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// Others returns every node but one.
func (c *Cluster) Others(but *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n == but })
}

// AwaitHealthy returns once every member is a healthy voter.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	c.Eventually("every node to be a healthy voter", func() bool {
		return !slices.ContainsFunc(c.Status().Nodes, func(n *api.Node) bool { return !n.Voter || !n.Healthy })
	})
}

// Eventually polls until a condition holds, and fails the test if it never does.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// SetSnapshotBytes applies to nodes that start from now on.
func (c *Cluster) SetSnapshotBytes(bytes int64) {
	c.options.SnapshotBytes = bytes
}
