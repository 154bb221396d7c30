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
	cancelGrace   = time.Second
)

// router takes each call to where it can be answered.
type router struct {
	node          *cluster.Node
	peers         *Peers
	upstream      *upstream
	callerTimeout time.Duration
	// url is what the node advertises.
	url   string
	proxy Proxy
	budgets
	// backups counts those that are being sent.
	backups atomic.Int32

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

	// dispatch fills in the rest. swarm is "" if this node does not know the caller. epoch is the one that the request names.
	swarm   string
	epoch   uint64
	renewal bool
}

func newRouter(ctx context.Context, config Config) *router {
	r := &router{
		node: config.Node, peers: config.Peers, upstream: &upstream{node: config.Node, peers: config.Peers},
		callerTimeout: cmp.Or(config.CallerTimeout, defaultCallerTimeout), budgets: newBudgets(config.Node.Replies()),
		url: config.URL, proxy: config.Proxy,
	}
	r.serving, r.stopServing = context.WithCancel(ctx)
	go r.upstream.follow(ctx)
	return r
}

// dispatch decodes a call and routes it. It calls answer once, perhaps before it returns; answer must not block.
// A refusal that has no header never reached the state machine.
func (r *router) dispatch(ctx context.Context, in inbound, answer func(outgoing)) {
	named, epoch := peekMeta(in.payload)
	in.swarm, in.epoch = r.node.SwarmOf(in.credential, named), epoch
	var request *fsm.Request
	prepare := func() (refusal *api.Error) {
		request, refusal = fsm.Prepare(in.operation, in.credential, in.payload)
		return refusal
	}
	refusal := r.node.Shed(in.swarm, in.operation)
	switch {
	case refusal != nil:
	case in.forwarded:
		// A member's stream must not wait, and brings its calls one at a time anyway.
		refusal = prepare()
	default:
		refusal = r.decodeInTurn(ctx, in.swarm, len(in.payload), prepare)
	}
	if refusal != nil {
		answer(r.reserveReply(in, cluster.Reply{Err: refusal}))
		return
	}
	in.renewal = cluster.IsRenewal(in.swarm, request)
	ctx, done := r.trackCall(ctx, request.Wait > 0, r.countingReply(in, named, answer))
	switch {
	case r.serving.Err() != nil:
		done(cluster.Reply{Err: stoppingRefusal()})
	case in.forwarded:
		r.serveLocally(ctx, in, request, done, func() { done(cluster.Reply{Err: noCoordinator()}) })
	case in.operation == "GetStatus":
		r.route(ctx, in, request, r.orOwnStatus(request, done))
	case in.operation == "Describe":
		r.route(ctx, in, request, r.withoutPlainEndpoints(done))
	default:
		r.route(ctx, in, request, done)
	}
}

// countingReply returns a done function that counts the reply in its budget, and passes it to answer.
func (r *router) countingReply(in inbound, named string, answer func(outgoing)) func(cluster.Reply) {
	// The payload may be large, and is not needed for this.
	in.payload = nil
	return func(reply cluster.Reply) {
		if in.swarm != "" && reply.Err.GetReason() == api.ReasonUnauthenticated {
			r.node.ForgetCaller(in.credential, named)
		}
		answer(r.reserveReply(in, reply))
	}
}

// route takes a client's call to the coordinator. If this node stops leading first, the call is forwarded to the next.
func (r *router) route(ctx context.Context, in inbound, request *fsm.Request, done func(cluster.Reply)) {
	forward := func() { r.forward(ctx, in, request, done) }
	r.serveLocally(ctx, in, request, func(reply cluster.Reply) {
		// A call with a wait is not forwarded, because its wait would start again from the beginning.
		if reply.Err.GetReason() == api.ReasonNoCoordinator && request.Wait == 0 {
			forward()
		} else {
			done(reply)
		}
	}, forward)
}

// orOwnStatus wraps done to answer a GetStatus with this node's own view, if no coordinator can be reached.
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

// serveLocally calls done if this node can answer the call, and otherwise pass. For a caller
// that it knows, it does not wait for an entry that is being applied, unless the call's epoch has ended.
func (r *router) serveLocally(ctx context.Context, in inbound, request *fsm.Request, done func(cluster.Reply), pass func()) {
	if request.Stale {
		r.node.ReadStale(ctx, in.swarm, request, func(reply cluster.Reply, answered bool) {
			if answered {
				done(reply)
			} else if !r.node.Submit(ctx, in.swarm, request, done) {
				pass()
			}
		})
		return
	}
	if r.node.Submit(ctx, in.swarm, request, done) {
		return
	}
	if in.epoch != 0 && in.epoch < r.node.Header().Epoch {
		if reply, answered := r.node.Answer(request); answered {
			done(reply)
			return
		}
	}
	pass()
}

