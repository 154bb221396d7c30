package bridge

import (
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// missedRenewals is how many renewals a bridge on another machine must miss to be considered dead.
const missedRenewals = 3

func renewInterval(ttl time.Duration) time.Duration {
	return min(ttl/4, maxRenewInterval)
}

// sinceRenewal returns how long ago a lease was renewed, on the cluster clock, which stops in an outage.
func sinceRenewal(lease *api.Lease) time.Duration {
	return lease.Ttl.AsDuration() - lease.Remaining.AsDuration()
}

// requireGone returns nil once the process that holds the agent's lease is known to have ended.
func (t *toolCall) requireGone(holder *api.Lease) error {
	live, known := t.Session.IsLive(holder.Instance)
	if !known {
		var err error
		live, err = t.awaitRenewal(holder)
		if err != nil {
			return err
		}
	}
	if !live {
		return nil
	}
	return refuse.With(api.ReasonLeaseHeld, "another session (%s) is acting as %s, and keeps its tasks and claims. Edit nothing, "+
		"and tell your user: they can end that session, or give this one an agent of its own. Then call status.",
		preview(holder.Instance), t.agent)
}

// awaitRenewal watches a lease until it is renewed, or has been silent for too long.
func (t *toolCall) awaitRenewal(lease *api.Lease) (renewed bool, err error) {
	// Other programs renew at their own pace, so their leases must run out.
	if !strings.HasPrefix(lease.Instance, coding.InstancePrefix) {
		return true, nil
	}
	gap := renewInterval(lease.Ttl.AsDuration())
	for sinceRenewal(lease) <= missedRenewals*gap {
		sleep.For(t.ctx, gap/10)
		caller, err := do(t, t.c.GetCaller, &api.GetCallerRequest{})
		now := caller.GetAgent().GetLease()
		if err != nil || now == nil {
			return false, err
		}
		if now.Id != lease.Id || sinceRenewal(now) < sinceRenewal(lease) {
			return true, nil
		}
		lease = now
	}
	return false, nil
}
