package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
)

var (
	// ErrLapsed is the cause of a lease's contexts ending because no renewal was
	// confirmed in time. The lease may have survived: see [Lease.Wait].
	ErrLapsed = errors.New("ruche: the lease could not be renewed in time and may be lost")
	// ErrNotHeld is the cause of a fence's context ending because the lease no longer holds it.
	ErrNotHeld = errors.New("ruche: the lease does not hold this fence")
)

// maxOpeningRenewals bounds the renewals made to establish the first deadline. On a slow network none would be prompt
// enough.
const maxOpeningRenewals = 3

// Lease is a lease that renews itself until it is closed or the cluster ends it.
type Lease struct {
	client *Client
	id     uint64
	ttl    time.Duration
	// lifetime ends when the lease has definitely ended.
	lifetime context.Context
	end      context.CancelCauseFunc

	mu sync.Mutex
	// period lasts while renewals are confirmed before the deadline. A lapse ends it, and a later renewal starts a new
	// one.
	period   context.Context
	lapse    context.CancelCauseFunc
	deadline boottime.Time
	timer    *time.Timer
	// resumed is closed, and replaced, when a period begins.
	resumed chan struct{}
	holdings
}

// Lease opens the agent's lease and keeps it alive. A nil request takes the
// defaults; the instance defaults to the host's name and the process's id. If
// the agent has a lease, the error is LEASE_HELD and names it for req.Takeover.
func (c *Client) Lease(ctx context.Context, req *api.OpenLeaseRequest) (*Lease, error) {
	open := &api.OpenLeaseRequest{}
	proto.Merge(open, req)
	if open.Instance == "" {
		host, _ := os.Hostname()
		open.Instance = fmt.Sprintf("%s/%d", host, os.Getpid())
	}
	sent := boottime.Now()
	opened, err := c.OpenLease(ctx, open)
	if err != nil {
		return nil, err
	}
	return c.startRenewing(ctx, opened, sent)
}

// startRenewing starts renewing a lease, given the reply to a request that was sent at that time.
func (c *Client) startRenewing(ctx context.Context, opened *api.OpenLeaseResponse, sent boottime.Time) (*Lease, error) {
	l := &Lease{
		client: c, id: opened.Lease.GetId(), ttl: opened.Lease.GetTtl().AsDuration(),
		resumed: make(chan struct{}), holdings: newHoldings(),
	}
	// A replayed reply does not show how long the lease has left, and a slow one leaves too little time, so renew first.
	replayed := opened.Header.GetReplayed()
	for range maxOpeningRenewals {
		if !replayed && boottime.Since(sent) <= l.ttl/2 {
			break
		}
		replayed = false
		sent = boottime.Now()
		if _, err := c.RenewLease(ctx, &api.RenewLeaseRequest{Meta: l.Meta()}); err != nil {
			return nil, err
		}
	}
	l.lifetime, l.end = context.WithCancelCause(context.Background())
	woke, unhook := boottime.Wakes()
	// The first timer may fire at once.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.extend(sent)
	for _, inherited := range opened.Holdings {
		l.track(l.period, inherited.Fence)
		if inherited.DeliveryId != 0 {
			l.inherited[inherited.Fence] = inherited.DeliveryId
		}
	}
	c.leases.Store(l.id, l)
	go l.keepAlive(woke, unhook)
	return l, nil
}

// ID returns the lease's id.
func (l *Lease) ID() uint64 {
	return l.id
}

// Meta returns a new Meta that makes a request depend on this lease.
func (l *Lease) Meta() *api.Meta {
	return &api.Meta{LeaseId: l.id}
}

// Context returns a context that ends when the lease may be lost, by this
// process's own clock and so before the cluster can give its work to another worker.
// That clock counts the time that the machine is suspended. [context.Cause] tells why
// it ended. Work and claims taken before a lapse are handed back if the lease survives it.
func (l *Lease) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkDeadline()
	return l.period
}

// Wait returns nil once the lease is known to be live, so that [Lease.Context]
// is too. It returns an error if the lease has ended permanently.
func (l *Lease) Wait(ctx context.Context) error {
	for {
		l.mu.Lock()
		l.checkDeadline()
		live, resumed := l.period.Err() == nil, l.resumed
		l.mu.Unlock()
		if live {
			return nil
		}
		select {
		case <-resumed:
		case <-l.lifetime.Done():
			return context.Cause(l.lifetime)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Take accepts work under this lease. Run each task under [Lease.Holding], then Finish it.
// Work that the lease inherited comes first, one task per call.
func (l *Lease) Take(ctx context.Context, req *api.TakeRequest) (*api.TakeResponse, error) {
	take := &api.TakeRequest{}
	proto.Merge(take, req)
	proto.Merge(take, &api.TakeRequest{Meta: l.Meta()})
	if take.DeliveryId == 0 {
		if taken, err := l.takeInherited(ctx); taken != nil || err != nil {
			return taken, err
		}
	}
	return l.client.Take(ctx, take)
}

// Claim takes paths and names under this lease. Use them under [Lease.Holding], then Release them.
func (l *Lease) Claim(ctx context.Context, req *api.ClaimRequest) (*api.ClaimResponse, error) {
	claim := &api.ClaimRequest{}
	proto.Merge(claim, req)
	proto.Merge(claim, &api.ClaimRequest{Meta: l.Meta()})
	return l.client.Claim(ctx, claim)
}

// Deadline returns when [Lease.Context] will end unless a renewal moves it. It
// is for a watchdog that must act even if this process is frozen. Ask again at each
// use: Go's clock stops while the machine is suspended, so the answer is earlier after that.
func (l *Lease) Deadline() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deadline.Std()
}

// Close ends the lease's contexts, then the lease. Its work is offered again without using up an attempt.
func (l *Lease) Close(ctx context.Context) error {
	l.endWith(ErrClosed)
	_, err := l.client.CloseLease(ctx, &api.CloseLeaseRequest{Meta: l.Meta()})
	if api.ReasonOf(err) == api.ReasonLeaseExpired {
		return nil
	}
	return err
}

// endWith ends the lease permanently. If its deadline has passed, the lapse
// came first, and is the cause that the lease's contexts give.
func (l *Lease) endWith(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkDeadline()
	l.end(cause)
}

// extend counts the TTL from when a successful renewal was sent, less a margin
// for clocks that run at different rates. The caller holds mu.
func (l *Lease) extend(sent boottime.Time) {
	if l.period != nil {
		l.checkDeadline()
	}
	deadline := sent.Add(l.ttl - l.ttl/50)
	if deadline <= l.deadline || l.period != nil && deadline <= boottime.Now() {
		return
	}
	l.deadline = deadline
	if l.period == nil || l.period.Err() != nil {
		l.period, l.lapse = context.WithCancelCause(l.lifetime)
		close(l.resumed)
		l.resumed = make(chan struct{})
	}
	l.setTimer()
}

// setTimer schedules a check of the deadline. The caller holds mu.
func (l *Lease) setTimer() {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = time.AfterFunc(boottime.Until(l.deadline), l.recheck)
}

// recheck lapses the lease if its deadline has passed, and otherwise sets the timer again. The timer uses Go's clock,
// and the deadline uses the boot clock.
func (l *Lease) recheck() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkDeadline()
	if l.period.Err() == nil {
		l.setTimer()
	}
}

// checkDeadline lapses the lease if its deadline has passed. Callers cannot rely on the timer, which fires late in a
// process that was paused or suspended. The caller holds mu.
func (l *Lease) checkDeadline() {
	if boottime.Now() >= l.deadline {
		l.lapse(ErrLapsed)
	}
}
