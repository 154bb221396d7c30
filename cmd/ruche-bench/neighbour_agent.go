package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	neighbourSwarm = "neighbour"
	neighbourTTL   = 15 * time.Second
	renewInterval  = 20 * time.Millisecond
)

// neighbour is an agent of another swarm. It has a process of its own,
// so that the heavy callers' goroutines and garbage do not count as its waits.
type neighbour struct {
	cmd    *exec.Cmd
	input  io.Closer
	output *json.Decoder
	stderr bytes.Buffer
}

// renewals is what the neighbour reports.
type renewals struct {
	Count        int
	Longest      time.Duration
	LongestEnded time.Time
	// Forwarded is set if the longest went through the follower.
	Forwarded bool
}

// startNeighbour returns once it holds its lease and its claim.
func (r *ruche) startNeighbour(ctx context.Context) (*neighbour, error) {
	if _, err := r.operator.CreateSwarm(ctx, &api.CreateSwarmRequest{Name: neighbourSwarm}); err != nil {
		return nil, err
	}
	token, hash := client.NewToken()
	_, err := r.operator.AddAgent(ctx, &api.AddAgentRequest{Meta: &api.Meta{Swarm: neighbourSwarm}, Name: "holder", TokenHash: hash})
	self, unknown := os.Executable()
	err = cmp.Or(err, unknown)
	if err != nil {
		return nil, err
	}
	n := &neighbour{cmd: exec.CommandContext(ctx, self)}
	n.cmd.Env = environment(peerVariable+"=neighbour", "RUCHE_TOKEN="+token,
		"RUCHE_ENDPOINTS="+r.urls[r.leader]+","+r.urls[r.follower().name])
	n.cmd.Stderr, n.cmd.SysProcAttr = &n.stderr, dependent()
	input, inputErr := n.cmd.StdinPipe()
	output, outputErr := n.cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, n.cmd.Start()); err != nil {
		return nil, err
	}
	n.input, n.output = input, json.NewDecoder(output)
	if err := n.output.Decode(&renewals{}); err != nil {
		_, err = n.stop()
		return nil, err
	}
	return n, nil
}

// stop fails if the neighbour lost its lease or its claim.
func (n *neighbour) stop() (got renewals, err error) {
	err = errors.Join(n.input.Close(), n.output.Decode(&got), n.cmd.Wait())
	if err != nil {
		err = fmt.Errorf("the neighbour failed (%w): %s", err, bytes.TrimSpace(n.stderr.Bytes()))
	}
	return got, err
}

// runNeighbour renews one lease through each of its endpoints, the coordinator's and a follower's, until its input ends.
// It prints its renewals when it has begun, and at the end.
func runNeighbour(ctx context.Context) error {
	config, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	var routes []*client.Client
	for _, url := range config.Endpoints {
		c, err := client.Connect(ctx, client.Config{Endpoints: []string{url}, FixedEndpoints: true, Token: config.Token})
		if err != nil {
			return err
		}
		defer c.Close()
		routes = append(routes, c)
	}
	claim, err := routes[0].Claim(ctx, &api.ClaimRequest{Resources: resources("name:lock"), Ttl: durationpb.New(neighbourTTL)})
	if err != nil {
		return err
	}

	var (
		mu  sync.Mutex
		got renewals
	)
	out := json.NewEncoder(os.Stdout)
	if err := out.Encode(got); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		// However the input ends, the run is over.
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	err = forEach(ctx, len(routes), len(routes), func(ctx context.Context, i int) error {
		for last := false; !last; {
			last = !sleep.For(running, renewInterval)
			start := time.Now()
			err := renew(ctx, routes[i], claim)
			waited := time.Since(start)
			mu.Lock()
			got.Count++
			if waited > got.Longest {
				got.Longest, got.LongestEnded, got.Forwarded = waited, time.Now(), i > 0
			}
			mu.Unlock()
			if err != nil {
				return fmt.Errorf("renewing through %s: %w", config.Endpoints[i], err)
			}
		}
		return nil
	})
	return errors.Join(err, out.Encode(got))
}

// renew includes the client's own retries, and fails unless the lease still holds the claim.
func renew(ctx context.Context, c *client.Client, claim *api.ClaimResponse) error {
	ctx, cancel := context.WithTimeout(ctx, neighbourTTL)
	defer cancel()
	renewed, err := c.RenewLease(ctx, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: claim.LeaseId}})
	if err != nil {
		return err
	}
	if len(renewed.Holdings) != 1 || renewed.Holdings[0].Fence != claim.Fence {
		return fmt.Errorf("the lease holds %v in place of claim %d", renewed.Holdings, claim.Fence)
	}
	return nil
}

func resources(name string) []*api.Resource {
	return []*api.Resource{{Resource: name}}
}
