package client

import (
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
)

// holdings tracks which of a lease's fences the program knows about. A fence whose reply was lost is orphaned: it must
// be handed back, or the lease would hold it for as long as the lease lives.
type holdings struct {
	tracked map[uint64]*fence
	// takes holds the calls in flight that may return a fence, numbered in order.
	takes    map[uint64]struct{}
	lastTake uint64
	// untracked maps each fence that only a renewal has listed to the last call that could still return it.
	untracked map[uint64]uint64
	// inherited maps each fence that came with a takeover to its delivery, until the program first uses it.
	inherited map[uint64]uint64
}

type fence struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	since boottime.Time
	// reserved is set while a worker is responsible for finishing the task. Renewals must not hand it back after a lapse:
	// that would race with the result, or offer the task again while its handler still runs.
	reserved bool
}

func newHoldings() holdings {
	return holdings{tracked: map[uint64]*fence{}, takes: map[uint64]struct{}{}, inherited: map[uint64]uint64{}}
}

// Holding returns a context that ends when a fence taken under this lease may be lost.
// Until it ends, the work or claim stays held: Finish or Release it.
func (l *Lease) Holding(fence uint64) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkDeadline()
	delete(l.inherited, fence)
	if f := l.tracked[fence]; f != nil {
		return f.ctx
	}
	ctx, end := context.WithCancelCause(context.Background())
	end(ErrNotHeld)
	return ctx
}

// reserve is Holding for a caller that promises to finish the task or abandon it.
func (l *Lease) reserve(id uint64) context.Context {
	l.mu.Lock()
	if f := l.tracked[id]; f != nil {
		f.reserved = true
	}
	l.mu.Unlock()
	return l.Holding(id)
}

// abandonIfTracked ends a tracked fence's context. If the lease still holds the fence, the next renewal hands it back.
func (l *Lease) abandonIfTracked(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.tracked[id]; f != nil {
		f.reserved = false
		f.end(ErrNotHeld)
	}
}

// mayHold is false once the cluster has shown that a fence has ended.
func (l *Lease) mayHold(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tracked[id] != nil && l.lifetime.Err() == nil
}

func (h *holdings) track(period context.Context, id uint64) {
	if h.tracked[id] == nil {
		ctx, end := context.WithCancelCause(period)
		h.tracked[id] = &fence{ctx: ctx, end: end, since: boottime.Now()}
	}
}

// trackCall registers a call that may return fences for one of this client's leases. When the call ends, pass its
// fences to the returned function.
func (c *Client) trackCall(req request) func(fences []uint64) {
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
			l.track(l.period, id)
			delete(l.inherited, id)
		}
	}
}

// abandon ends a fence's context permanently, even if a later Take returns the fence again.
func (h *holdings) abandon(id uint64) {
	h.track(context.Background(), id)
	h.tracked[id].end(ErrNotHeld)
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

// lose ends a fence's context with the cause that the cluster reported.
func (l *Lease) lose(loss *api.Loss) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.tracked[loss.Fence]; f != nil {
		f.end(fmt.Errorf("%w: %s", ErrNotHeld, loss.Cause))
	}
}

// reconcile compares the tracked fences with those listed in the reply to a renewal that was sent at the given time. It
// returns the orphaned holdings, which the caller must hand back.
func (h *holdings) reconcile(sent boottime.Time, held []*api.Holding) (orphaned []*api.Holding) {
	oldestTake := h.lastTake + 1
	for take := range h.takes {
		oldestTake = min(oldestTake, take)
	}
	listed, untracked := map[uint64]bool{}, map[uint64]uint64{}
	for _, holding := range held {
		listed[holding.Fence] = true
		if f := h.tracked[holding.Fence]; f != nil {
			// Its work was stopped by a lapse, and the lease survived.
			if f.ctx.Err() != nil && !f.reserved {
				orphaned = append(orphaned, holding)
			}
			continue
		}
		lastTake, seen := h.untracked[holding.Fence]
		if !seen {
			lastTake = h.lastTake
		}
		untracked[holding.Fence] = lastTake
		if lastTake < oldestTake {
			h.abandon(holding.Fence)
			orphaned = append(orphaned, holding)
		}
	}
	h.untracked = untracked
	for id, f := range h.tracked {
		if !listed[id] && f.since < sent {
			f.end(ErrNotHeld)
			delete(h.tracked, id)
			delete(h.inherited, id)
		}
	}
	return orphaned
}
