package client

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
)

// longestGap bounds the time between renewals, since only they find stranded
// work and tell a busy holder of a cancellation or a takeover.
const longestGap = 5 * time.Second

// renewalGap is the time from one successful renewal to the next.
func renewalGap(ttl time.Duration) time.Duration {
	return min(ttl/3, longestGap)
}

// keepAlive renews until the lease ends. While a renewal is unanswered it
// sends more, to each node in turn, and lets the earlier ones run on.
func (l *Lease) keepAlive(woke <-chan struct{}, unhook func()) {
	defer unhook()
	defer l.client.leases.Delete(l.id)
	retryEvery := min(l.ttl/6, time.Second)
	renewed := make(chan struct{}, 1)
	timer := time.NewTimer(retryEvery)
	defer timer.Stop()
	for unanswered := 0; ; {
		select {
		case <-l.life.Done():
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
			timer.Reset(boottime.Until(l.deadline) - l.ttl + renewalGap(l.ttl))
			l.mu.Unlock()
		case <-timer.C:
			go l.renew(l.turn(unanswered), renewed)
			unanswered++
			timer.Reset(retryEvery)
		}
	}
}

// turn returns where to send a renewal after so many unanswered ones. A lease with time to spare
// first tries its open link again, or a short stall would have a whole fleet dial every node.
func (l *Lease) turn(unanswered int) *endpoint {
	const roomyTTL, triesHere = 12 * time.Second, 3
	endpoints := l.client.nodes.all()
	if l.ttl >= roomyTTL && endpoints[0].open() != nil {
		unanswered = max(unanswered-triesHere+1, 0)
	}
	return endpoints[unanswered%len(endpoints)]
}

func (l *Lease) renew(at *endpoint, renewed chan<- struct{}) {
	ctx, cancel := context.WithTimeout(l.life, min(l.ttl, 10*time.Second))
	defer cancel()
	link, err := l.client.dial(ctx, at)
	if api.ReasonOf(err) == api.ReasonClusterChanged {
		// One address may have passed to another cluster while this one runs on.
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
	stranded := l.reconcile(sent, reply.Holdings)
	l.mu.Unlock()
	select {
	case renewed <- struct{}{}:
	default:
	}
	for _, holding := range stranded {
		l.handBack(ctx, holding)
	}
}

// endIfGone ends the lease if the cluster says that it has. Other failures are for the next renewal.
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