func noCoordinator() *api.Error {
	return refuse.With(api.ReasonNoCoordinator,
		"this node cannot reach a coordinator; an election takes a second or two, and needs most nodes running, so try again")
}

// forward sends a call to the coordinator, and tries again through an election.
func (r *router) forward(ctx context.Context, in inbound, request *fsm.Request, done func(cluster.Reply)) {
	reserved := reservation{r.forwardedCalls, in.swarm, itemBytes + len(in.payload)}
	if in.renewal {
		reserved.budget = r.forwardedRenewals
	}
	if !reserved.budget.TryAdd(reserved.owner, reserved.bytes) {
		done(cluster.Reply{Err: refuse.With(api.ReasonOverloaded,
			"this node holds too many of the swarm's calls for the coordinator; try again after a pause")})
		return
	}
	release := func(reply cluster.Reply) {
		reserved.release()
		done(reply)
	}
	giveUp := time.Now().Add(electionGrace)
	var try func()
	// Only an attempt that is sure to have had no effect is made again.
	retryOrRelease := func(reply cluster.Reply) {
		if request.Command == nil && reply.Err.GetReason() == api.ReasonOutcomeUnknown {
			reply.Err = noCoordinator()
		}
		if reply.Err.GetReason() == api.ReasonNoCoordinator && ctx.Err() == nil && time.Now().Before(giveUp) {
			time.AfterFunc(electionPoll, func() { r.serveLocally(ctx, in, request, release, try) })
			return
		}
		release(reply)
	}
	// Reads and waits must end with their callers, or the coordinator would take work, or send large replies, for nobody.
	cancellable := request.Command == nil || hasWait[in.operation]
	try = func() { r.upstream.forward(ctx, in, cancellable, retryOrRelease) }
	try()
}

// call dispatches, and waits until the budget allows so many copies of the reply and it is encoded.
func (r *router) call(ctx context.Context, in inbound, copies int) outgoing {
	replies := make(chan outgoing, 1)
	r.dispatch(ctx, in, func(reply outgoing) { replies <- reply })
	reply, answered := awaitReply(ctx, replies, hasWait[in.operation])
	if answered && r.awaitEncoding(ctx, &reply, copies) == nil {
		return reply
	}
	reply.release()
	if fsm.IsRead(in.operation) {
		return outgoing{Reply: cluster.Reply{Err: refuse.Cancelled()}}
	}
	return outgoing{Reply: cluster.Reply{Err: refuse.Unknown("the caller's deadline passed")}}
}

// awaitReply gives up when ctx ends. A call that waits is answered as soon as it is cancelled,
// so it gets a little longer: the answer says that nothing happened, or brings the work that it took.
func awaitReply(ctx context.Context, replies <-chan outgoing, waits bool) (_ outgoing, answered bool) {
	select {
	case reply := <-replies:
		return reply, true
	case <-ctx.Done():
	}
	if waits {
		select {
		case reply := <-replies:
			return reply, true
		case <-time.After(cancelGrace):
		}
	}
	go func() {
		late := <-replies
		late.release()
	}()
	return outgoing{}, false
}

// invoke is call for this package's own requests, whose replies are small.
func (r *router) invoke(ctx context.Context, operation string, credential []byte, request, response proto.Message) *api.Error {
	reply := r.invokeLarge(ctx, operation, credential, request, response)
	reply.release()
	return reply.Err
}

// invokeLarge is invoke for a response that may be large. It counts in the budgets until the result is released.
func (r *router) invokeLarge(ctx context.Context, operation string, credential []byte, request, response proto.Message) outgoing {
	payload, err := proto.Marshal(request)
	if err != nil {
		return outgoing{Reply: cluster.Reply{Err: refuse.Invalid("%v", err)}}
	}
	reply := r.call(ctx, inbound{operation: operation, credential: credential, payload: payload}, decodedCopies)
	if reply.Err == nil && proto.Unmarshal(reply.Response, response) != nil {
		reply.Err = refuse.Unknown("the coordinator's reply cannot be read")
	}
	return reply
}

// withHeader gives a refusal this node's header, if it has none.
func (r *router) withHeader(refusal *api.Error) *api.Error {
	if refusal != nil && refusal.Header == nil {
		refusal.Header = r.node.Header()
	}
	return refusal
}
