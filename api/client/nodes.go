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

// refreshInterval is how often an idle client asks for the list of nodes. A busy client sees changes in its replies'
// headers.
var refreshInterval = 10 * time.Second

// minRefreshGap rate-limits refreshes while a node's list is behind the replies that it forwards.
const minRefreshGap = 100 * time.Millisecond

// nodes is the endpoints that a client knows, and the one that it is using.
type nodes struct {
	current atomic.Pointer[endpoint]
	// changed is signalled when a reply shows a new epoch or list of nodes.
	changed chan struct{}
	// membership is the version of the newest list of nodes. A follower's list can be older than the replies that it
	// forwards.
	membership atomic.Uint64
	// gotReply is set by each reply. A reply's header shows any change, so the next periodic refresh can be skipped.
	gotReply atomic.Bool

	mu        sync.Mutex
	endpoints []*endpoint
	byName    map[string]*endpoint
	// forgotten holds the advertised URLs that did not reach this cluster, until the list of nodes changes.
	forgotten map[string]bool
}

func (n *nodes) seed(urls []string) error {
	for _, url := range urls {
		e, err := parseEndpoint(url)
		if err != nil {
			return err
		}
		e.confirmed.Store(true)
		n.endpoints = append(n.endpoints, e)
	}
	n.forgotten = map[string]bool{}
	n.changed = make(chan struct{}, 1)
	n.current.Store(n.endpoints[0])
	return nil
}

// learn adds the addresses that nodes advertise, and drops those that are no longer advertised, where calls would only
// time out. It ignores a loopback address that came from another machine.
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
			e.confirmed.Store(true)
		}
		n.byName[node.Node], gone[e] = e, false
	}
	if len(n.byName) > 0 {
		n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool { return gone[e] })
	}
}

// forget drops a learned endpoint, and keeps it from being learned again.
func (n *nodes) forget(foreign *endpoint) {
	n.failOver(foreign)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.forgotten[foreign.url] = true
	n.endpoints = slices.DeleteFunc(n.endpoints, func(e *endpoint) bool { return e == foreign })
	maps.DeleteFunc(n.byName, func(_ string, e *endpoint) bool { return e == foreign })
}

// all returns every endpoint. The current one comes first, even if it has been dropped from the list.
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

// failOver switches to the next endpoint after a failure, unless another caller has already switched.
func (n *nodes) failOver(failed *endpoint) {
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
