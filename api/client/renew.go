package client

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
)

// longestGap bounds the time between renewals, since only they find stranded
// work and tell a busy holder of a cancellation or a takeover.
const longestGap = 5 * time.Second

// renewalGap is the time from one successful renewal to the next.
func renewalGap(ttl time.Duration) time.Duration {
	return min(ttl/3, longestGap)
}

// keepAlive renews until the lease ends. While a renewal is unanswered it
// sends more, to each node in turn, and lets the earlier ones run on. One that is only
// slow gets longer than one that failed, or a short stall would have a whole fleet dial every node.
func (l *Lease) keepAlive() {
	defer l.client.leases.Delete(l.id)
	retryEvery := min(l.ttl/6, time.Second)
	outcomes := make(chan bool, 1)
	var sent time.Time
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
			l.end(ErrClosed)
		case renewed := <-outcomes:
			if !renewed {
				if unanswered > 0 {
					timer.Reset(retryEvery - time.Since(sent))
				}
				continue
			}
			unanswered = 0
			l.mu.Lock()
			timer.Reset(time.Until(l.deadline) - l.ttl + renewalGap(l.ttl))
			l.mu.Unlock()
		case <-timer.C:
			endpoints := l.client.nodes.all()
			go l.renew(endpoints[unanswered%len(endpoints)], outcomes)
			sent, unanswered = time.Now(), unanswered+1
			timer.Reset(min(l.ttl/6, longestGap/2))
		}
	}
}

func (l *Lease) renew(at *endpoint, outcomes chan<- bool) {
	ctx, cancel := context.WithTimeout(l.life, min(l.ttl, 10*time.Second))
	defer cancel()
	stranded, renewed := l.renewAt(ctx, at)
	select {
	case outcomes <- renewed:
	case <-l.life.Done():
	}
	for _, holding := range stranded {
		l.handBack(ctx, holding)
	}
}

func (l *Lease) renewAt(ctx context.Context, at *endpoint) (stranded []*api.Holding, renewed bool) {
	link, err := l.client.dial(ctx, at)
	if api.ReasonOf(err) == api.ReasonClusterChanged {
		// One address may have passed to another cluster while this one runs on.
		_, err = l.client.link(ctx)
		l.endIfGone(err)
		return nil, false
	} else if err != nil {
		return nil, false
	}
	k := &call{client: l.client, req: &api.RenewLeaseRequest{Meta: l.Meta()}}
	reply, sent := &api.RenewLeaseResponse{}, time.Now()
	if err = k.attempt(ctx, route{link, at}, reply, false); api.ReasonOf(err) == api.ReasonStaleEpoch {
		err = k.attempt(ctx, route{link, at}, reply, true)
	}
	if err != nil {
		l.endIfGone(err)
		return nil, false
	}
	// An idle worker makes no other call that would move it off a dead node.
	l.client.nodes.prefer(at)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.extend(sent)
	return l.reconcile(sent, reply.Holdings), true
}

// endIfGone ends the lease if the cluster says that it has. Other failures are for the next renewal.
func (l *Lease) endIfGone(err error) {
	switch api.ReasonOf(err) {
	case api.ReasonLeaseExpired, api.ReasonUnauthenticated, api.ReasonClusterChanged:
		l.end(err)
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
