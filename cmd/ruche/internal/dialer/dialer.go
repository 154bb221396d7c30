// Package dialer connects to a cluster, and finds out which cluster an endpoint belongs to before
// any token is sent there. It reads no settings and no saved context.
package dialer

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/traces"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Dial is client.Connect with the process's tracer, and with errors in the command line's terms.
func Dial(ctx context.Context, config client.Config) (*client.Client, error) {
	config.Tracer = traces.Tracer()
	c, err := client.Connect(ctx, config)
	switch {
	case api.ReasonOf(err) == api.ReasonNoCoordinator:
		return nil, exit.WithHint(err, "ruche up starts or resumes a local cluster; --endpoints and --ca reach another. "+
			"List several nodes there, so that one may be down")
	case err != nil && !errors.Is(err, ctx.Err()):
		// An error with no reason comes from a malformed token, CA or endpoint.
		return nil, exit.AsInvalid(err)
	}
	return c, err
}

// CallerOf connects with a token only to ask whose it is.
func CallerOf(ctx context.Context, config client.Config) (*api.GetCallerResponse, error) {
	c, err := Dial(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.GetCaller(ctx, &api.GetCallerRequest{})
}

// ClusterOf returns the id of a client's cluster.
func ClusterOf(ctx context.Context, c *client.Client) (string, error) {
	contract, err := c.Describe(ctx, &api.DescribeRequest{})
	return contract.GetHeader().GetClusterId(), err
}

// IsPlaintext reports whether an endpoint is plain HTTP to another machine.
func IsPlaintext(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && u.Scheme == "http" && !wire.IsLoopback(u.Hostname())
}

// PlaintextError is the refusal to send a saved token to such an endpoint.
func PlaintextError(endpoint string) error {
	return refuse.Invalid("a saved token is never sent to another machine in the clear; use https, not %s", endpoint)
}

// checkTimeout bounds the look at which cluster an advertised address leads to.
const checkTimeout = time.Second

// identity is what an endpoint says of its cluster.
type identity struct {
	endpoint string
	found    *api.DescribeResponse
}

// otherCluster is the failure of an endpoint that answered for a cluster that was not wanted.
type otherCluster struct{ identity }

func (o otherCluster) Error() string { return o.endpoint + " is in another cluster" }

// Identify returns the first endpoint that answers, and what it says of its cluster. It sends no token.
// If id is not empty, it returns an endpoint of another cluster only if no endpoint of that one answers.
func Identify(ctx context.Context, config client.Config, id string) (string, *api.DescribeResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(config.Endpoints) == 0 {
		config.Endpoints = []string{wire.DefaultURL}
	}
	var answer identity
	err := reach.Retry(ctx, config.Timeout, func() (err error) {
		answer, err = askEach(ctx, config, id)
		return err
	})
	return answer.endpoint, answer.found, err
}

func askEach(ctx context.Context, config client.Config, id string) (identity, error) {
	answer, failures := reach.First(ctx, config.Endpoints, func(endpoint string) (identity, error) {
		return describeAt(ctx, endpoint, config, id)
	})
	if failures == nil {
		return answer, nil
	}
	if other, ok := errors.AsType[otherCluster](errors.Join(failures...)); ok {
		return other.identity, nil
	}
	if len(failures) == 1 {
		return identity{}, failures[0]
	}
	summary := fmt.Errorf("%w (also tried %s)", failures[0], strings.Join(config.Endpoints[1:], ", "))
	return identity{}, reach.WithCauses(summary, failures)
}

// describeAt tries one endpoint once. Unless id is empty, any other cluster is an otherCluster error.
func describeAt(ctx context.Context, endpoint string, config client.Config, id string) (identity, error) {
	c, err := Dial(reach.Once(ctx), client.Config{Endpoints: []string{endpoint}, CA: config.CA, Timeout: config.Timeout, FixedEndpoints: true})
	if err != nil {
		return identity{}, err
	}
	defer c.Close()
	found, err := c.Describe(ctx, &api.DescribeRequest{})
	if err == nil && id != "" && found.Header.GetClusterId() != id {
		return identity{}, otherCluster{identity{endpoint, found}}
	}
	return identity{endpoint, found}, err
}

// SafeForToken returns the advertised URLs that may be given to a caller which will send its token there unchecked.
// Seen through a tunnel, a loopback address can be another cluster's, and no certificate would show it. If the cluster was
// reached at none of its advertised addresses, any of them may lead nowhere. Those in doubt are checked, side by side.
func SafeForToken(ctx context.Context, config client.Config, found *api.DescribeResponse) []string {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	isGiven := func(url string) bool {
		return slices.ContainsFunc(config.Endpoints, func(given string) bool { return wire.CompleteURL(given) == url })
	}
	urls := Advertised(found.Endpoints, config.Endpoints...)
	direct := slices.ContainsFunc(urls, isGiven)
	var checks sync.WaitGroup
	for i, url := range urls {
		if isGiven(url) || direct && !wire.IsLoopbackURL(url) {
			continue
		}
		checks.Go(func() {
			if _, err := describeAt(ctx, url, config, found.Header.GetClusterId()); err != nil {
				urls[i] = ""
			}
		})
	}
	checks.Wait()
	return slices.DeleteFunc(urls, func(url string) bool { return url == "" })
}

// Advertised returns the nodes' URLs that this machine can use. Loopback URLs count only if the cluster was reached on loopback.
func Advertised(nodes []*api.Endpoint, heardAt ...string) (urls []string) {
	for _, node := range nodes {
		if !wire.IsLoopbackURL(node.Url) || slices.ContainsFunc(heardAt, wire.IsLoopbackURL) {
			urls = append(urls, node.Url)
		}
	}
	return urls
}
