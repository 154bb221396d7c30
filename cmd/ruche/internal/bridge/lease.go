package bridge

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// The client's own Lease gives work back once it has missed a deadline, for a program that stopped
// that work. Nothing stops a model, so the bridge keeps whatever the cluster says that it still holds.

const (
	reasonReplaced = "REPLACED"
	longestGap     = 10 * time.Second
	// closeTime is about what hosts allow between asking a server to stop and killing it.
	closeTime = 400 * time.Millisecond
	// openTries covers bridges that start together.
	openTries = 3
)

// tenure is the bridge's hold on its agent.
type tenure struct {
	agent, swarm string
	// lease is 0 while there is none.
	lease uint64
	// renewedAt is a revision at which the lease was live.
	renewedAt uint64
	// started is set by the first lease. Only that one takes over from another process.
	started bool
	// replaced is final.
	replaced bool
}

// begin makes sure that the lease is live, and learns what it holds.
func (t *turn) begin() (err error) {
	for range 2 {
		if !t.replaced {
			if t.c, err = t.client(t.ctx); err == nil {
				err = t.hold()
			}
		}
		if t.replaced {
			return refuse.With(reasonReplaced, "a newer session now acts as %s, with its tasks and claims, so this one has stopped for good. "+
				"Edit nothing more, and tell your user. Restarting this MCP server takes them back; a worktree of its own gives another agent.", t.agent)
		}
		if !t.dropIfStale(t.c, err) {
			break
		}
	}
	if err != nil {
		t.c = nil
	}
	return err
}

func (t *turn) hold() error {
	if t.lease != 0 {
		renewed, err := do(t, t.c.RenewLease, &api.RenewLeaseRequest{Meta: t.meta()})
		if err == nil {
			t.holdings, t.renewedAt = renewed.Holdings, renewed.Header.Revision
			return nil
		}
		if api.ReasonOf(err) != api.ReasonLeaseExpired {
			return err
		}
		if err := t.learnFate(); err != nil || t.replaced {
			return err
		}
	}
	return t.open()
}

// learnFate tells a lease that ran out, as on a laptop that slept, from one that was taken over.
// The successor may have gone already, so only the events can say.
func (t *turn) learnFate() error {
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

func (t *turn) open() error {
	caller, err := do(t, t.c.GetCaller, &api.GetCallerRequest{})
	if err != nil {
		return err
	}
	if caller.Operator {
		return refuse.With(api.ReasonUnauthenticated, "ruche mcp was given the operator's token, and acts only as an agent; "+
			"run ruche setup in the repository, or give it --as NAME")
	}
	t.agent, t.swarm = caller.Agent.Name, caller.Agent.Swarm
	if !t.started {
		t.revision = caller.Header.Revision
	}
	holder := caller.Agent.Lease
	for try := 1; ; try++ {
		if t.replaced = t.started && holder != nil && holder.Instance != t.instance; t.replaced {
			return nil
		}
		opened, err := do(t, t.c.OpenLease, &api.OpenLeaseRequest{
			Instance: t.instance, Ttl: durationpb.New(t.TTL), Takeover: holder.GetId(), Inherit: holder != nil,
		})
		if err == nil {
			t.lease, t.renewedAt, t.holdings, t.started = opened.Lease.Id, opened.Lease.Id, opened.Holdings, true
			go t.keepAlive(t.lease)
		}
		if holder = refusalIn(err).GetLease(); holder == nil || try == openTries {
			return err
		}
	}
}

// keepAlive renews one lease until it ends. It never waits for a tool call.
func (s *session) keepAlive(lease uint64) {
	for {
		if sleep.For(s.life, min(s.TTL/4, longestGap)); s.life.Err() != nil {
			return
		}
		c, err := s.client(s.life)
		if err != nil {
			continue
		}
		renewed, err := c.RenewLease(s.life, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: lease}})
		s.dropIfStale(c, err)
		if api.ReasonOf(err) == api.ReasonLeaseExpired {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.lease == lease {
				// Asked now, before the events are dropped. If this fails, the next call asks again.
				_ = (&turn{session: s, ctx: s.life, c: c}).learnFate()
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

// close leaves a lease that holds something to run out, since the host may be about to restart the bridge.
func (s *session) close() {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if s.connected == nil {
		return
	}
	defer s.connected.Close()
	if s.lease == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	meta := &api.Meta{LeaseId: s.lease}
	// Closing would also be the last telling of any loss.
	if last, err := s.connected.RenewLease(ctx, &api.RenewLeaseRequest{Meta: meta}); err == nil && len(last.Holdings)+len(last.Header.Lost) == 0 {
		_, _ = s.connected.CloseLease(ctx, &api.CloseLeaseRequest{Meta: meta})
	}
}
