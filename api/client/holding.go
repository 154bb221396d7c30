package client

import (
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
)

// holdings tracks which of a lease's fences the program knows of. One that it
// does not, because the reply was lost, must be handed back or it would be
// stranded for as long as the lease lives.
type holdings struct {
	known map[uint64]*fence
	// takes holds the calls in flight that may bring a fence, numbered in order.
	takes    map[uint64]struct{}
	lastTake uint64
	// suspects maps each unknown fence to the last take that could still bring it.
	suspects map[uint64]uint64
	// inherited maps to its delivery each fence that came with the lease, until the program meets it.
	inherited map[uint64]uint64
}

type fence struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	since boottime.Time
	// answered is set while a worker will finish it. A hand-back after a lapse
	// would then race the result, or offer the task while its handler still runs.
	answered bool
}

func newHoldings() holdings {
	return holdings{known: map[uint64]*fence{}, takes: map[uint64]struct{}{}, inherited: map[uint64]uint64{}}
}

// Holding returns a context that ends when a fence taken under this lease may be lost.
// Until it ends, the work or claim stays held: Finish or Release it.
func (l *Lease) Holding(fence uint64) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkDeadline()
	delete(l.inherited, fence)
	if f := l.known[fence]; f != nil {
		return f.ctx
	}
	ctx, end := context.WithCancelCause(context.Background())
	end(ErrNotHeld)
	return ctx
}

// answerFor is Holding for a caller that will finish the work, or else abandon it.
func (l *Lease) answerFor(id uint64) context.Context {
	l.mu.Lock()
	if f := l.known[id]; f != nil {
		f.answered = true
	}
	l.mu.Unlock()
	return l.Holding(id)
}

// abandon ends a known fence's context. If it is still held, the next renewal gives it back.
func (l *Lease) abandon(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.known[id]; f != nil {
		f.answered = false
		f.end(ErrNotHeld)
	}
}

// mayHold is false once the cluster has shown that a fence has ended.
func (l *Lease) mayHold(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.known[id] != nil && l.life.Err() == nil
}

func (h *holdings) know(stretch context.Context, id uint64) {
	if h.known[id] == nil {
		ctx, end := context.WithCancelCause(stretch)
		h.known[id] = &fence{ctx: ctx, end: end, since: boottime.Now()}
	}
}

// taking notes a call that may bring fences to one of this client's leases.
// Call the result with those that it brought.
func (c *Client) taking(req request) func(fences []uint64) {
	kept, ok := c.leases.Load(req.GetMeta().GetLeaseId())
	if !ok {
		return func([]uint64) {}
	}
	l := kept.(*Lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastTake++
	take := l.lastTake
	l.takes[take] = struct{}{}
	return func(fences []uint64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.takes, take)
		for _, id := range fences {
			l.know(l.stretch, id)
			delete(l.inherited, id)
		}
	}
}

// disown ends a fence's context for good, even if a later Take brings the fence again.
func (h *holdings) disown(id uint64) {
	h.know(context.Background(), id)
	h.known[id].end(ErrNotHeld)
}

func fencesOf(res *api.TakeResponse) (fences []uint64) {
	for _, d := range res.GetDeliveries() {
		fences = append(fences, d.Fence)
	}
	return fences
}

func fenceOf(res *api.ClaimResponse) []uint64 {
	if res == nil {
		return nil
	}
	return []uint64{res.Fence}
}

// lose ends a fence's context with the cluster's own account of why.
func (l *Lease) lose(loss *api.Loss) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.known[loss.Fence]; f != nil {
		f.end(fmt.Errorf("%w: %s", ErrNotHeld, loss.Cause))
	}
}

// reconcile compares what the cluster says the lease holds, in answer to a
// renewal sent at the given time, with what is known. It returns what is stranded.
func (h *holdings) reconcile(sent boottime.Time, held []*api.Holding) (stranded []*api.Holding) {
	oldestTake := h.lastTake + 1
	for take := range h.takes {
		oldestTake = min(oldestTake, take)
	}
	listed, suspects := map[uint64]bool{}, map[uint64]uint64{}
	for _, holding := range held {
		listed[holding.Fence] = true
		if f := h.known[holding.Fence]; f != nil {
			// Its work was stopped by a lapse, and the lease survived.
			if f.ctx.Err() != nil && !f.answered {
				stranded = append(stranded, holding)
			}
			continue
		}
		lastTake, seen := h.suspects[holding.Fence]
		if !seen {
			lastTake = h.lastTake
		}
		suspects[holding.Fence] = lastTake
		if lastTake < oldestTake {
			h.disown(holding.Fence)
			stranded = append(stranded, holding)
		}
	}
	h.suspects = suspects
	for id, f := range h.known {
		if !listed[id] && f.since < sent {
			f.end(ErrNotHeld)
			delete(h.known, id)
			delete(h.inherited, id)
		}
	}
	return stranded
}
