package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

// refreshEvery is how often an idle client asks which nodes there are. A busy one hears from its replies.
var refreshEvery = 10 * time.Second

// refreshPause spaces out the questions to a node that has yet to hear of a change.
const refreshPause = 100 * time.Millisecond

// nodes is the endpoints that a client knows, and the one that it is using.
type nodes struct {
	current atomic.Pointer[endpoint]
	// changed is signalled when a reply shows a new epoch or list of nodes.
	changed chan struct{}
	// membership is that of the newest list learned. A follower's can be older than the replies that it forwards.
	membership atomic.Uint64
	// answered is set by each reply, whose header would tell of a change.
	answered atomic.Bool

	mu        sync.Mutex
	endpoints []*endpoint
	byName    map[string]*endpoint
}

func (n *nodes) seed(urls []string) error {
	for _, url := range urls {
		e, err := parseEndpoint(url)
		if err != nil {
			return err
		}
		n.endpoints = append(n.endpoints, e)
	}
	n.changed = make(chan struct{}, 1)
	n.current.Store(n.endpoints[0])
	return nil
}

// learn takes the addresses that nodes advertise, and drops those that they no longer do, where
// a call would only wait. A loopback address means nothing to a client that heard of it from another machine.
func (n *nodes) learn(source *endpoint, found *api.DescribeResponse) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if found.Header.GetMembership() < n.membership.Load() {
		return
	}
	n.membership.Store(found.Header.GetMembership())
	gone := map[*endpoint]bool{}
	for _, e := range n.byName {
		gone[e] = true
	}
	n.byName = map[string]*endpoint{}
	for _, node := range found.Endpoints {
		e, err := parseEndpoint(node.Url)
		if err != nil || wire.IsLoopbackURL(e.url) && !wire.IsLoopbackURL(source.url) {
			continue
		}
		if i := slices.IndexFunc(n.endpoints, func(known *endpoint) bool { return known.url == e.url }); i >= 0 {
			e = n.endpoints[i]
		} else {
			n.endpoints = append(n.endpoints, e)
		}
		n.byName[node.Node], gone[e] = e, false
	}
	if len(n.byName) > 0 {
		n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool { return gone[e] })
	}
}

// all returns every endpoint, from the current one on, even if that has been dropped.
func (n *nodes) all() []*endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	current := n.current.Load()
	i := slices.Index(n.endpoints, current)
	return slices.Concat([]*endpoint{current}, n.endpoints[i+1:], n.endpoints[:max(i, 0)])
}

func (n *nodes) named(name string) *endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byName[name]
}

// leave moves on from an endpoint that failed, unless another caller already has.
func (n *nodes) leave(failed *endpoint) {
	if all := n.all(); len(all) > 1 {
		n.current.CompareAndSwap(failed, all[1])
	}
}

// prefer moves to an endpoint that has answered, if the current one has no link.
func (n *nodes) prefer(answered *endpoint) {
	if current := n.current.Load(); current.open() == nil {
		n.current.CompareAndSwap(current, answered)
	}
}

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
	var (
		failures []string
		refusal  error
	)
	for _, e := range c.nodes.all() {
		if c.ctx.Err() != nil {
			return route{}, ErrClosed
		}
		link, err := c.dial(ctx, e)
		if err == nil {
			c.nodes.current.CompareAndSwap(current, e)
			return route{link, e}, nil
		}
		if reason := api.ReasonOf(err); reason != "" && reason != api.ReasonNoCoordinator {
			refusal = err
		}
		failures = append(failures, fmt.Sprintf("%s: %v", e.url, err))
	}
	if refusal != nil {
		return route{}, refusal
	}
	return route{}, refuse.With(api.ReasonNoCoordinator,
		"no node answered (%s); check that the cluster is running and that the endpoints are right", strings.Join(failures, "; "))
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
