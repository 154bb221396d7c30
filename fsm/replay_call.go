package fsm

import (
	"math"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Replay by call: a client numbers its calls, and the outcome of each is kept so that a retry gets the same answer. The
// client reports which calls are settled, meaning that it will not retry them, and their outcomes are then dropped. So
// the memory used depends only on the calls in flight.

const (
	maxClientNameBytes = 128
	maxOpenCalls       = 1 << 16
	// minCallsDropped is how many settled outcomes a request drops even if it is past its soft limit.
	minCallsDropped = 16
	// lastSeenResolution is how coarsely a client's last call is timed, so that most calls need not write its record.
	lastSeenResolution = int64(time.Second)
)

type clientName struct {
	caller uint64
	name   string
}

// client returns the record of the request's client, or a new one that is not yet stored.
func (t *tx) client() *store.Client {
	who := clientName{t.agent.GetId(), t.meta.GetCall().GetClient()}
	if t.enrolment != nil {
		who.name = t.actor + "/" + who.name
	}
	if client := t.clientOf[who]; client != nil {
		return client
	}
	return &store.Client{Caller: who.caller, Name: who.name, Horizon: t.root.Horizon}
}

// findCallOutcome returns the call's stored outcome, if there is one. It also applies the client's report of settled calls.
func (t *tx) findCallOutcome() (*store.Outcome, *api.Error) {
	call := t.meta.GetCall()
	if call == nil {
		return nil, nil
	}
	if err := t.checkCall(call); err != nil {
		return nil, err
	}
	client := t.client()
	outcome := t.calls.Get(pairKey(client.Serial, call.Sequence)).GetOutcome()
	if outcome == nil && mayBeForgotten(client, call) {
		err := refuse.With(api.ReasonCallForgotten,
			"call %d was settled, or its client was idle for too long, so it will not run now; "+
				"if it was never sent before, make a new call born at this reply's revision", call.Sequence)
		err.Applied = api.Applied_APPLIED_UNKNOWN
		return nil, err
	}
	t.updateClient(client, call)
	return outcome, nil
}

func (t *tx) callMayHaveRun() bool {
	call := t.meta.GetCall()
	if call == nil {
		return false
	}
	client := t.client()
	return t.calls.Get(pairKey(client.Serial, call.Sequence)) != nil || mayBeForgotten(client, call)
}

func (t *tx) checkCall(call *api.Call) *api.Error {
	switch {
	case call.Client == "" || len(call.Client) > maxClientNameBytes || call.Sequence == 0:
		return refuse.Invalid("meta.call needs a client of 1 to %d bytes and a sequence from 1", maxClientNameBytes)
	case len(call.Open) > maxOpenCalls:
		return refuse.Invalid("meta.call.open lists more than %d calls; report a lower `settled`", maxOpenCalls)
	case call.Born > t.root.Revision:
		return refuse.Invalid("meta.call.born is %d, and the latest revision is %d; take it from a reply's header",
			call.Born, t.root.Revision)
	}
	return nil
}

// mayBeForgotten reports whether a call that has no stored outcome may have had one that was dropped.
func mayBeForgotten(client *store.Client, call *api.Call) bool {
	return call.Born < client.Horizon || isSettled(client.Settled, client.Open, call.Sequence)
}

// isSettled reports whether a call is at or below settled, and not among those still open. open must be sorted.
func isSettled(settled uint64, open []uint64, sequence uint64) bool {
	if sequence > settled {
		return false
	}
	_, waits := slices.BinarySearch(open, sequence)
	return !waits
}

// updateClient records that the client is alive, and drops the outcomes that it has settled.
func (t *tx) updateClient(client *store.Client, call *api.Call) {
	born, seen := max(client.Born, call.Born), t.now()-t.now()%lastSeenResolution+lastSeenResolution
	t.meter.Charge(table.StepCost * (len(client.Open) + len(call.Open)))
	settled, open := mergeReport(client, call)
	settledMore := settled != client.Settled || len(open) != len(client.Open)
	if client.Serial != 0 && !settledMore && born == client.Born && seen == client.SeenNs {
		return
	}
	next := &store.Client{
		Serial: client.Serial, Caller: client.Caller, Name: client.Name, Horizon: client.Horizon,
		Born: born, SeenNs: seen, Settled: settled, Open: open,
	}
	if client.Serial == 0 {
		next.Serial = t.nextSerial()
	}
	t.clients.Put(next)
	if settledMore {
		// Outcomes that are left over are dropped with the next report, or when the client is forgotten.
		t.dropCalls(next.Serial, next.Settled, next.Open)
	}
}

// mergeReport counts a call as settled if either the stored report or the new one does, since reports can arrive in any order.
func mergeReport(client *store.Client, call *api.Call) (settled uint64, open []uint64) {
	if call.Settled == 0 {
		return client.Settled, client.Open
	}
	// A call cannot settle itself.
	reported := append(slices.Clone(call.Open), call.Sequence)
	slices.Sort(reported)
	settled = max(client.Settled, call.Settled)
	open = slices.Concat(client.Open, reported)
	slices.Sort(open)
	return settled, slices.DeleteFunc(slices.Compact(open), func(sequence uint64) bool {
		return sequence > settled ||
			isSettled(client.Settled, client.Open, sequence) || isSettled(call.Settled, reported, sequence)
	})
}

// dropCalls removes a client's outcomes up to settled, except those that are open. It stops at the soft limit, and
// reports whether it got to the end.
func (m *machine) dropCalls(client, settled uint64, open []uint64) (dropped int, all bool) {
	for sequence := uint64(0); ; {
		var next *store.Call
		m.calls.Ascend(pairKey(client, sequence), func(call *store.Call) bool {
			if call.Client != client || call.Sequence > settled {
				return false
			}
			if isSettled(settled, open, call.Sequence) {
				next = call
			}
			return next == nil
		})
		if next == nil || dropped >= minCallsDropped && !m.meter.UnderSoftLimit() {
			return dropped, next == nil
		}
		m.calls.Remove(next)
		sequence, dropped = next.Sequence, dropped+1
	}
}

func (t *tx) saveCall(outcome *store.Outcome) {
	if call := t.meta.GetCall(); call != nil {
		t.calls.Put(&store.Call{Client: t.client().Serial, Sequence: call.Sequence, Outcome: outcome})
	}
}

// clientDue returns the client that has been idle longest, and when to forget it. An outage
// does not count, since the client may have been retrying all through it.
func (m *machine) clientDue() (*store.Client, int64) {
	client := m.clients.Get(m.idle.First(noOwner{}).ID)
	// Over the limit, forget a client early. But first wait for any cleanup of a forgotten client, which may free enough.
	if m.callBytes > int64(m.root.Limits.CallBytes) && m.cleanupsIn.Count("") == 0 {
		return client, m.now()
	}
	return client, max(client.GetSeenNs(), m.root.EpochBeganNs) + m.root.Limits.ClientRetentionNs
}

// forgetClient raises the horizon, the revision below which an unknown call is refused, so that none of the client's
// calls can run twice.
func (m *machine) forgetClient(client *store.Client, _ int) int {
	m.clients.Remove(client)
	m.root.Horizon = max(m.root.Horizon, client.Born+1)
	// New calls carry the latest revision, which must not be below the horizon.
	m.root.Revision = max(m.root.Revision, m.root.Horizon)
	dropped, all := m.dropCalls(client.Serial, math.MaxUint64, nil)
	if !all {
		m.beginAsCluster("").postpone(&store.Cleanup{Kind: cleanupForgetCalls, Target: formatID(client.Serial), NextId: client.Serial})
	}
	return 1 + dropped
}

func (t *tx) forgetCalls(c *store.Cleanup) (done bool) {
	_, done = t.dropCalls(c.NextId, math.MaxUint64, nil)
	return done
}
