package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// route is a link, and where it leads.
type route struct {
	*pipeline.Link
	to *endpoint
}

// link returns a working link, and tries each endpoint once to get one.
func (c *Client) link(ctx context.Context) (route, error) {
	current := c.nodes.current.Load()
	if link := current.open(); link != nil {
		return route{link, current}, nil
	}
	if c.ctx.Err() != nil {
		return route{}, ErrClosed
	}
	endpoints := c.nodes.all()
	// A dial that loses runs on. Otherwise a distant node could never take over from one that has a link and is cut off.
	found, failures := reach.First(ctx, endpoints, func(e *endpoint) (route, error) {
		link, err := c.dial(c.ctx, e)
		return route{link, e}, err
	})
	switch {
	case failures == nil:
		c.nodes.current.CompareAndSwap(endpoints[0], found.to)
		return found, nil
	case ctx.Err() != nil:
		return route{}, ctx.Err()
	case c.ctx.Err() != nil:
		return route{}, ErrClosed
	}
	return route{}, unreached(endpoints, failures)
}

// unreached returns a refusal that one of the endpoints gave, or else says how each failed.
func unreached(endpoints []*endpoint, failures []error) error {
	var accounts []string
	for i, err := range failures {
		if reason := api.ReasonOf(err); reason != "" && reason != api.ReasonNoCoordinator {
			return err
		}
		accounts = append(accounts, fmt.Sprintf("%s: %v", endpoints[i].url, err))
	}
	summary := refuse.With(api.ReasonNoCoordinator,
		"no node answered (%s); check that the cluster is running and that the endpoints are right", strings.Join(accounts, "; "))
	return reach.WithCauses(summary, failures)
}

// observe takes in a reply's header, and reports whether its epoch is the latest known.
func (c *Client) observe(header *api.Header) bool {
	latest, elected := c.ledger.observe(header)
	if elected || header.GetMembership() > c.nodes.membership.Load() {
		select {
		case c.nodes.changed <- struct{}{}:
		default:
		}
	}
	for _, loss := range header.GetLost() {
		for _, lease := range c.leases.Range {
			lease.(*Lease).lose(loss)
		}
	}
	return latest
}

// followCluster keeps the list of nodes fresh and the client on the coordinator.
// Any node will do meanwhile, since all of them forward.
func (c *Client) followCluster(every time.Duration) {
	if c.config.FixedEndpoints {
		return
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			if c.nodes.answered.Swap(false) && c.elsewhere() == nil {
				continue
			}
		case <-c.nodes.changed:
		}
		ctx, cancel := context.WithTimeout(c.ctx, dialTimeout)
		// A node that fails here fails its calls too, and they move on.
		_ = c.describe(ctx, c.nodes.current.Load())
		cancel()
		if e := c.elsewhere(); e != nil {
			if _, err := c.dial(c.ctx, e); err == nil {
				c.nodes.current.Store(e)
			}
		}
		sleep.For(c.ctx, refreshPause)
	}
}

// elsewhere returns the coordinator's endpoint, if it is known and the client is using another.
func (c *Client) elsewhere() *endpoint {
	if e := c.nodes.named(c.ledger.view().coordinator); e != c.nodes.current.Load() {
		return e
	}
	return nil
}
