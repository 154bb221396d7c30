package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/saved"
	"github.com/ruchehq/ruche/internal/wire"
)

// headStart is how long an endpoint has before the next is tried beside it. A dead machine answers nothing.
const headStart = 250 * time.Millisecond

// identify returns the first endpoint that answers, and what it says of its cluster. It sends no token.
func identify(ctx context.Context, config client.Config) (string, *api.DescribeResponse, error) {
	type answer struct {
		at    int
		found *api.DescribeResponse
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endpoints := config.Endpoints
	answers, failures := make(chan answer, len(endpoints)), make([]error, len(endpoints))
	for asked, failed := 0, 0; failed < len(endpoints); {
		var next <-chan time.Time
		if at := asked; at < len(endpoints) {
			go func() {
				found, err := describeAt(ctx, endpoints[at], config)
				answers <- answer{at, found, err}
			}()
			asked, next = asked+1, time.After(headStart)
		}
		select {
		case <-next:
		case a := <-answers:
			if a.err == nil {
				return endpoints[a.at], a.found, nil
			}
			failures[a.at], failed = a.err, failed+1
		}
	}
	if len(endpoints) > 1 {
		return "", nil, fmt.Errorf("%w (also tried %s)", failures[0], strings.Join(endpoints[1:], ", "))
	}
	return "", nil, failures[0]
}

func describeAt(ctx context.Context, endpoint string, config client.Config) (*api.DescribeResponse, error) {
	c, err := dial(ctx, client.Config{Endpoints: []string{endpoint}, CA: config.CA, Timeout: config.Timeout, FixedEndpoints: true})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Describe(ctx, &api.DescribeRequest{})
}

// advertised returns the nodes' URLs that mean something here. Another machine's loopback is not ours.
func advertised(nodes []*api.Endpoint, heardAt ...string) (urls []string) {
	for _, node := range nodes {
		if !wire.IsLoopbackURL(node.Url) || slices.ContainsFunc(heardAt, wire.IsLoopbackURL) {
			urls = append(urls, node.Url)
		}
	}
	return urls
}

// refreshEndpoints keeps a saved cluster up with the nodes that join, move and leave.
// An endpoint that no node advertises may be a proxy, and then nothing changes.
func (a *app) refreshEndpoints(cluster *saved.Cluster, heardAt string, found *api.DescribeResponse) {
	if urls := advertised(found.Endpoints, heardAt); slices.Contains(urls, heardAt) && !slices.Equal(urls, cluster.Endpoints) {
		// A context that cannot be written still serves.
		_ = a.updateContext(func(known *saved.Context) { known.Ensure(found.Header.GetClusterId()).Endpoints = urls })
	}
}
