package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

// ruche is built as the manual says, and runs at its defaults.
type ruche struct {
	servers
	binary, dir, token string
	urls               map[string]string
	operator           *client.Client
	// leader is as settle last found it.
	leader       string
	clients      []*client.Client
	defaultAgent *agent
	// confine, if set, adjusts each node before it starts. timeout, if set, is the clients' timeout.
	confine func(*server) error
	timeout time.Duration
	// alone makes it start as one node.
	alone bool
}

// agent is a caller with a token of its own.
type agent struct {
	*client.Client
	name, token string
}

func (r *ruche) open(ctx context.Context, b *bench, dir string) error {
	r.binary, r.dir, r.urls = b.binary, dir, map[string]string{}
	out, err := r.addNodeDir(ctx, "init", "--json")
	if err != nil {
		return err
	}
	var created struct{ OperatorToken string }
	if err := errors.Join(json.Unmarshal(out, &created), r.start()); err != nil {
		return fmt.Errorf("ruche admin init: %w", err)
	}
	r.leader, r.token = r.servers[0].name, created.OperatorToken
	if err := eventually(ctx, "the first node", func(ctx context.Context) (err error) {
		r.operator, err = r.connect(ctx, r.token)
		return err
	}); err != nil {
		return err
	}
	r.clients = append(r.clients, r.operator)
	if !r.alone {
		if err := r.growToSize(ctx); err != nil {
			return err
		}
	}
	r.defaultAgent, err = r.newAgent(ctx, "spare")
	return err
}

func (r *ruche) growToSize(ctx context.Context) (err error) {
	for err == nil && len(r.servers) < clusterSize {
		err = r.grow(ctx)
	}
	return err
}

// home keeps the user's own settings and saved contexts out of the run.
func (r *ruche) home() []string {
	return []string{"XDG_CONFIG_HOME=" + r.dir, "HOME=" + r.dir}
}

func (r *ruche) admin(ctx context.Context, env []string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, r.binary, append([]string{"admin"}, args...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = environment(append(r.home(), env...)...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s admin %s: %w: %s", r.binary, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// addNodeDir creates one more node's folder, with "ruche admin init" or "ruche admin join".
func (r *ruche) addNodeDir(ctx context.Context, how, last string) ([]byte, error) {
	name, clients := fmt.Sprint("ruche", len(r.servers)+1), freeAddress()
	dir := filepath.Join(r.dir, name)
	out, err := r.admin(ctx, nil, how, "--data-dir", dir, "--name", name, "--client-addr", clients, "--peer-addr", freeAddress(), last)
	if err != nil {
		return nil, err
	}
	node := &server{name: name, dir: dir, args: []string{r.binary, "serve", "--data-dir", dir}, env: r.home()}
	r.servers = append(r.servers, node)
	r.urls[name] = "http://" + clients
	if r.confine != nil {
		err = r.confine(node)
	}
	return out, err
}

// grow joins a node and starts it.
func (r *ruche) grow(ctx context.Context) error {
	out, err := r.admin(ctx, []string{"RUCHE_ENDPOINTS=" + r.urls[r.leader], "RUCHE_TOKEN=" + r.token}, "invite", "--json")
	var invite struct{ Token string }
	if err == nil {
		err = json.Unmarshal(out, &invite)
	}
	if err == nil {
		_, err = r.addNodeDir(ctx, "join", invite.Token)
	}
	if err != nil {
		return err
	}
	return r.servers[len(r.servers)-1].start()
}

func (r *ruche) connect(ctx context.Context, token string) (*client.Client, error) {
	return client.Connect(ctx, client.Config{Endpoints: []string{r.urls[r.leader]}, Token: token, Timeout: r.timeout})
}

func (r *ruche) register(ctx context.Context, name string, groups ...string) (token string, err error) {
	token, hash := client.NewToken()
	_, err = r.operator.AddAgent(ctx, &api.AddAgentRequest{Name: name, TokenHash: hash, Groups: groups})
	return token, err
}

func (r *ruche) newAgent(ctx context.Context, name string) (*agent, error) {
	token, err := r.register(ctx, name)
	if err != nil {
		return nil, err
	}
	c, err := r.connect(ctx, token)
	if err != nil {
		return nil, err
	}
	r.clients = append(r.clients, c)
	return &agent{c, name, token}, nil
}

func (r *ruche) close() {
	for _, c := range r.clients {
		c.Close()
	}
	r.stop()
}

func (r *ruche) findLeader(ctx context.Context) (*server, error) {
	status, err := r.operator.GetStatus(ctx, &api.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	for _, node := range status.Nodes {
		if !node.Voter || !node.Healthy {
			return nil, fmt.Errorf("%s is not yet a healthy voter", node.Name)
		}
	}
	r.leader = status.Coordinator
	return r.named(r.leader)
}

func (r *ruche) anyNode() keyStore {
	return r.defaultAgent
}

func (r *ruche) epoch(ctx context.Context) (uint64, error) {
	status, err := r.operator.GetStatus(ctx, &api.GetStatusRequest{})
	return status.GetEpoch(), err
}

// awaitSnapshots returns once no node is writing one.
func (r *ruche) awaitSnapshots(ctx context.Context) {
	for start := time.Now(); time.Since(start) < settleTimeout; {
		// The pattern is well formed.
		partial, _ := filepath.Glob(filepath.Join(r.dir, "*", "snapshots", "*.tmp"))
		if len(partial) == 0 || !sleep.For(ctx, 50*time.Millisecond) {
			return
		}
	}
}

// snapshotsOf names the finished snapshots of the nodes that match a pattern.
func (r *ruche) snapshotsOf(nodes string) string {
	whole, _ := filepath.Glob(filepath.Join(r.dir, nodes, "snapshots", "*[0-9]"))
	return strings.Join(whole, " ")
}

func (r *ruche) follower() *server {
	if r.servers[0].name == r.leader {
		return r.servers[1]
	}
	return r.servers[0]
}
