package transport

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// electionGrace is how long a call waits for there to be a coordinator, so
	// that callers without retries ride out an election.
	electionGrace = 2 * time.Second
	electionPoll  = 10 * time.Millisecond
	// maxRelayedBytes bounds the calls that this node holds for the coordinator. Renewals may use a quarter more.
	maxRelayedBytes = 64 << 20
	relayedBytes    = 512
)

// router takes each call to where it can be answered.
type router struct {
	node     *cluster.Node
	peers    *Peers
	upstream *upstream
	relayed  atomic.Int64
	patience time.Duration

	// A node that is stopping hands over the lead, then stops serving, then waits for what is unanswered.
	stopping    atomic.Bool
	serving     context.Context
	stopServing context.CancelFunc
	unanswered  atomic.Int64
}

// inbound is a call as it arrived.
type inbound struct {
	operation  string
	credential []byte
	payload    []byte
	// forwarded is set if another node sent it, and it must go no further.
	forwarded bool
}

func newRouter(ctx context.Context, config Config) *router {
	r := &router{
		node: config.Node, peers: config.Peers, upstream: &upstream{node: config.Node, peers: config.Peers},
		patience: cmp.Or(config.Patience, defaultPatience),
	}
	r.serving, r.stopServing = context.WithCancel(ctx)
	go r.upstream.follow(ctx)
	return r
}

// dispatch calls done once, perhaps before it returns; done must not block.
// Whatever done gets without a header never reached the state machine.
func (r *router) dispatch(ctx context.Context, in inbound, done func(cluster.Reply)) {
	if refusal := r.node.Shed(in.operation); refusal != nil {
		done(cluster.Reply{Err: refusal})
		return
	}
	request, refusal := fsm.Prepare(in.operation, in.credential, in.payload)
	if refusal != nil {
		done(cluster.Reply{Err: refusal})
		return
	}
	ctx, done = r.count(ctx, request.Wait > 0, done)
	switch {
	case r.serving.Err() != nil:
		done(cluster.Reply{Err: stoppingRefusal()})
	case in.forwarded:
		if !r.serveHere(ctx, request, done) {
			done(cluster.Reply{Err: noCoordinator()})
		}
	case in.operation == "GetStatus":
		r.route(ctx, in, request, r.orOwnStatus(request, done))
	default:
		r.route(ctx, in, request, done)
	}
}

// route takes a client's call to the coordinator, and follows the lead if this node gives it up.
func (r *router) route(ctx context.Context, in inbound, request *fsm.Request, done func(cluster.Reply)) {
	served := r.serveHere(ctx, request, func(reply cluster.Reply) {
		// A wait would start again from the beginning.
		if reply.Err.GetReason() == api.ReasonNoCoordinator && request.Wait == 0 {
			r.relay(ctx, in, request, done)
		} else {
			done(reply)
		}
	})
	if !served {
		r.relay(ctx, in, request, done)
	}
}

// orOwnStatus gives this node's view if the coordinator's cannot be had.
func (r *router) orOwnStatus(request *fsm.Request, done func(cluster.Reply)) func(cluster.Reply) {
	return func(reply cluster.Reply) {
		if reply.Err.GetReason() != api.ReasonNoCoordinator {
			done(reply)
			return
		}
		go func() {
			if own, answered := r.node.OwnStatus(request); answered {
				reply = own
			}
			done(reply)
		}()
	}
}

func (r *router) serveHere(ctx context.Context, request *fsm.Request, done func(cluster.Reply)) bool {
	if !request.Stale && r.node.Submit(ctx, request, done) {
		return true
	}
	if reply, answered := r.node.Answer(request); answered {
		done(reply)
		return true
	}
	return request.Stale && r.node.Submit(ctx, request, done)
}

func noCoordinator() *api.Error {
	return refuse.With(api.ReasonNoCoordinator,
		"this node cannot reach a coordinator; an election takes a second or two, and needs most nodes running, so try again")
}

// relay holds a call until the coordinator, whoever that comes to be, has answered it.
func (r *router) relay(ctx context.Context, in inbound, request *fsm.Request, done func(cluster.Reply)) {
	bytes, limit := int64(relayedBytes+len(in.payload)), int64(maxRelayedBytes)
	if r.node.Reserves(request) {
		limit += limit / 4
	}
	release := func(reply cluster.Reply) {
		r.relayed.Add(-bytes)
		done(reply)
	}
	if r.relayed.Add(bytes) > limit {
		release(cluster.Reply{Err: refuse.With(api.ReasonOverloaded,
			"this node holds too many calls for the coordinator; try again after a pause")})
		return
	}
	giveUp := time.Now().Add(electionGrace)
	var try func()
	// Only an attempt that is sure to have had no effect is made again.
	settle := func(reply cluster.Reply) {
		if request.Command == nil && reply.Err.GetReason() == api.ReasonOutcomeUnknown {
			reply.Err = noCoordinator()
		}
		if reply.Err.GetReason() == api.ReasonNoCoordinator && ctx.Err() == nil && time.Now().Before(giveUp) {
			time.AfterFunc(electionPoll, func() {
				if !r.serveHere(ctx, request, release) {
					try()
				}
			})
			return
		}
		release(reply)
	}
	try = func() { r.upstream.forward(ctx, in, request.Wait > 0, settle) }
	try()
}

// call dispatches and waits.
func (r *router) call(ctx context.Context, in inbound) cluster.Reply {
	replies := make(chan cluster.Reply, 1)
	r.dispatch(ctx, in, func(reply cluster.Reply) { replies <- reply })
	select {
	case reply := <-replies:
		return reply
	case <-ctx.Done():
		return cluster.Reply{Err: refuse.Unknown("the caller's deadline passed")}
	}
}

// invoke is call for this package's own requests.
func (r *router) invoke(ctx context.Context, operation string, credential []byte, request, response proto.Message) *api.Error {
	payload, err := proto.Marshal(request)
	if err != nil {
		return refuse.Invalid("%v", err)
	}
	reply := r.call(ctx, inbound{operation: operation, credential: credential, payload: payload})
	if reply.Err == nil && proto.Unmarshal(reply.Response, response) != nil {
		return refuse.Unknown("the coordinator's reply cannot be read")
	}
	return reply.Err
}

// withHeader gives a refusal this node's header, if it has none.
func (r *router) withHeader(refusal *api.Error) *api.Error {
	if refusal != nil && refusal.Header == nil {
		refusal.Header = r.node.Header()
	}
	return refusal
}
