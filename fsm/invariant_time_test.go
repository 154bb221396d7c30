package fsm

import (
	"slices"
	"time"

	"github.com/ruchehq/ruche/internal/store"
)

// heldUp is what the model knew of a ready task after the last step.
type heldUp struct {
	since  uint64
	ns, at int64
	held   bool
}

// checkThrottledTime counts each ready task's time the slow way, by looking at every task after every step.
func (o *model) checkThrottledTime() {
	m, counted := o.m, map[uint64]heldUp{}
	for id, d := range m.deliveries.All {
		last, ns := o.throttled[id], d.ThrottledNs
		if last.held {
			last.ns += m.now() - last.at
		}
		switch {
		case isReady(d):
			if last.since != d.Since {
				last.ns = 0
			}
			counted[id] = heldUp{d.Since, last.ns, m.now(), o.isHeldUp(d)}
			ns += m.followedReadings(d)
		case d.State != stateAccepted:
			last.ns = 0
		case last.since != d.Since:
			continue
		}
		// A stepwise history is not checked after every step.
		o.require(o.stepwise || ns == last.ns, "%v was held up for %v, not %v", d, time.Duration(last.ns), time.Duration(ns))
	}
	o.throttled = counted
	for _, throttle := range m.throttles.All {
		all, keyless := m.whomItHolds(throttle)
		o.require(all == throttle.HoldsAll && keyless == throttle.HoldsKeyless, "%v missed a change of its room", throttle)
	}
	for _, settings := range m.queueSettings.All {
		ready := m.queues.get(name{settings.Swarm, settings.Name}).states[statePending]
		o.require(holdsUp(settings) || ready > 0, "%v are kept for nothing", settings)
	}
}

func (o *model) isHeldUp(d *store.Delivery) bool {
	holds := func(throttle *store.Throttle) bool {
		return throttle.HoldsAll || throttle.HoldsKeyless && d.FairnessKey == ""
	}
	if o.m.settingsOf[recipientOf(d)].GetPaused() || slices.ContainsFunc(o.m.throttlesOf(recipientOf(d)), holds) {
		return true
	}
	if isBehindHead(d) {
		d = o.m.deliveries.Get(o.m.headOf[laneOf(d)])
	}
	return d.Parked || d.ThrottledBy != ""
}
