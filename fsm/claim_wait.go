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

// A Claim that waits has a place in line, and later claims that conflict with it wait behind it. Each
// waits for the last one ahead of it, so a release wakes one caller and not a crowd.
//
// One exception keeps the line from causing a deadlock: an agent whose own claim is being waited for goes
// past it. Any circle of waits through the line has such an agent in it.

const (
	// nextWaitWithin is how long a place is kept for a caller whose wait has run out.
	nextWaitWithin = time.Second
	// placeLife outlasts any wait. It matters only if the coordinator fails to report a caller that has gone.
	placeLife = maxWait + 5*time.Second
)

// blockedClaim is a Claim that has to wait: for a waiter ahead of it if there is one, or else for a claim.
type blockedClaim struct {
	reason    string
	resources []*store.Resource
	ahead     *store.ClaimWaiter
	held      *store.Claim
}

// checkClaim refuses a claim that a holder or an earlier waiter is in the way of.
func (t *tx) checkClaim(req *api.ClaimRequest, resources []*store.Resource) *api.Error {
	held := t.findHolder(resources)
	ahead, wanted := t.findWaiterAhead(resources)
	if held == nil && ahead == nil {
		return nil
	}
	t.blocked = &blockedClaim{reason: req.Reason, resources: resources, ahead: ahead}
	if held == nil {
		err := refuse.With(api.ReasonClaimHeld, "%s is waiting for %s, and goes first; wait behind it",
			ahead.Agent, refuse.Quote(wanted.resource.Resource))
		err.Claim = &api.Claim{Agent: ahead.Agent, Reason: ahead.Reason, Resources: showResources([]*store.Resource{wanted.resource})}
		err.Overlap = wanted.example
		t.wait(Topic{kind: topicWaiter, id: ahead.Ticket})
		return err
	}
	if ahead == nil {
		t.blocked.held = held.claim
		t.wait(Topic{kind: topicRecord, id: held.claim.Fence})
	} else {
		t.wait(Topic{kind: topicWaiter, id: ahead.Ticket})
	}
	return t.claimHeld(held)
}

// findHolder returns a live claim that stands in the way of one of the resources, or nil.
func (t *tx) findHolder(resources []*store.Resource) (found *overlap) {
	for _, wanted := range resources {
		t.claimed.rivals(t.swarm, wanted, math.MaxUint64, func(fence uint64, place int) bool {
			if claim := t.claims.Get(fence); t.liveLease(claim.LeaseId) != nil {
				found = t.overlapOf(wanted, claim.Resources[place], claim)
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
	if t.waitersIn.Count(t.swarm) == 0 || t.passesLine || t.isWaitedFor() {
		return nil, nil
	}
	own, below := t.ownPlace(), uint64(math.MaxUint64)
	if own != nil {
		below = own.Ticket
	}
	// One that is between waits may have given up, which must not get anyone refused who would not wait anyway.
	waits := t.mayWait || own != nil
	for _, wanted := range resources {
		t.wanted.rivals(t.swarm, wanted, below, func(ticket uint64, place int) bool {
			if w := t.waiters.Get(ticket); t.isInLine(w) && (waits || !w.BetweenWaits) {
				ahead, found = w, t.overlapOf(wanted, w.Resources[place], nil)
			}
			return found == nil
		})
		if found != nil {
			return ahead, found
		}
	}
	return nil, nil
}

// isInLine is false after an election, which ends every wait. A caller that tries again gets its ticket back.
func (m *machine) isInLine(w *store.ClaimWaiter) bool {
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

// noteRelease keeps the exception for a commit that swaps a claim for others. Its agent never let go,
// so a waiter must not keep it from narrowing or widening what it holds.
func (t *tx) noteRelease(claim *store.Claim) {
	if t.op.name != "Commit" || t.waitersIn.Count(t.swarm) == 0 {
		return
	}
	for _, held := range claim.Resources {
		t.wanted.rivals(t.swarm, held, math.MaxUint64, func(ticket uint64, place int) bool {
			w := t.waiters.Get(ticket)
			t.passesLine = t.passesLine || t.isInLine(w) && t.overlapOf(held, w.Resources[place], nil) != nil
			return !t.passesLine
		})
	}
}

// waiterIdentity is the same for each try of one caller's claim.
func (t *tx) waiterIdentity() string {
	return strings.Join([]string{t.swarm, t.actor, position(t.meta.GetLeaseId()), string(t.content), t.meta.GetCall().GetClient()}, separator)
}

func (t *tx) ownPlace() *store.ClaimWaiter {
	if t.waitersIn.Count(t.swarm) == 0 {
		return nil
	}
	return t.waiterOf[t.waiterIdentity()]
}

// waitInLine gives a blocked claim a place, or keeps the one that it has. It returns the ticket, if there is one.
func (t *tx) waitInLine() uint64 {
	if t.blocked == nil {
		return 0
	}
	own := t.ownPlace()
	w := &store.ClaimWaiter{
		Ticket: own.GetTicket(), Swarm: t.swarm, Agent: t.actor, Identity: []byte(t.waiterIdentity()),
		Resources: t.blocked.resources, Reason: t.blocked.reason, Epoch: t.root.Epoch, EndsNs: t.root.ClockNs + int64(placeLife),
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
	// Two calls of one process can share a place. If the other gives it up, this one needs a new one.
	t.waitOn = append(t.waitOn, Topic{kind: topicWaiter, id: w.Ticket})
	return w.Ticket
}

// settleWait follows a command's answer. A claim that is still blocked keeps its place for a moment.
func (t *tx) settleWait(err *api.Error) {
	own := t.ownPlace()
	switch {
	case own == nil:
	case err.GetReason() == api.ReasonClaimHeld:
		own = proto.CloneOf(own)
		own.BetweenWaits, own.EndsNs = true, t.root.ClockNs+int64(nextWaitWithin)
		t.waiters.Put(own)
	default:
		t.leaveLine(own)
	}
}

func (m *machine) leaveLine(w *store.ClaimWaiter) {
	m.waiters.Remove(w)
	m.wake(Topic{kind: topicWaiter, id: w.Ticket})
}

func (t *tx) endClaimWait(req *store.EndClaimWaitRequest) (*store.EndClaimWaitResponse, *api.Error) {
	if w := t.waiters.Get(req.Ticket); w != nil {
		t.leaveLine(w)
	}
	return &store.EndClaimWaitResponse{}, nil
}

func (m *machine) waiterDue() (*store.ClaimWaiter, int64) {
	w := m.waiters.Get(m.waiterEnds.First(noOwner{}).ID)
	return w, w.GetEndsNs()
}

func (m *machine) expireWaiter(w *store.ClaimWaiter, _ int) int {
	m.leaveLine(w)
	return 1
}
