package fsm

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A dependant has an edge for each prerequisite that it waits for. When a
// prerequisite completes or is spoiled, a verdict is queued, and spreads along
// its edges a bounded number at a time. So a chain or a fan of any size costs
// one entry little. When a spoiled prerequisite is requeued, a verdict restores what it cancelled.

const spoiledBefore, spoiledAfter = "message ", ", which it waited for, did not complete"

func causeSpoiled(prerequisite uint64) string {
	return spoiledBefore + position(prerequisite) + spoiledAfter
}

// failedPrerequisite returns the message that a delivery was cancelled for, or 0. Only the cause records it.
func failedPrerequisite(d *store.Delivery) uint64 {
	if d.State != stateCancelled {
		return 0
	}
	rest, starts := strings.CutPrefix(d.Result, spoiledBefore)
	number, ends := strings.CutSuffix(rest, spoiledAfter)
	if !starts || !ends {
		return 0
	}
	id, _ := parsePosition(number)
	return id
}

// link gives a new message its edges. If a prerequisite is already spoiled, it returns that instead.
func (t *tx) link(message *store.Message, req *api.SendRequest) (spoiler uint64, err *api.Error) {
	if len(req.After)+len(req.AfterSteps) > wire.MaxAfter {
		return 0, refuse.With(api.ReasonTooLarge, "a message waits for at most %d others; put a step between", wire.MaxAfter)
	}
	after := slices.Clone(req.After)
	for _, step := range req.AfterSteps {
		prerequisite := t.stepOf[stepName(t.self(), req.Job, step)]
		if prerequisite == 0 {
			return 0, refuse.With(api.ReasonNotFound, "job %s has no step %s; send each step before those that wait for it",
				refuse.Quote(req.Job), refuse.Quote(step))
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
		if prerequisite.Spoiled {
			spoiler = id
		} else if prerequisite.Unfinished > 0 {
			t.edges.Put(&store.Edge{Prerequisite: id, Dependant: message.Id, Swarm: t.swarm})
		}
	}
	return spoiler, nil
}

// countFinished notes that one of a message's deliveries has finished, and queues its verdict if that decides it.
func (t *tx) countFinished(message *store.Message, succeeded bool) {
	next := copyMessage(message)
	next.Unfinished--
	next.Spoiled = message.Spoiled || !succeeded
	next.FinishedNs = max(message.FinishedNs, t.now())
	t.messages.Put(next)
	if decided := !message.Spoiled && (next.Spoiled || next.Unfinished == 0); decided {
		restoring := t.isRestoring() && t.verdicts.Get(message.Id).GetRequeued()
		if restoring || t.firstEdge(message.Id) != nil {
			t.verdicts.Put(&store.Verdict{MessageId: message.Id, Swarm: t.swarm, Spoiled: next.Spoiled, Requeued: restoring && !next.Spoiled})
		}
	}
	if next.Unfinished == 0 {
		t.unlink(message.Id)
	}
}

// unlink removes the edges to a message's prerequisites.
func (t *tx) unlink(dependant uint64) {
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

// spreadSoftLimit lets dependants start in the commit that frees them. All the steps
// of a request share one budget, and the sweep does the rest.
func (t *tx) spreadSoftLimit() {
	t.meter.Exempt(func() { t.spreadSteps += t.spread(sweepBudget - t.spreadSteps) })
}

// spread carries the swarm's verdicts to their dependants, and returns the steps that it took.
func (t *tx) spread(budget int) (steps int) {
	for steps < budget && t.meter.UnderSoftLimit() && t.verdictsIn.Count(t.swarm) > 0 {
		steps += 1 + t.spreadOnce(t.verdicts.Get(t.verdictsIn.First(t.swarm).ID))
	}
	if steps > 0 && t.verdictsIn.Count(t.swarm) == 0 {
		t.wake(Topic{kind: topicVerdicts, name: name{swarm: t.swarm}})
	}
	return steps
}

// spreadOnce carries a verdict to one dependant, or removes it if it has reached them all.
func (t *tx) spreadOnce(verdict *store.Verdict) (steps int) {
	id := verdict.MessageId
	if verdict.Requeued && t.cancelledBy.Count(id) > 0 {
		return t.restoreDependant(id)
	}
	edge := t.firstEdge(id)
	if undecided := verdict.Requeued && t.messages.Get(id).GetUnfinished() > 0; undecided || edge == nil {
		t.verdicts.Remove(verdict)
		return 0
	}
	t.edges.Remove(edge)
	return t.reach(t.messages.Get(edge.Dependant), verdict)
}

func (t *tx) reach(dependant *store.Message, verdict *store.Verdict) (steps int) {
	if !verdict.Spoiled && t.blockers.Count(dependant.Id) > 0 {
		return 0
	}
	t.eachDelivery(dependant, 0, func(d *store.Delivery) bool {
		// What someone has cancelled must keep that cause, or a requeue of the prerequisite would restore it.
		d = t.applyCancellation(d)
		switch {
		case d.State != stateBlocked:
		case verdict.Spoiled:
			t.conclude(d, stateCancelled, causeSpoiled(verdict.MessageId))
		default:
			t.offer(copyDelivery(d), "what it waited for has completed")
		}
		return true
	})
	return int(dependant.Deliveries)
}

// verdictDue returns a verdict that a command left unspread. It is due at once.
func (m *machine) verdictDue() (*store.Verdict, int64) {
	return m.verdicts.First(), 0
}

func (m *machine) spreadVerdict(verdict *store.Verdict, budget int) int {
	t := m.beginOwn(verdict.Swarm)
	defer t.keep()
	return t.spread(budget)
}
