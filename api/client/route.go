package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// route is an open link and its endpoint.
type route struct {
	link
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
	// Slower dials are left to finish. Otherwise a distant node could never replace a near one that is reachable but
	// partitioned.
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
	return route{}, dialError(endpoints, failures)
}

// dialError returns a refusal that one of the endpoints gave, or else says how each failed.
func dialError(endpoints []*endpoint, failures []error) error {
	var details []string
	for i, err := range failures {
		if reason := api.ReasonOf(err); reason != "" && reason != api.ReasonNoCoordinator {
			return err
		}
		details = append(details, fmt.Sprintf("%s: %v", endpoints[i].url, err))
	}
	summary := refuse.With(api.ReasonNoCoordinator,
		"no node answered (%s); check that the cluster is running and that the endpoints are right", strings.Join(details, "; "))
	return reach.WithCauses(summary, failures)
}

// observe updates the client from a reply's header, and reports whether its epoch is the latest known.
func (c *Client) observe(header *api.Header) bool {
	latest, elected := c.session.observe(header)
	if elected || header.GetMembership() > c.nodes.membership.Load() {
		sleep.Wake(c.nodes.changed)
	}
	for _, loss := range header.GetLost() {
		for _, lease := range c.leases.Range {
			lease.(*Lease).lose(loss)
		}
	}
	return latest
}

// followCluster keeps the list of nodes fresh and the client on the coordinator.
// Calls work meanwhile, because every node forwards to the coordinator. With fixed endpoints, it only watches for a new CA.
func (c *Client) followCluster(interval time.Duration) {
	if c.config.FixedEndpoints && len(c.config.CA) == 0 {
		return
	}
	tick := time.Tick(interval)
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-tick:
			if c.nodes.gotReply.Swap(false) && c.coordinatorIfNotCurrent() == nil {
				continue
			}
		case <-c.nodes.changed:
		}
		ctx, cancel := context.WithTimeout(c.ctx, dialTimeout)
		// The error can be ignored: calls to this node will fail too, and they fail over.
		_ = c.verifyEndpoint(ctx, c.nodes.current.Load())
		cancel()
		if e := c.coordinatorIfNotCurrent(); e != nil {
			if _, err := c.dial(c.ctx, e); err == nil {
				c.nodes.current.Store(e)
			}
		}
		sleep.For(c.ctx, minRefreshGap)
	}
}

// coordinatorIfNotCurrent returns the coordinator's endpoint, if it is known and the client is using another.
func (c *Client) coordinatorIfNotCurrent() *endpoint {
	if e := c.nodes.named(c.session.view().coordinator); e != c.nodes.current.Load() {
		return e
	}
	return nil
}
