package fsm

import (
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A Claim that waits is queued as a waiter, with a ticket, and later claims that conflict with it wait behind it. Each
// waits only for the last waiter ahead of it, so a release wakes one caller.
//
// One exception keeps the queue from causing a deadlock: an agent that holds a claim which someone is waiting for skips
// the queue. Any cycle of waits through the queue includes such an agent.

const (
	// waiterGrace is how long a waiter stays queued after its wait has timed out, so that its caller can wait again.
	waiterGrace = time.Second
	// waiterTTL is longer than any wait. It matters only if the coordinator fails to report that a caller has gone.
	waiterTTL = maxWait + 5*time.Second
)

// blockedClaim is a Claim that has to wait: for a waiter ahead of it if there is one, or else for a claim.
type blockedClaim struct {
	reason    string
	resources []*store.Resource
	ahead     *store.ClaimWaiter
	held      *store.Claim
}

// checkClaim refuses a claim that conflicts with a held claim, or with an earlier waiter.
func (t *tx) checkClaim(req *api.ClaimRequest, resources []*store.Resource) *api.Error {
	held := t.findHolder(resources)
	ahead, wanted := t.findWaiterAhead(resources)
	if held == nil && ahead == nil {
		return nil
	}
	t.blocked = &blockedClaim{reason: req.Reason, resources: resources, ahead: ahead}
	if ahead == nil {
		t.blocked.held = held.claim
		t.wait(Topic{kind: topicRecord, id: held.claim.Fence})
	} else {
		t.wait(Topic{kind: topicWaiter, id: ahead.Ticket})
	}
	if held != nil {
		return t.claimHeld(held)
	}
	err := refuse.With(api.ReasonClaimHeld, "%s is waiting for %s, and goes first; wait behind it",
		ahead.Agent, refuse.Quote(wanted.resource.Resource))
	err.Claim = &api.Claim{Agent: ahead.Agent, Reason: ahead.Reason, Resources: showResources([]*store.Resource{wanted.resource})}
	err.Overlap = wanted.example
	return err
}

// findHolder returns a live claim that conflicts with one of the resources, or nil.
func (t *tx) findHolder(resources []*store.Resource) (found *overlap) {
	for _, wanted := range resources {
		t.claimed.candidates(t.swarm, wanted, math.MaxUint64, func(fence uint64, position int) bool {
			if claim := t.claims.Get(fence); t.liveLease(claim.LeaseId) != nil {
				found = t.overlapOf(wanted, claim.Resources[position], claim)
			}
			return found == nil
		})
		if found != nil {
			break
		}
	}
	return found
}

func (t *tx) findWaiterAhead(resources []*store.Resource) (ahead *store.ClaimWaiter, found *overlap) {
	if t.waitersIn.Count(t.swarm) == 0 || t.skipsWaiters || t.isWaitedFor() {
		return nil, nil
	}
	own, below := t.ownWaiter(), uint64(math.MaxUint64)
	if own != nil {
		below = own.Ticket
	}
	// A waiter that is between two waits may have given up. So it blocks only callers that are willing to wait.
	waits := t.mayWait || own != nil
	for _, wanted := range resources {
		t.wanted.candidates(t.swarm, wanted, below, func(ticket uint64, position int) bool {
			if w := t.waiters.Get(ticket); t.isQueued(w) && (waits || !w.BetweenWaits) {
				ahead, found = w, t.overlapOf(wanted, w.Resources[position], nil)
			}
			return found == nil
		})
		if found != nil {
			return ahead, found
		}
	}
	return nil, nil
}

// isQueued is false after an election, which ends every wait. A caller that tries again gets its ticket back.
func (m *machine) isQueued(w *store.ClaimWaiter) bool {
	return w.Epoch == m.root.Epoch && !m.isOverdue(w.EndsNs)
}

// isWaitedFor reports whether a waiter needs a claim that the caller holds.
func (t *tx) isWaitedFor() bool {
	for next := t.waitersOn.AtOrAfter(t.self(), 0); next.ID != 0; next = t.waitersOn.AtOrAfter(t.self(), next.Rank+1) {
		if t.claims.Get(next.Rank) != nil {
			return true
		}
	}
	return false
}

// allowClaimSwap lets a Commit that replaces a claim with others skip the queue. Its agent holds a claim throughout, so a
// waiter must not keep it from narrowing or widening that claim.
func (t *tx) allowClaimSwap(claim *store.Claim) {
	if t.op.name != "Commit" || t.waitersIn.Count(t.swarm) == 0 {
		return
	}
	for _, held := range claim.Resources {
		t.wanted.candidates(t.swarm, held, math.MaxUint64, func(ticket uint64, position int) bool {
			w := t.waiters.Get(ticket)
			t.skipsWaiters = t.skipsWaiters || t.isQueued(w) && t.overlapOf(held, w.Resources[position], nil) != nil
			return !t.skipsWaiters
		})
	}
}

// waiterIdentity is the same for every retry of one caller's claim.
func (t *tx) waiterIdentity() string {
	parts := []string{t.swarm, t.actor, formatID(t.meta.GetLeaseId()), string(t.content), t.meta.GetCall().GetClient()}
	return strings.Join(parts, separator)
}

func (t *tx) ownWaiter() *store.ClaimWaiter {
	if t.waitersIn.Count(t.swarm) == 0 {
		return nil
	}
	return t.waiterOf[t.waiterIdentity()]
}

// enqueueWaiter queues a blocked claim, or refreshes its waiter if it has one. It returns the ticket, or 0.
func (t *tx) enqueueWaiter() uint64 {
	if t.blocked == nil {
		return 0
	}
	own := t.ownWaiter()
	w := &store.ClaimWaiter{
		Ticket: own.GetTicket(), Swarm: t.swarm, Agent: t.actor, Identity: []byte(t.waiterIdentity()),
		Resources: t.blocked.resources, Reason: t.blocked.reason, Epoch: t.root.Epoch, EndsNs: t.root.ClockNs + int64(waiterTTL),
	}
	if own == nil {
		w.Ticket = t.nextSerial()
	}
	if held := t.blocked.held; held != nil {
		w.Fence, w.Holder = held.Fence, t.leases.Get(held.LeaseId).Agent
		if holder := (name{t.swarm, w.Holder}); t.waitersOn.AtOrAfter(holder, w.Fence).Rank != w.Fence {
			t.wake(Topic{kind: topicWaitedFor, name: holder})
		}
	} else {
		t.waitOn = append(t.waitOn, Topic{kind: topicWaitedFor, name: t.self()})
	}
	t.waiters.Put(w)
	// Two calls of one process can share a waiter. If the other call removes it, this one must wake and queue again.
	t.waitOn = append(t.waitOn, Topic{kind: topicWaiter, id: w.Ticket})
	return w.Ticket
}

// updateWaiter runs once a command has its answer. A claim that is still blocked stays queued for a moment, and any other
// leaves the queue.
func (t *tx) updateWaiter(err *api.Error) {
	own := t.ownWaiter()
	switch {
	case own == nil:
	case err.GetReason() == api.ReasonClaimHeld:
		own = proto.CloneOf(own)
		own.BetweenWaits, own.EndsNs = true, t.root.ClockNs+int64(waiterGrace)
		t.waiters.Put(own)
	default:
		t.removeWaiter(own)
	}
}

func (m *machine) removeWaiter(w *store.ClaimWaiter) {
	m.waiters.Remove(w)
	m.wake(Topic{kind: topicWaiter, id: w.Ticket})
}

func (t *tx) endClaimWait(req *store.EndClaimWaitRequest) (*store.EndClaimWaitResponse, *api.Error) {
	if w := t.waiters.Get(req.Ticket); w != nil {
		t.removeWaiter(w)
	}
	return &store.EndClaimWaitResponse{}, nil
}

func (m *machine) waiterDue() (*store.ClaimWaiter, int64) {
	w := m.waiters.Get(m.waiterEnds.First(noOwner{}).ID)
	return w, w.GetEndsNs()
}

func (m *machine) expireWaiter(w *store.ClaimWaiter, _ int) int {
	m.removeWaiter(w)
	return 1
}
