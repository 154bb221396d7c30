package client

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
	"github.com/ruchehq/ruche/internal/sleep"
)

// maxRenewalInterval bounds the time between renewals even for a long TTL. Only renewals find orphaned work, and tell a
// busy holder about a cancellation or a takeover.
const maxRenewalInterval = 5 * time.Second

// renewalInterval is the time from one successful renewal to the next.
func renewalInterval(ttl time.Duration) time.Duration {
	return min(ttl/3, maxRenewalInterval)
}

// keepAlive renews until the lease ends. While a renewal is unanswered it
// sends more, to each node in turn, and leaves the earlier ones in flight.
func (l *Lease) keepAlive(woke <-chan struct{}, unhook func()) {
	defer unhook()
	defer l.client.leases.Delete(l.id)
	retryInterval := min(l.ttl/6, time.Second)
	renewed := make(chan struct{}, 1)
	timer := time.NewTimer(retryInterval)
	defer timer.Stop()
	for unanswered := 0; ; {
		select {
		case <-l.lifetime.Done():
			l.mu.Lock()
			l.timer.Stop()
			l.mu.Unlock()
			return
		case <-l.client.ctx.Done():
			l.endWith(ErrClosed)
		case <-woke:
			l.recheck()
			timer.Reset(0)
		case <-renewed:
			unanswered = 0
			l.mu.Lock()
			timer.Reset(boottime.Until(l.deadline) - l.ttl + renewalInterval(l.ttl))
			l.mu.Unlock()
		case <-timer.C:
			for _, at := range l.renewalTargets(unanswered) {
				go l.renew(at, renewed)
			}
			unanswered++
			timer.Reset(retryInterval)
		}
	}
}

// renewalTargets returns where to send a renewal after this many unanswered ones. A lease with a long TTL first retries
// its open link, so that a short stall does not make a whole fleet dial every node.
//
// Through a proxy or a tunnel, the addresses that have never answered may all be out of reach. So they take their turns
// beside those that have, and never in their place.
func (l *Lease) renewalTargets(unanswered int) (targets []*endpoint) {
	const longTTL, triesOnOpenLink = 12 * time.Second, 3
	endpoints := l.client.nodes.all()
	if l.ttl >= longTTL && endpoints[0].open() != nil {
		unanswered = max(unanswered-triesOnOpenLink+1, 0)
	}
	var reached, others []*endpoint
	for _, e := range endpoints {
		if e.reached.Load() {
			reached = append(reached, e)
		} else {
			others = append(others, e)
		}
	}
	if len(reached) > 0 {
		targets = append(targets, reached[unanswered%len(reached)])
	}
	if len(others) > 0 && unanswered > 0 {
		targets = append(targets, others[(unanswered-1)%len(others)])
	}
	return targets
}

func (l *Lease) renew(at *endpoint, renewed chan<- struct{}) {
	ctx, cancel := context.WithTimeout(l.lifetime, min(l.ttl, 10*time.Second))
	defer cancel()
	link, err := l.client.dial(ctx, at)
	if api.ReasonOf(err) == api.ReasonClusterChanged {
		// Another cluster may have taken over this one address while this cluster still runs, so try the others.
		_, err = l.client.link(ctx)
		l.endIfGone(err)
		return
	}
	if err != nil {
		return
	}
	k := &call{client: l.client, req: &api.RenewLeaseRequest{Meta: l.Meta()}}
	reply, sent := &api.RenewLeaseResponse{}, boottime.Now()
	err = k.attempt(ctx, route{link, at}, reply, false)
	if api.ReasonOf(err) == api.ReasonStaleEpoch {
		err = k.attempt(ctx, route{link, at}, reply, true)
	}
	if err != nil {
		l.endIfGone(err)
		return
	}
	// An idle worker makes no other call that would move it off a dead node.
	l.client.nodes.prefer(at)
	l.mu.Lock()
	l.extend(sent)
	orphaned := l.reconcile(sent, reply.Holdings)
	l.mu.Unlock()
	sleep.Wake(renewed)
	for _, holding := range orphaned {
		l.handBack(ctx, holding)
	}
}

// endIfGone ends the lease if the cluster says that it has. After any other failure, the next renewal tries again.
func (l *Lease) endIfGone(err error) {
	switch api.ReasonOf(err) {
	case api.ReasonLeaseExpired, api.ReasonUnauthenticated, api.ReasonClusterChanged:
		l.endWith(err)
	}
}

func (l *Lease) handBack(ctx context.Context, holding *api.Holding) {
	// If this fails, the next renewal lists the holding again.
	if holding.DeliveryId == 0 {
		_, _ = l.client.Release(ctx, &api.ReleaseRequest{Fence: holding.Fence})
		return
	}
	_, _ = l.client.Finish(ctx, &api.FinishRequest{
		DeliveryId: holding.DeliveryId, Fence: holding.Fence, Outcome: api.Outcome_OUTCOME_HANDED_BACK,
	})
}
