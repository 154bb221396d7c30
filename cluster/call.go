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
	// reserved admits it to the renewals' lane.
	reserved bool
	// audit makes every replica take a digest after the call's entry.
	audit bool
	// claimTicket is the place in line of a Claim that has waited.
	claimTicket uint64
	parking
}

// Submit hands a request to this node if it is the coordinator, and reports
// whether it is. If so, done is called once, perhaps before Submit returns; it
// must not block. Ending ctx stops a wait, but not a command already proposed.
//
// The request takes its turn with those of callers whose swarm is not known.
func (n *Node) Submit(ctx context.Context, request *fsm.Request, done func(Reply)) bool {
	encode := func(reply Reply) { done(reply.Encoded()) }
	return n.submit(&call{Request: request, ctx: ctx, done: encode, reserved: n.Reserves(request)})
}

// SubmitIn is Submit for a request whose swarm is known, from SwarmOf. It never waits for an entry that
// is being applied, and it leaves a large reply for the caller to encode.
func (n *Node) SubmitIn(ctx context.Context, swarm string, request *fsm.Request, done func(Reply)) bool {
	return n.submit(&call{Request: request, ctx: ctx, done: done, swarm: swarm, reserved: IsRenewal(swarm, request)})
}

func (n *Node) submit(c *call) bool {
	p := n.proposer.Load()
	if p == nil {
		return false
	}
	if chore := n.chore(c.Operation); chore != nil {
		go func() { c.done(chore(c.ctx, c.Request)) }()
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

// Shed refuses a call that its swarm has no room for, before any work is spent on decoding it.
func (n *Node) Shed(swarm, operation string) *api.Error {
	if p := n.proposer.Load(); p != nil && p.queue.isFull(swarm) && fsm.IsOrdinary(operation) {
		return overloaded()
	}
	return nil
}

// IsRenewal reports whether a request from a swarm may use the room kept for renewals, which
// strangers and padded requests must not fill.
func IsRenewal(swarm string, request *fsm.Request) bool {
	return request.Renewal && request.Bytes <= maxRenewalBytes && swarm != ""
}

// Reserves is IsRenewal for a request whose swarm is not known yet.
func (n *Node) Reserves(request *fsm.Request) bool {
	return request.Renewal && IsRenewal(n.swarmOfRequest(request), request)
}
