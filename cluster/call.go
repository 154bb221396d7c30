package cluster

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
)

// call is a request on its way through the proposer.
type call struct {
	*fsm.Request
	ctx  context.Context
	done func(Reply)
	// swarm is "" if the caller is not known.
	swarm string
	// backlog is where the call last queued.
	backlog *backlog
	// until is when the call's wait ends; zero if it does not wait.
	until time.Time
	// priority puts it in the renewals' lane.
	priority bool
	// audit makes every replica take a digest after the call's entry, and checkArchive makes each check its archive too.
	audit, checkArchive bool
	// confirmed is set on a slow read once this node has proved that it led when the read arrived.
	confirmed bool
	// claimTicket is the place in line of a Claim that has waited.
	claimTicket uint64
	parking
}

// Submit hands a request to this node if it is the coordinator, and reports whether it is. If so, done is called once,
// perhaps before Submit returns; it must not block. Ending ctx stops a wait, but not a command already proposed.
//
// swarm comes from SwarmOf. If it is known, Submit never waits for an entry that is being applied, and a large reply
// is left for the caller to encode. All the requests whose swarm is "" share one turn.
func (n *Node) Submit(ctx context.Context, swarm string, request *fsm.Request, done func(Reply)) bool {
	c := &call{Request: request, ctx: ctx, done: done, swarm: swarm, priority: n.hasPriority(swarm, request)}
	if swarm == "" {
		c.done = func(reply Reply) { done(reply.Encoded()) }
	}
	p := n.proposer.Load()
	if p == nil {
		return false
	}
	if handle := n.adminOp(c.Operation); handle != nil {
		go func() { c.done(handle(ctx, request)) }()
		return true
	}
	if refusal := n.checkSchedules(swarm, request); refusal != nil {
		c.done(Reply{Err: refusal})
		return true
	}
	if c.Wait > 0 {
		c.until = time.Now().Add(c.Wait)
	}
	if refusal := p.queue.add(c); refusal != nil {
		c.done(Reply{Err: refusal})
	}
	return true
}

// hasPriority reports whether a request may use the renewals' lane.
func (n *Node) hasPriority(swarm string, request *fsm.Request) bool {
	if swarm == "" && request.Renewal {
		// The token may have reached this node's state since the caller looked for its swarm.
		swarm = n.swarmOfRequest(request)
	}
	return IsRenewal(swarm, request)
}

// Shed refuses a call whose swarm's queue is full, before any work is spent on decoding it.
func (n *Node) Shed(swarm, operation string) *api.Error {
	if p := n.proposer.Load(); p != nil && p.queue.isFull(swarm) && fsm.IsOrdinary(operation) {
		return overloaded()
	}
	return nil
}

// IsRenewal reports whether a request may use the memory that is reserved for renewals.
// Unknown callers and padded requests must not fill that.
func IsRenewal(swarm string, request *fsm.Request) bool {
	return request.Renewal && request.Bytes <= maxRenewalBytes && swarm != ""
}
