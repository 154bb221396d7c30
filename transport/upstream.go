package transport

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	leaderPoll      = 20 * time.Millisecond
	upstreamTimeout = time.Second
	// linkGrace lets a leader that has handed over answer the calls that are on their way to it.
	linkGrace = 250 * time.Millisecond
)

// upstream is a follower's one link to the leader.
type upstream struct {
	node  *cluster.Node
	peers *Peers
	link  atomic.Pointer[pipeline.Link]
}

// follow keeps the link on whoever leads. Closing the old link frees the calls
// that a frozen or cut-off leader would hold for ever.
func (u *upstream) follow(ctx context.Context) {
	ticker := time.NewTicker(leaderPoll)
	defer ticker.Stop()
	var linked wire.Peer
	for {
		leader, known := u.node.Leader()
		link := u.link.Load()
		if link != nil && (leader != linked || !link.Open() || ctx.Err() != nil) {
			u.link.Store(nil)
			time.AfterFunc(linkGrace, link.Close)
			link = nil
		}
		if ctx.Err() != nil {
			return
		}
		if link == nil && known {
			u.link.Store(u.dial(ctx, leader))
			linked = leader
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// dial returns nil on failure, which Raft's own connections will have logged.
func (u *upstream) dial(ctx context.Context, leader wire.Peer) *pipeline.Link {
	ctx, cancel := context.WithTimeout(ctx, upstreamTimeout)
	defer cancel()
	client := u.peers.client(u.peers.ctx, leader)
	// The connection serves one link, and goes with it.
	client.Transport.(*http.Transport).DisableKeepAlives = true
	link, _ := pipeline.Dial(ctx, client, "https://"+leader.Addr, "")
	return link
}

func (u *upstream) forward(ctx context.Context, in inbound, waits bool, done func(cluster.Reply)) {
	link := u.link.Load()
	if link == nil {
		done(cluster.Reply{Err: noCoordinator()})
		return
	}
	call := &api.PipelineCall{Operation: in.operation, Credential: in.credential, Request: in.payload}
	if !waits {
		link.Call(call, func(reply *api.PipelineReply) { done(cluster.Reply{Response: reply.Response, Err: reply.Error}) })
		return
	}
	// A wait must end with its caller, or it would take work for nobody.
	answered := make(chan *api.PipelineReply, 1)
	id := link.Call(call, func(reply *api.PipelineReply) { answered <- reply })
	go func() {
		unhook := context.AfterFunc(ctx, func() { link.Cancel(id) })
		reply := <-answered
		unhook()
		done(cluster.Reply{Response: reply.Response, Err: reply.Error})
	}()
}
