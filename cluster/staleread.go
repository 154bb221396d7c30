package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// pauseAfterCost is the cost of a stale read that is followed by a pause: about a millisecond of work.
const pauseAfterCost = fsm.EntryBudget / 40

// ReadStale queues a stale read, to be answered from this node's own state. It calls done once, perhaps
// before it returns; done must not block. answered is false if only the coordinator can say.
func (n *Node) ReadStale(ctx context.Context, swarm string, request *fsm.Request, done func(reply Reply, answered bool)) {
	c := &call{Request: request, ctx: ctx, swarm: swarm}
	c.done = func(reply Reply) { done(reply, reply.Err != nil || reply.Response != nil) }
	if refusal := n.staleReads.add(c); refusal != nil {
		c.done(Reply{Err: refusal})
	}
}

// serveStaleReads runs stale reads and slow ones one at a time, so that Apply and the proposer never wait behind more than one for the
// state's lock. After a costly read it pauses for as long as that took, which leaves the lock free half of the time.
func (n *Node) serveStaleReads() {
	for sleep.Until(n.ctx, n.staleReads.notify) {
		n.readBatch(n.staleReads.take(false))
	}
	for _, c := range n.staleReads.close() {
		c.done(Reply{Err: noCoordinator()})
	}
}

func (n *Node) readBatch(calls []*call) {
	now, cost := n.staleTime(), 0
	for i, c := range calls {
		if cost >= readBudget {
			n.staleReads.putBack(calls[i:])
			return
		}
		if c.ctx.Err() != nil {
			c.done(Reply{Err: refuse.Cancelled()})
			continue
		}
		reply, result, took := n.readOwnState(c.Request, now)
		if c.confirmed && reply.Size() == 0 {
			reply.Err = cmp.Or(result.Err, noCoordinator())
		}
		cost += c.charge(result)
		c.done(reply)
		if result.Cost >= pauseAfterCost {
			sleep.For(n.ctx, took)
		}
	}
}

// staleTime returns the later of calendar time and this node's own wall clock. A token that has expired by either
// is refused here, and so goes to the coordinator to be judged.
func (n *Node) staleTime() fsm.Time {
	return fsm.Time{WallMs: max(n.calendarMs(), time.Now().UnixMilli())}
}

// readOwnState returns an empty reply if only the coordinator can answer. took is how long it held the lock.
func (n *Node) readOwnState(request *fsm.Request, now fsm.Time) (reply Reply, result fsm.Result, took time.Duration) {
	var header *api.Header
	n.replica.read(func(m fsm.Machine) {
		start := time.Now()
		header = m.Header()
		if header.ClusterId != "" {
			result = m.Read(request, now, false)
		}
		took = time.Since(start)
	})
	// A token that is new to this replica may be known to the coordinator.
	if header.ClusterId == "" || result.Err.GetReason() == api.ReasonUnauthenticated {
		return Reply{}, result, took
	}
	return encodeHeader(header).reply(result), result, took
}

// Answer replies at once from this node's own state where any replica may: to a request from an epoch that has ended,
// and to a stale read. Callers' stale reads should use ReadStale, where swarms take turns.
func (n *Node) Answer(request *fsm.Request) (reply Reply, answered bool) {
	if request.Stale {
		reply, _, _ = n.readOwnState(request, n.staleTime())
		return reply.Encoded(), reply.Size() > 0
	}
	n.replica.read(func(m fsm.Machine) {
		if refusal := m.CheckStaleEpoch(request); refusal != nil {
			reply, answered = encodeHeader(m.Header()).reply(fsm.Result{Err: refusal}), true
		}
	})
	return reply, answered
}
