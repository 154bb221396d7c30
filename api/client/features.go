package client

import (
	"context"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
)

// featureCacheTTL is how long a client caches the fact that the cluster lacks a feature.
var featureCacheTTL = 10 * time.Second

// features caches the features that nodes have reported. It only grows: a cluster never loses a feature, and a lagging
// node may report too few.
type features struct {
	mu        sync.Mutex
	names     map[string]bool
	updatedAt time.Time
}

func (f *features) learn(names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.names == nil {
		f.names = map[string]bool{}
	}
	for _, name := range names {
		f.names[name] = true
	}
	f.updatedAt = time.Now()
}

func (f *features) has(name string) (found, fresh bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.names[name], time.Since(f.updatedAt) < featureCacheTTL
}

// Supports reports whether the cluster has a feature, such as [api.FeatureEphemeralAgents].
// It uses the list that the client got when it connected. While a feature is missing, it asks
// again at most every 10 seconds, so that a running program notices an upgrade.
func (c *Client) Supports(ctx context.Context, feature string) (bool, error) {
	found, fresh := c.features.has(feature)
	if found || fresh {
		return found, nil
	}
	contract, err := c.Describe(ctx, &api.DescribeRequest{})
	if err != nil {
		return false, err
	}
	c.features.learn(contract.Features)
	found, _ = c.features.has(feature)
	return found, nil
}
