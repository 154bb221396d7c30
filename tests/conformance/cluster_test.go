//go:build system && unix

package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/tests/testbinary"
)

const (
	nodeCount = 3
	// The ports lie below those of the other system tests, and below those that systems give to outgoing connections.
	firstPort, portCount = 2000, 5000
	// formTimeout bounds the wait for a new cluster.
	formTimeout = 2 * time.Minute
)

// lastPort only rises, so no two clusters get the same port.
var lastPort atomic.Int32

func init() { lastPort.Store(rand.Int32N(portCount)) }

func freeAddr() (string, error) {
	for range portCount {
		addr := fmt.Sprint("127.0.0.1:", firstPort+lastPort.Add(1)%portCount)
		if listener, err := net.Listen("tcp", addr); err == nil {
			return addr, listener.Close()
		}
	}
	return "", errors.New("no port is free")
}

// cluster is three node processes.
type cluster struct {
	nodes         []*api.Endpoint
	processes     map[string]*exec.Cmd
	logPath       string
	operatorToken string
	operator      *client.Client
}

// startCluster returns once every node is a healthy voter.
func startCluster(dir string) (*cluster, error) {
	c := &cluster{processes: map[string]*exec.Cmd{}, logPath: filepath.Join(dir, "nodes.log"), operatorToken: secret.New()}
	err := c.startNodes(dir)
	if err == nil {
		err = c.awaitHealthy()
	}
	if err != nil {
		c.stop()
		return nil, fmt.Errorf("start a cluster: %w\n%s", err, tail(c.logPath))
	}
	return c, nil
}

func (c *cluster) startNodes(dir string) error {
	secretPath, tokenPath := filepath.Join(dir, "secret"), filepath.Join(dir, "token")
	err := errors.Join(os.WriteFile(secretPath, []byte(secret.New()), 0o600), os.WriteFile(tokenPath, []byte(c.operatorToken), 0o600))
	if err != nil {
		return err
	}
	logs, err := os.Create(c.logPath)
	if err != nil {
		return err
	}
	defer logs.Close()
	addrs := make([]string, 2*nodeCount)
	for i := range addrs {
		addrs[i], err = freeAddr()
		if err != nil {
			return err
		}
	}
	peers, clients := addrs[:nodeCount], addrs[nodeCount:]
	for i := range nodeCount {
		name := fmt.Sprint("n", i+1)
		cmd := exec.Command(binary, "serve", "--data-dir", filepath.Join(dir, name), "--name", name,
			"--client-addr", clients[i], "--peer-addr", peers[i], "--peers", strings.Join(peers, ","),
			"--bootstrap-expect", fmt.Sprint(nodeCount), "--cluster-secret-file", secretPath, "--operator-token-file", tokenPath)
		cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{"HOME=" + dir}, logs, testbinary.DieWithTests()
		if err := cmd.Start(); err != nil {
			return err
		}
		c.processes[name] = cmd
		c.nodes = append(c.nodes, &api.Endpoint{Node: name, Url: "http://" + clients[i]})
	}
	return nil
}

func (c *cluster) awaitHealthy() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), formTimeout)
	defer cancel()
	c.operator, err = c.connect(ctx, c.operatorToken, "")
	if err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(pollInterval) {
		// A node may refuse the token until it has caught up.
		status, _ := c.operator.GetStatus(ctx, &api.GetStatusRequest{})
		isUnready := func(n *api.Node) bool { return !n.Voter || !n.Healthy }
		if len(status.GetNodes()) == nodeCount && !slices.ContainsFunc(status.Nodes, isUnready) {
			return nil
		}
	}
	return errors.New("the nodes did not all become healthy voters")
}

// connect returns a client that calls the nodes directly.
func (c *cluster) connect(ctx context.Context, token, swarm string) (*client.Client, error) {
	config := client.Config{Token: token, Swarm: swarm, Timeout: formTimeout}
	for _, node := range c.nodes {
		config.Endpoints = append(config.Endpoints, node.Url)
	}
	return client.Connect(ctx, config)
}

// kill is kill -9. It returns once the process has ended.
func (c *cluster) kill(name string) {
	_ = c.processes[name].Process.Kill()
	_ = c.processes[name].Wait()
	delete(c.processes, name)
}

func (c *cluster) stop() {
	if c.operator != nil {
		c.operator.Close()
	}
	for name := range c.processes {
		c.kill(name)
	}
}
