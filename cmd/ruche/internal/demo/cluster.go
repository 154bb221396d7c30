package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	pollInterval = 25 * time.Millisecond
	// Ports lie below those that systems give to outgoing connections, so that
	// a killed node finds its own still free.
	firstPort = 20000
	portCount = 10000
)

var nodeNames = []string{"n1", "n2", "n3"}

// cluster is three node processes, and the operator's client.
type cluster struct {
	children  *children
	endpoints []string
	operator  *client.Client
}

// build does what an operator would: init, then invite and join, and serve.
func (c *cluster) build(ctx context.Context) error {
	addrs, err := freeAddrs(2 * len(nodeNames))
	if err != nil {
		return err
	}
	var nodes []node.Settings
	for i, name := range nodeNames {
		nodes = append(nodes, node.Settings{
			DataDir: c.dataDir(name), Name: name, Addresses: node.Addresses{ClientAddr: addrs[2*i], PeerAddr: addrs[2*i+1]},
		})
		// Clients get every endpoint from the start, since one that knew only the first node could not fail over.
		c.endpoints = append(c.endpoints, "http://"+addrs[2*i])
	}
	if err := c.bootstrap(ctx, nodes[0]); err != nil {
		return fmt.Errorf("start node %s: %w", nodes[0].Name, err)
	}
	for _, settings := range nodes[1:] {
		if err := c.join(ctx, settings); err != nil {
			return fmt.Errorf("add node %s: %w", settings.Name, err)
		}
	}
	return nil
}

func (c *cluster) bootstrap(ctx context.Context, settings node.Settings) error {
	founded, err := node.Init(settings)
	if err != nil {
		return err
	}
	if err := c.serve(settings.Name); err != nil {
		return err
	}
	c.operator, err = c.connect(ctx, founded.OperatorToken)
	return err
}

func (c *cluster) join(ctx context.Context, settings node.Settings) error {
	invite, _, err := node.Invite(ctx, c.operator, 0)
	if err != nil {
		return err
	}
	if _, err := node.Join(ctx, settings, invite); err != nil {
		return err
	}
	return c.serve(settings.Name)
}

func (c *cluster) serve(name string) error {
	return c.children.start(name, nil, "serve", "--data-dir", c.dataDir(name))
}

func (c *cluster) dataDir(name string) string {
	return filepath.Join(c.children.dir, name)
}

func (c *cluster) connect(ctx context.Context, token string) (*client.Client, error) {
	return client.Connect(ctx, client.Config{Endpoints: c.endpoints, Token: token})
}

func (c *cluster) addAgent(ctx context.Context, name string) (token string, err error) {
	token, hash := client.NewToken()
	_, err = c.operator.AddAgent(ctx, &api.AddAgentRequest{Name: name, TokenHash: hash})
	return token, err
}

// awaitHealthy returns the status once all nodes are healthy voters, or else
// the last one after some time, for the caller to judge.
func (c *cluster) awaitHealthy(ctx context.Context) (*api.GetStatusResponse, error) {
	return c.awaitStatus(ctx, func(status *api.GetStatusResponse) bool { return len(unhealthy(status)) == 0 })
}

func hasCoordinator(status *api.GetStatusResponse) bool {
	return status.Coordinator != ""
}

func (c *cluster) awaitStatus(ctx context.Context, good func(*api.GetStatusResponse) bool) (*api.GetStatusResponse, error) {
	for start := time.Now(); ; {
		status, err := c.operator.GetStatus(ctx, &api.GetStatusRequest{})
		switch late := time.Since(start) > stepTimeout; {
		case err == nil && late && !hasCoordinator(status):
			return nil, errors.New("the nodes have elected no coordinator")
		case err != nil || late || good(status):
			return status, err
		}
		if !sleep.For(ctx, pollInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

func (c *cluster) close() {
	if c.operator != nil {
		c.operator.Close()
	}
}

// freeAddrs holds each port until it has them all, so that they differ.
func freeAddrs(count int) (addrs []string, err error) {
	for range 100 * count {
		var listener net.Listener
		listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+rand.N(portCount)))
		if err != nil {
			continue
		}
		defer listener.Close()
		addrs = append(addrs, listener.Addr().String())
		if len(addrs) == count {
			return addrs, nil
		}
	}
	return nil, fmt.Errorf("found too few free ports on loopback: %w", err)
}
