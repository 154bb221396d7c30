package fsm

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/store"
)

// These are the model's rules for work, claims and waits. They scan the tables, and trust no index.

func (o *model) checkSent(req *api.SendRequest, reply *api.SendResponse) {
	sent, wanted := o.m.messages.Get(reply.MessageId), slices.Clone(req.After)
	for id, other := range o.m.messages.All {
		if other.Step == "" || stepName(other, "") != stepName(sent, "") {
			continue
		}
		o.require(other.Step != req.Step || id == sent.Id, "step %s was sent twice", req.Step)
		if slices.Contains(req.AfterSteps, other.Step) {
			wanted = append(wanted, id)
		}
	}
	slices.Sort(wanted)
	o.require(reply.Existing || slices.Equal(sent.After, slices.Compact(wanted)), "%v should wait for %v", sent, wanted)
}

func (o *model) checkAttempts(old, d *store.Delivery) {
	limit := o.m.messages.Get(d.MessageId).MaxAttempts
	// OUTCOME_DEAD spends every attempt at once.
	declaredDead := len(d.History) > 0 && d.History[len(d.History)-1].Outcome == api.Outcome_OUTCOME_DEAD
	// So does a rate that is lowered below a task's cost.
	tooCostly := d.Spent == limit && o.m.messages.Get(d.MessageId).Cost > 1
	o.require(d.Spent <= limit && (d.Spent <= d.Attempt || declaredDead || tooCostly), "%v has spent more than its %d attempts", d, limit)
	o.require(d.State != stateDead || d.Spent == limit, "%v is dead with attempts left", d)
	o.require(!d.Work || hasEnded(d) || d.Spent < limit, "%v is live with no attempts left", d)
	o.require(d.Spent >= old.GetSpent() || o.requeued, "%v got attempts back", old)

	o.require(hasEnded(d) || isBlockedOrDelayed(d) || d.AvailableNs <= o.m.now(), "%v came before its delay", d)
	switch {
	case d.State == stateAccepted:
		o.require(!o.m.isOverdue(d.DeadlineNs), "%v outlived its attempt timeout", d)
	case !hasEnded(d):
		o.require(!o.m.isPast(d.ExpiresNs), "%v outlived its expiry", d)
		o.require(d.State != statePending || !isBlockedOrDelayed(d) || d.AvailableNs > o.m.now() || waitsForEver(d), "%v is delayed for ever", d)
	}
}

// checkDependants requires that nothing starts early, and that whatever is blocked may yet start.
func (o *model) checkDependants() {
	open, spoiled := map[uint64]bool{}, map[uint64]bool{}
	for _, d := range o.m.deliveries.All {
		open[d.MessageId] = open[d.MessageId] || !isFinished(d)
		spoiled[d.MessageId] = spoiled[d.MessageId] || isFinished(d) && !hasSucceeded(d)
	}
	for id := range open {
		o.completed[id] = !open[id] && !spoiled[id]
	}
	for _, d := range o.m.deliveries.All {
		if o.m.messages.Get(d.MessageId).AfterEnded {
			continue
		}
		awaited := slices.DeleteFunc(slices.Clone(o.m.messages.Get(d.MessageId).After), func(id uint64) bool { return o.completed[id] })
		if len(awaited) > 0 {
			started := d.Sequence != 0 || d.Holder != "" || statePending <= d.State && d.State <= stateDead
			o.require(!started, "%v started before %v completed", d, awaited)
		}
		if d.State == stateBlocked {
			whyBlocked := slices.ContainsFunc(awaited, func(id uint64) bool { return !open[id] || spoiled[id] })
			o.require(len(awaited) > 0 && !whyBlocked, "%v is blocked for ever on %v", d, awaited)
		}
		if cause := failedPrerequisite(d); cause != 0 {
			o.require(spoiled[cause] || o.m.messages.Get(cause) == nil, "%v stays cancelled for a message that was requeued", d)
		}
	}
	for _, edge := range o.m.edges.All {
		o.require(open[edge.Prerequisite] && open[edge.Dependant], "%v was left behind", edge)
	}
}

func (o *model) checkClaims() {
	claims := o.m.claims.Values()
	for i, a := range claims {
		o.require(o.m.liveLease(a.LeaseId) != nil, "%v has no live lease", a)
		for _, b := range claims[:i] {
			o.require(a.Swarm != b.Swarm || !excludes(a, b), "%v overlaps %v", a, b)
		}
	}
}

func excludes(a, b *store.Claim) bool {
	return slices.ContainsFunc(a.Resources, func(x *store.Resource) bool {
		return slices.ContainsFunc(b.Resources, func(y *store.Resource) bool {
			pathX, isPathX := strings.CutPrefix(x.Resource, typePath)
			pathY, isPathY := strings.CutPrefix(y.Resource, typePath)
			overlap := x.Resource == y.Resource
			if x.IgnoreCase || y.IgnoreCase {
				pathX, pathY = strings.ToLower(pathX), strings.ToLower(pathY)
			}
			if isPathX && isPathY {
				_, overlap, _ = glob.Overlap(pathX, pathY)
			}
			return overlap && (!x.Shared || !y.Shared)
		})
	})
}

