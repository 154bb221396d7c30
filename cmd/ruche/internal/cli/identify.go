package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/wire"
)

// checkTime bounds the look at which cluster an address on this machine leads to.
const checkTime = time.Second

// identity is what an endpoint says of its cluster.
type identity struct {
	endpoint string
	found    *api.DescribeResponse
}

// otherCluster is the failure of an endpoint that answered for a cluster that was not wanted.
type otherCluster struct{ identity }

func (o otherCluster) Error() string { return o.endpoint + " is in another cluster" }

// identify returns the first endpoint that answers, and what it says of its cluster. It sends no token.
func identify(ctx context.Context, config client.Config) (string, *api.DescribeResponse, error) {
	return identifyPreferring(ctx, config, "")
}

// identifyPreferring is identify for a cluster whose id is known.
// It returns an endpoint of another cluster only if no endpoint of that one answers.
func identifyPreferring(ctx context.Context, config client.Config, id string) (string, *api.DescribeResponse, error) {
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
	c, err := dial(reach.Once(ctx), client.Config{Endpoints: []string{endpoint}, CA: config.CA, Timeout: config.Timeout, FixedEndpoints: true})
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

// safeForToken returns the advertised URLs that may be given to a caller which will send its token there unchecked.
// Seen through a tunnel, a loopback address can be another cluster's, and no certificate would show it.
func safeForToken(ctx context.Context, config client.Config, found *api.DescribeResponse) []string {
	return slices.DeleteFunc(advertised(found.Endpoints, config.Endpoints...), func(url string) bool {
		if !wire.IsLoopbackURL(url) || slices.Contains(config.Endpoints, url) {
			return false
		}
		ctx, cancel := context.WithTimeout(ctx, checkTime)
		defer cancel()
		_, err := describeAt(ctx, url, config, found.Header.GetClusterId())
		return err != nil
	})
}

// sayStillTrying explains a command that would otherwise seem to hang until its timeout.
func (a *app) sayStillTrying(cause error) {
	a.note("ruche: still trying, for up to %v: %s", a.timeout, asRefusal(cause).Message)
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
func (a *app) refreshEndpoints(cluster *contexts.Cluster, heardAt string, found *api.DescribeResponse) {
	if urls := advertised(found.Endpoints, heardAt); slices.Contains(urls, heardAt) && !slices.Equal(urls, cluster.Endpoints) {
		// A context that cannot be written still serves.
		_ = a.updateContext(func(known *contexts.Context) { known.Ensure(found.Header.GetClusterId()).Endpoints = urls })
	}
}

// callerOf connects with a token only to ask whose it is.
func callerOf(ctx context.Context, config client.Config) (*api.GetCallerResponse, error) {
	c, err := dial(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.GetCaller(ctx, &api.GetCallerRequest{})
}
