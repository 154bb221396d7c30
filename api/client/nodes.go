package client

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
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
	// forgotten holds the advertised URLs that led elsewhere, until the list of nodes changes.
	forgotten map[string]bool
}

func (n *nodes) seed(urls []string) error {
	for _, url := range urls {
		e, err := parseEndpoint(url)
		if err != nil {
			return err
		}
		e.ours.Store(true)
		n.endpoints = append(n.endpoints, e)
	}
	n.forgotten = map[string]bool{}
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
	if found.Header.GetMembership() > n.membership.Load() {
		clear(n.forgotten)
	}
	n.membership.Store(found.Header.GetMembership())
	// A client that reached a node at its advertised address sees the network as the nodes do.
	direct := slices.ContainsFunc(found.Endpoints, func(node *api.Endpoint) bool { return node.Url == source.url })
	gone := map[*endpoint]bool{}
	for _, e := range n.byName {
		gone[e] = true
	}
	n.byName = map[string]*endpoint{}
	for _, node := range found.Endpoints {
		e, err := parseEndpoint(node.Url)
		if err != nil || n.forgotten[e.url] || wire.IsLoopbackURL(e.url) && !wire.IsLoopbackURL(source.url) {
			continue
		}
		if i := slices.IndexFunc(n.endpoints, func(known *endpoint) bool { return known.url == e.url }); i >= 0 {
			e = n.endpoints[i]
		} else {
			n.endpoints = append(n.endpoints, e)
		}
		if direct {
			e.ours.Store(true)
		}
		n.byName[node.Node], gone[e] = e, false
	}
	if len(n.byName) > 0 {
		n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool { return gone[e] })
	}
}

// forget drops a learned endpoint, and keeps it from being learned again.
func (n *nodes) forget(stranger *endpoint) {
	n.leave(stranger)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.forgotten[stranger.url] = true
	n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool { return e == stranger })
	maps.DeleteFunc(n.byName, func(_ string, e *endpoint) bool { return e == stranger })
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