// countedAs names the field of api.Counts that a delivery belongs in.
func countedAs(d *store.Delivery) protoreflect.Name {
	switch {
	case d.State == stateAcknowledged && !d.Work:
		return "completed"
	case d.State == stateBlocked || d.State >= stateAccepted:
		return protoreflect.Name(stateName(d.State))
	case d.Suspended:
		return "suspended"
	case d.AvailableNs != 0:
		return "delayed"
	}
	return "ready"
}

func (o *model) checkCounters() {
	queues, jobs, workers := map[name]*api.Counts{}, map[name]*api.Counts{}, map[name]int{}
	totals := map[name]*api.Counts{}
	add := func(all map[name]*api.Counts, owner name, fields ...protoreflect.Name) {
		if all[owner] == nil {
			all[owner] = &api.Counts{}
		}
		for _, field := range fields {
			counts := all[owner].ProtoReflect()
			counted := counts.Descriptor().Fields().ByName(field)
			counts.Set(counted, protoreflect.ValueOf(counts.Get(counted).Uint()+1))
		}
	}
	for _, d := range o.m.deliveries.All {
		add(totals, name{swarm: d.Swarm}, countedAs(d), "total")
		if queue := queueOf(d.Recipient); queue != "" {
			add(queues, name{d.Swarm, queue}, countedAs(d), "total")
		}
		if d.Job != "" {
			add(jobs, jobOf(d), countedAs(d), "total")
		}
	}
	for _, job := range o.m.jobRecords.All {
		add(jobs, nameOfJob(job))
	}
	for _, settings := range o.m.queueSettings.All {
		add(queues, name{settings.Swarm, settings.Name})
	}
	for _, lease := range o.m.leases.All {
		for _, queue := range lease.Queues {
			add(queues, name{lease.Swarm, queue})
			workers[name{lease.Swarm, queue}]++
		}
	}
	same := func(c counter, recount *api.Counts) bool { return proto.Equal(c.show(), recount) }
	for cs, recounts := range map[*counters]map[name]*api.Counts{&o.m.queues: queues, &o.m.jobs: jobs, &o.m.totals: totals} {
		o.require(maps.EqualFunc(allCounters(cs), recounts, same), "the counters are %v, not %v", allCounters(cs), recounts)
	}
	for queue, counts := range queues {
		source := name{queue.swarm, typeQueue + queue.local}
		supply, _ := o.m.WakeLimit(Topic{kind: topicWork, name: source})
		suspects := o.m.suspects.Count(source)
		heldUp := o.m.settingsOf[source] != nil || o.m.pausedJobs.Count(queue.swarm) > 0
		o.require(uint64(supply+suspects) == counts.Ready || heldUp && uint64(supply+suspects) < counts.Ready,
			"%v has %v and %d suspects, and would wake %d", queue, counts, suspects, supply)
		o.require(o.m.queues.get(queue).workers == workers[queue], "%v has %d workers", queue, workers[queue])
	}
}

// checkJobs requires that a job loses no count for as long as it exists, and is finished only when all of it is.
func (o *model) checkJobs() {
	if o.m.root.Level == 1 {
		return
	}
	unfinished := map[name]bool{}
	for _, d := range o.m.deliveries.All {
		o.require(d.Job == "" || o.m.job(jobOf(d)) != nil, "%v has outlived its job", d)
		unfinished[jobOf(d)] = unfinished[jobOf(d)] || !isFinished(d)
	}
	for serial, job := range o.m.jobRecords.All {
		was, is := o.jobs[serial], o.m.beginAsCluster(job.Swarm).showJob(nameOfJob(job)).Counts
		o.require(is.Total >= was.GetTotal() && is.Completed >= was.GetCompleted() && (is.Failed >= was.GetFailed() || o.requeued),
			"job %s went from %v to %v", job.Name, was, is)
		o.require(job.Finished == (!unfinished[nameOfJob(job)] && len(job.Submissions) == 0), "%v has %v", job, is)
		o.jobs[serial] = is
	}
}

// checkCancelled requires that a Cancel takes effect at once, however long its cleanup takes.
func (o *model) checkCancelled() {
	for id := range o.cancelled {
		if d := o.m.deliveries.Get(id); d != nil {
			o.require(!hasSucceeded(d) && d.State != stateFailed, "%v was cancelled", d)
			o.require(d.State != stateAccepted || !o.m.beginAs(d.Swarm, d.Holder).holdsFence(d.Fence), "%v kept its fence", d)
		}
	}
}

type parked struct {
	attempt
	topics []Topic
}

// park keeps only the latest few, since each is tried again after every step.
func (o *model) park(a attempt, topics []Topic) {
	const kept = 6
	o.waiting = append(o.waiting[max(0, len(o.waiting)-kept+1):], parked{a, topics})
}

// checkWaiters tries, on a copy, each waiter that nothing has woken. None may be served.
func (o *model) checkWaiters() {
	o.waiting = slices.DeleteFunc(o.waiting, func(p parked) bool {
		return slices.ContainsFunc(p.topics, func(topic Topic) bool {
			supply, rationed := o.m.WakeLimit(topic)
			return slices.Contains(o.changed, topic) && (supply > 0 || !rationed)
		})
	})
	o.changed = nil
	if len(o.waiting) == 0 {
		return
	}
	trial := *o.world
	trial.m, trial.twin = restored(o.t, o.m), nil
	for _, p := range o.waiting {
		result := trial.send(p.attempt)
		o.require(result.WaitOn != nil || result.Err != nil || result.Replayed,
			"%s %s could be served, and was not woken", p.caller, p.operation)
	}
}
