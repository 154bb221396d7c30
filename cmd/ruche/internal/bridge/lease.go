package bridge

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// The bridge does not use client.Lease, which hands work back after a missed deadline because its program has stopped by
// then. A model cannot be stopped, so the bridge keeps whatever the cluster says that it still holds.

const (
	reasonReplaced   = "REPLACED"
	maxRenewInterval = 5 * time.Second
	// closeTimeout is about what hosts allow between asking a server to stop and killing it.
	closeTimeout = 400 * time.Millisecond
	// openTries allows for bridges that start together and race for the lease.
	openTries = 3
	// maxAgentSwitches bounds how many busy agents one call skips.
	maxAgentSwitches = 8
)

// leaseState is the agent that the bridge acts as, and its lease.
type leaseState struct {
	agent, swarm string
	// lease is 0 while there is none.
	lease uint64
	// renewedAt is a revision at which the lease was live.
	renewedAt uint64
	// started is set by the first lease.
	started bool
	// replaced is set from when another process takes the lease over until the model has been told.
	replaced bool
}

// begin makes sure that the lease is live, and learns what it holds.
func (t *toolCall) begin() error {
	err := t.connectAndRenew()
	if t.dropIfStale(t.c, err) {
		err = t.connectAndRenew()
	}
	for yields := 0; yields < maxAgentSwitches && t.SwitchAgent != nil && api.ReasonOf(err) == api.ReasonLeaseHeld; yields++ {
		t.SwitchAgent()
		t.drop(t.c)
		err = t.connectAndRenew()
	}
	if err != nil {
		t.dropIfStale(t.c, err)
		t.c = nil
	}
	return err
}

func (t *toolCall) connectAndRenew() (err error) {
	t.c, err = t.client(t.ctx)
	if err == nil && !t.replaced {
		err = t.renewOrOpen()
	}
	if !t.replaced {
		return err
	}
	// A host drops the reply to a call that it cancelled.
	t.replaced = t.ctx.Err() != nil
	return refuse.With(reasonReplaced, "another process took over as %s, with its tasks and claims, and this call did nothing. "+
		"Stop that work, and call status.", t.agent)
}

func (t *toolCall) renewOrOpen() error {
	if t.lease != 0 {
		renewed, err := do(t, t.c.RenewLease, &api.RenewLeaseRequest{Meta: t.meta()})
		if err == nil {
			t.holdings, t.renewedAt = renewed.Holdings, renewed.Header.Revision
			return nil
		}
		if api.ReasonOf(err) != api.ReasonLeaseExpired {
			return err
		}
		if err := t.checkTakeover(); err != nil || t.replaced {
			return err
		}
	}
	return t.open()
}

// checkTakeover finds out whether the ended lease expired, as on a laptop that slept, or was taken
// over. It reads the events, since the process that took over may have ended too.
func (t *toolCall) checkTakeover() error {
	var fate *api.Event
	_, err := t.eachEvent(t.renewedAt, func(e *api.Event) {
		if e.Type == api.EventType_EVENT_TYPE_LEASE_ENDED && e.LeaseId == t.lease {
			fate = e
		}
	})
	if err == nil {
		t.lease, t.replaced = 0, fate.GetActor() == t.agent
	}
	return err
}

func (t *toolCall) open() error {
	caller, err := do(t, t.c.GetCaller, &api.GetCallerRequest{})
	if err != nil {
		return err
	}
	if caller.Operator {
		return refuse.With(api.ReasonUnauthenticated, "ruche mcp was given the operator's token, and acts only as an agent; "+
			"run ruche setup in the repository, or give it --as NAME")
	}
	before := t.agent
	t.agent, t.swarm = caller.Agent.Name, caller.Agent.Swarm
	if err := t.openAfter(caller.Agent.Lease); err != nil {
		t.agent = before
		return err
	}
	t.Session.ActsAs(coding.Swarm{Cluster: caller.Header.ClusterId, Name: t.swarm}, t.agent)
	go t.keepAlive(t.lease)
	if !t.started {
		t.started, t.revision = true, caller.Header.Revision
		t.retireUnused()
	} else if t.agent != before {
		t.out.line("You are now %s, and hold nothing that %s held.", t.agent, before)
	}
	return nil
}

// openAfter opens a lease. If the agent has a lease whose process has ended, the new one inherits its work and claims.
func (t *toolCall) openAfter(holder *api.Lease) error {
	for try := 1; ; try++ {
		if holder != nil && holder.Instance != t.Session.Instance() {
			if err := t.requireGone(holder); err != nil {
				return err
			}
		}
		opened, err := do(t, t.c.OpenLease, &api.OpenLeaseRequest{
			Instance: t.Session.Instance(), Ttl: durationpb.New(t.TTL), Takeover: holder.GetId(), Inherit: holder != nil,
		})
		if err == nil {
			t.lease, t.renewedAt, t.holdings = opened.Lease.Id, opened.Lease.Id, opened.Holdings
		}
		holder = refusalIn(err).GetLease()
		if holder == nil || try == openTries {
			return err
		}
	}
}

func (t *toolCall) retireUnused() {
	if t.RetireUnused != nil {
		t.RetireUnused(t.ctx, t.c)
	}
}

// keepAlive renews one lease until it ends. It never waits for a tool call.
func (s *bridgeState) keepAlive(lease uint64) {
	for sleep.For(s.lifetime, renewInterval(s.TTL)) {
		c, err := s.client(s.lifetime)
		if err != nil {
			continue
		}
		renewed, err := c.RenewLease(s.lifetime, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: lease}})
		s.dropIfStale(c, err)
		if api.ReasonOf(err) == api.ReasonLeaseExpired {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.lease == lease {
				// Check now, while the events are still retained. If this fails, the next call checks again.
				_ = (&toolCall{bridgeState: s, ctx: s.lifetime, c: c}).checkTakeover()
			}
			return
		}
		// A call that holds the lock has just renewed too.
		if err == nil && s.mu.TryLock() {
			if s.lease == lease {
				s.renewedAt = max(s.renewedAt, renewed.Header.Revision)
			}
			s.mu.Unlock()
		}
	}
}

// close ends the lease only if it holds nothing. Otherwise the lease is left to expire, since the host may restart the bridge.
func (s *bridgeState) close() {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialing.Lock()
	defer s.dialing.Unlock()
	s.spans.endAll()
	if s.connected == nil {
		return
	}
	defer s.connected.Close()
	if s.lease == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	meta := &api.Meta{LeaseId: s.lease}
	// A lease with an unreported loss stays open too, since the reply to CloseLease would consume the report.
	last, err := s.connected.RenewLease(ctx, &api.RenewLeaseRequest{Meta: meta})
	if err == nil && len(last.Holdings)+len(last.Header.Lost) == 0 {
		_, _ = s.connected.CloseLease(ctx, &api.CloseLeaseRequest{Meta: meta})
	}
}
