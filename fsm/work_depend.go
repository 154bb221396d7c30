package fsm

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A message that waits for others is a dependant, and has an edge to each prerequisite. When a prerequisite's result is
// known, a verdict is queued: it either completed, or is spoiled, meaning that one of its deliveries finished without
// success. The verdict propagates along a bounded number of edges per entry, so a chain or a fan of any size keeps each
// entry cheap. When a spoiled prerequisite is requeued, another verdict restores the dependants that it cancelled.

const spoiledBefore, spoiledAfter = "message ", ", which it waited for, did not complete"

func causeSpoiled(prerequisite uint64) string {
	return spoiledBefore + formatID(prerequisite) + spoiledAfter
}

// failedPrerequisite returns the prerequisite whose failure cancelled a delivery, or 0. It is stored only in the text
// of the cause.
func failedPrerequisite(d *store.Delivery) uint64 {
	if d.State != stateCancelled {
		return 0
	}
	rest, starts := strings.CutPrefix(d.Result, spoiledBefore)
	number, ends := strings.CutSuffix(rest, spoiledAfter)
	if !starts || !ends {
		return 0
	}
	id, _ := parseID(number)
	return id
}

// addEdges adds an edge for each unfinished prerequisite of a new message. It returns the id of one that is already spoiled, or 0.
func (t *tx) addEdges(message *store.Message, req *api.SendRequest) (failed uint64, err *api.Error) {
	if len(req.After)+len(req.AfterSteps) > wire.MaxAfter {
		return 0, refuse.With(api.ReasonTooLarge, "a message waits for at most %d others; put a step between", wire.MaxAfter)
	}
	after := slices.Clone(req.After)
	for _, step := range req.AfterSteps {
		prerequisite := t.stepOf.Get(stepName(message, step))
		if prerequisite == 0 {
			return 0, refuse.With(api.ReasonNotFound, "job %s has no step %s; send each step before those that wait for it",
				refuse.Quote(message.Job), refuse.Quote(step))
		}
		after = append(after, prerequisite)
	}
	slices.Sort(after)
	message.After = slices.Compact(after)
	for _, id := range message.After {
		prerequisite, err := t.findMessage(id)
		if err != nil {
			return 0, err
		}
		switch waits, spoils := t.needOf(message, prerequisite); {
		case spoils:
			failed = id
		case waits:
			t.addEdge(message, id)
		}
	}
	return failed, nil
}

// needOf reports whether a message must wait for a prerequisite, or can never run because of it.
func (t *tx) needOf(message, prerequisite *store.Message) (waits, spoils bool) {
	if message.AfterEnded {
		return !t.hasMessageEnded(prerequisite), false
	}
	return prerequisite.Unfinished > 0, prerequisite.Spoiled
}

func (t *tx) addEdge(message *store.Message, prerequisite uint64) {
	if message.AfterEnded {
		t.addWaits(message.Id, []uint64{prerequisite})
	} else {
		t.edges.Put(&store.Edge{Prerequisite: prerequisite, Dependant: message.Id, Swarm: t.swarm})
	}
}

// countFinished counts one of a message's deliveries as finished, and queues a verdict if that decides the message's result.
func (t *tx) countFinished(message *store.Message, succeeded bool) {
	next := copyMessage(message)
	next.Unfinished--
	next.Spoiled = message.Spoiled || !succeeded
	next.FinishedNs = max(message.FinishedNs, t.now())
	t.messages.Put(next)
	if decided := !message.Spoiled && (next.Spoiled || next.Unfinished == 0); decided {
		restoring := t.isRestoring() && t.verdicts.Get(message.Id).GetRequeued()
		if restoring || t.firstEdge(message.Id) != nil {
			t.verdicts.Put(&store.Verdict{
				MessageId: message.Id, Swarm: t.swarm, Spoiled: next.Spoiled, Requeued: restoring && !next.Spoiled,
			})
		}
	}
	if next.Unfinished == 0 {
		t.removeEdges(message.Id)
	}
}

// removeEdges removes the edges to a message's prerequisites.
func (t *tx) removeEdges(dependant uint64) {
	t.removeWaits(dependant)
	for t.blockers.Count(dependant) > 0 {
		t.edges.Remove(t.edges.Get(pairKey(t.blockers.First(dependant).ID, dependant)))
	}
}

func (m *machine) firstEdge(prerequisite uint64) (first *store.Edge) {
	m.edges.Ascend(pairKey(prerequisite, 0), func(edge *store.Edge) bool {
		if edge.Prerequisite == prerequisite {
			first = edge
		}
		return false
	})
	return first
}

// propagateNow propagates verdicts at once, so that dependants become ready in the commit that ends their prerequisite.
// All the steps of a request share one budget, and the sweep does the rest.
func (t *tx) propagateNow() {
	t.meter.Exempt(func() { t.propagateSteps += t.propagate(sweepBudget - t.propagateSteps) })
}

// propagate applies the swarm's verdicts to their dependants, and returns how many steps it took.
func (t *tx) propagate(budget int) (steps int) {
	for steps < budget && t.meter.UnderSoftLimit() && t.verdictsIn.Count(t.swarm) > 0 {
		steps += 1 + t.propagateOnce(t.verdicts.Get(t.verdictsIn.First(t.swarm).ID))
	}
	if steps > 0 && t.verdictsIn.Count(t.swarm) == 0 {
		t.wake(Topic{kind: topicVerdicts, name: name{swarm: t.swarm}})
	}
	return steps
}

// propagateOnce applies a verdict to one dependant, or removes the verdict if none is left.
func (t *tx) propagateOnce(verdict *store.Verdict) (steps int) {
	id := verdict.MessageId
	if t.waitersFor.Count(id) > 0 && t.hasMessageEnded(t.messages.Get(id)) {
		return t.releaseWaiter(id)
	}
	if verdict.Requeued && t.cancelledBy.Has(id) {
		return t.restoreDependant(id)
	}
	edge := t.firstEdge(id)
	if undecided := verdict.Requeued && t.messages.Get(id).GetUnfinished() > 0; undecided || edge == nil || verdict.WaitsOnly {
		t.verdicts.Remove(verdict)
		return 0
	}
	t.edges.Remove(edge)
	return t.applyVerdict(t.messages.Get(edge.Dependant), verdict)
}

func (t *tx) applyVerdict(dependant *store.Message, verdict *store.Verdict) (steps int) {
	if !verdict.Spoiled && t.blockers.Count(dependant.Id) > 0 {
		return 0
	}
	return t.unblock(dependant, func(d *store.Delivery) {
		if verdict.Spoiled {
			t.endDelivery(d, stateCancelled, causeSpoiled(verdict.MessageId))
		} else {
			t.offer(copyDelivery(d), "what it waited for has completed")
		}
	})
}

// unblock calls release for each of a message's deliveries that is still blocked.
func (t *tx) unblock(dependant *store.Message, release func(*store.Delivery)) (steps int) {
	t.eachDelivery(dependant, 0, func(d *store.Delivery) bool {
		// A delivery that someone has cancelled must keep that cause, or a requeue of the prerequisite would restore it.
		d = t.applyCancellation(d)
		if d.State == stateBlocked {
			release(d)
		}
		return true
	})
	return int(dependant.Deliveries)
}

// verdictDue returns a verdict that a command did not finish propagating. It is due at once.
func (m *machine) verdictDue() (*store.Verdict, int64) {
	return m.verdicts.First(), 0
}

func (m *machine) propagateDue(verdict *store.Verdict, budget int) int {
	t := m.beginAsCluster(verdict.Swarm)
	defer t.commitChanges()
	return t.propagate(budget)
}
