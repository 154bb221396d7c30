package transport

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// redialPause is the least time between two attempts to connect to a leader.
	redialPause     = 20 * time.Millisecond
	upstreamTimeout = time.Second
	// linkGrace is how long the links to a former leader stay open. It is short, since that node may be frozen or cut off.
	linkGrace = 250 * time.Millisecond
	// handoverGrace is how long they stay open after a handover. That node is running, and answers every call, however busy it is.
	handoverGrace = 10 * time.Second
	// linkIdle is how long a swarm's link stays open after its last call, which is far longer than any call takes.
	linkIdle = 10 * time.Minute
)

// upstream holds a follower's connections to the leader.
type upstream struct {
	node  *cluster.Node
	peers *Peers
	links atomic.Pointer[links]
}

// links are the streams to one leader. Renewals have a connection to themselves, which is always read. Each swarm
// has a stream on a second one. The follower stops reading that stream while the swarm's callers are behind with
// their replies; the leader then stops running the swarm's calls, and no other swarm's.
type links struct {
	leader   wire.Peer
	renewals *pipeline.Link
	client   *http.Client
	// ctx ends when the links are closed.
	ctx   context.Context
	close context.CancelFunc

	mu     sync.Mutex
	swarms map[string]*swarmLink
}

type swarmLink struct {
	// link is nil while it is being opened, and waiting then holds the calls for it.
	link    *pipeline.Link
	waiting []func(*pipeline.Link)
	usedAt  time.Time
}

// follow keeps the links connected to the present leader. Closing the old ones ends the calls
// that a frozen or cut-off leader would hold for ever.
func (u *upstream) follow(ctx context.Context) {
	leaderChanged := u.node.LeaderChanges()
	var redial <-chan time.Time
	idle := time.Tick(linkIdle)
	for {
		leader, known := u.node.Leader()
		current := u.links.Load()
		if current != nil && (leader != current.leader || !current.renewals.Open() || ctx.Err() != nil) {
			u.links.Store(nil)
			go u.retire(current)
			current = nil
		}
		if ctx.Err() != nil {
			return
		}
		if current == nil && known && redial == nil {
			redial = time.After(redialPause)
			current = u.connect(ctx, leader)
			u.links.Store(current)
		}
		var broken <-chan struct{}
		if current != nil {
			broken = current.renewals.Broken()
		}
		select {
		case <-leaderChanged:
		case <-broken:
		case <-redial:
			redial = nil
		case <-idle:
			if current != nil {
				current.closeIdle()
			}
		case <-ctx.Done():
		}
	}
}

// retire closes the links to a former leader, once it has had time to answer the calls that are on their way.
func (u *upstream) retire(l *links) {
	defer l.close()
	sleep.For(l.ctx, linkGrace)
	sleep.For(l.ctx, time.Until(u.node.LastHandover().Add(handoverGrace)))
}

// connect returns nil on failure, which Raft's own connections will have logged.
func (u *upstream) connect(ctx context.Context, leader wire.Peer) *links {
	l := &links{leader: leader, swarms: map[string]*swarmLink{}}
	l.ctx, l.close = context.WithCancel(u.peers.ctx)
	l.client = u.peers.client(l.ctx, leader, pipeline.Quiet)
	l.renewals = l.dial(ctx, u.peers.client(l.ctx, leader, pipeline.Quiet))
	if l.renewals == nil {
		l.close()
		return nil
	}
	return l
}

// dial returns nil on failure. A link breaks when l.ctx ends, since its connection then closes.
func (l *links) dial(ctx context.Context, client *http.Client) *pipeline.Link {
	ctx, cancel := context.WithTimeout(ctx, upstreamTimeout)
	defer cancel()
	link, _ := pipeline.Dial(ctx, client, "https://"+l.leader.Addr, "")
	return link
}

// withLink calls use, now or later, with the swarm's link, or with nil if none can be opened.
func (l *links) withLink(swarm string, use func(*pipeline.Link)) {
	l.mu.Lock()
	s := l.swarms[swarm]
	if s == nil || s.link != nil && !s.link.Open() {
		s = &swarmLink{}
		l.swarms[swarm] = s
		go l.open(swarm, s)
	}
	s.usedAt = time.Now()
	link := s.link
	if link == nil {
		s.waiting = append(s.waiting, use)
	}
	l.mu.Unlock()
	if link != nil {
		use(link)
	}
}

// open publishes the link only once no call waits for it, so that calls keep their order.
func (l *links) open(swarm string, s *swarmLink) {
	link := l.dial(l.ctx, l.client)
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(s.waiting) > 0 {
		waiting := s.waiting
		s.waiting = nil
		l.mu.Unlock()
		for _, use := range waiting {
			use(link)
		}
		l.mu.Lock()
	}
	s.link = link
	if link == nil {
		delete(l.swarms, swarm)
	}
}

func (l *links) closeIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for swarm, s := range l.swarms {
		if s.link != nil && time.Since(s.usedAt) > linkIdle {
			delete(l.swarms, swarm)
			go s.link.Close()
		}
	}
}

// forward passes on the end of ctx if the call is cancellable.
func (u *upstream) forward(ctx context.Context, in inbound, cancellable bool, done func(cluster.Reply)) {
	l := u.links.Load()
	switch {
	case l == nil:
		done(cluster.Reply{Err: noCoordinator()})
	case in.renewal:
		callOver(ctx, l.renewals, in, cancellable, done)
	default:
		l.withLink(in.swarm, func(link *pipeline.Link) {
			callOver(ctx, link, in, cancellable, func(reply cluster.Reply) {
				if !isSmallRefusal(reply) {
					// This blocks the swarm's link while the swarm is over its budget. If the links close, the reply goes on anyway.
					_ = u.node.Replies().Acquire(l.ctx, in.swarm, 0)
				}
				done(reply)
			})
		})
	}
}

// callOver makes a call on a link, which may be nil.
func callOver(ctx context.Context, link *pipeline.Link, in inbound, cancellable bool, done func(cluster.Reply)) {
	if link == nil {
		done(cluster.Reply{Err: noCoordinator()})
		return
	}
	call := &api.PipelineCall{Operation: in.operation, Credential: in.credential, Request: in.payload}
	if !cancellable {
		link.Call(call, func(reply *api.PipelineReply) { done(cluster.Reply{Response: reply.Response, Err: reply.Error}) })
		return
	}
	var id atomic.Uint64
	cancel := func() { link.Cancel(id.Load()) }
	stopWatching := context.AfterFunc(ctx, cancel)
	id.Store(link.Call(call, func(reply *api.PipelineReply) {
		stopWatching()
		done(cluster.Reply{Response: reply.Response, Err: reply.Error})
	}))
	// It may have ended before the call had its id.
	if ctx.Err() != nil {
		cancel()
	}
}
