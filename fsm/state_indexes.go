package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// indexes are derived from the tables by hooks, so that no command has to scan. They are in no snapshot, but the
// items of archived records are in the archive. A name that
// ends in In is an index by swarm, and one that ends in Of is by agent or another owner.
type indexes struct {
	agentByToken    map[string]*store.Agent
	agentByOldToken map[string]*store.Agent
	agentByName     map[name]*store.Agent
	// members has one string for each membership of a group: the swarm, the group and the agent, joined.
	members          *table.StringSet
	requestsIn       *table.Index[string]
	pendingRequests  *table.Index[name]
	enrolmentByToken map[string]*store.Enrolment
	enrolmentsIn     *table.Index[string]
	// liveAgents leaves out those that are revoked.
	liveAgents, pendingRequestsIn *table.Index[string]
	signInByCode, signInByToken   map[string]*store.SignIn
	signInsOf                     *table.Index[uint64]
	// retiring lists the ephemeral agents that have no lease, and replaceable does so for each enrolment.
	retiring    *table.Index[noOwner]
	replaceable *table.Index[uint64]
	agentByID   map[uint64]*store.Agent
	// swarmLimits has an element for each swarm with limits of its own.
	swarmLimits map[string]*swarmLimits
	scratchEnds *table.Index[noOwner]

	leaseOf   map[name]*store.Lease
	leasesOf  *table.Index[name]
	leasesIn  *table.Index[string]
	deadlines *table.Index[noOwner]
	lossesOf  *table.Index[name]
	// held lists a lease's work and claims, ranked by fence. An item whose id equals its fence is a claim.
	held    *table.Index[uint64]
	byFence map[uint64]uint64
	// workOf lists the work that an agent holds, by id. workByProgress ranks the same work by its last progress.
	workOf, workByProgress *table.Index[name]
	// progressOf lists an agent's leases, the latest to make progress first.
	progressOf *table.Index[name]

	// inbox is ranked by sequence. Work that can be taken is in ready, in suspects or in a lane, in the order of taking.
	inbox           *table.Index[name]
	ready, suspects *table.Index[name]
	// limitOfSuspect has the MaxConcurrency of each delivery in suspects. suspectsUnder ranks a lease's suspects by it.
	limitOfSuspect map[uint64]uint32
	suspectsUnder  *table.Index[uint64]
	// reservations lists the leases that reserve capacity for a recipient's suspects, and reservedFor is its reverse.
	reservations *table.Index[name]
	reservedFor  map[uint64]name
	// unfetched and unacknowledged list the deliveries of each inbox that its cursor may not pass.
	unfetched, unacknowledged *table.Index[name]
	// unfinishedIn lists a swarm's messages that have an unfinished delivery.
	unfinishedIn *table.Index[string]
	// sent lists messages by sender, and under an empty name all those of a swarm.
	sent *table.Index[name]
	// These list the deliveries of each agent, queue and job, by id.
	all, unfinished *table.Index[name]
	// inState does the same for each rare state, and is nil for other states. It also lists them by swarm,
	// unless they are accepted.
	inState byState
	// results lists a job's deliveries by when they ended.
	results *table.Index[name]
	// schedule ranks deliveries by when their delay ends or they expire. timeouts ranks them by when their attempt times out.
	schedule, timeouts *table.Index[noOwner]
	serialOfJob        *table.Lookup[name]
	// cancelledBy lists the deliveries that were cancelled because a message did not complete.
	cancelledBy          *table.Index[uint64]
	queues, jobs, totals counters
	stepOf               *table.Lookup[name]
	// blockers lists the prerequisites that each message still waits for.
	blockers               *table.Index[uint64]
	verdictsIn, requeuesIn *table.Index[string]

	// childrenOf lists the deliveries that each delivery has spawned.
	childrenOf *table.Index[uint64]
	// needingInputs lists a job's unfinished messages that are given the results of their prerequisites.
	needingInputs *table.Index[name]
	// waitersFor and awaitedBy are the two directions of the waits.
	waitersFor, awaitedBy *table.Index[uint64]
	// deadOf counts each message's dead deliveries.
	deadOf map[uint64]int
	// suspended lists suspended deliveries by recipient and by job.
	suspended *table.Index[name]
	// pausedJobs lists the unfinished jobs that are paused, and parked a job's tasks that are set aside for that.
	pausedJobs *table.Index[string]
	parked     *table.Index[name]

	// laneHeads lists a recipient's lane heads that are not throttled. headOf has the head of every lane.
	laneHeads   *table.Index[name]
	headOf      map[laneName]uint64
	behindHead  *table.Index[laneName]
	behindCount map[name]int
	// throttled lists the tasks that are set aside, under their throttle, and under their throttle joined with their key.
	throttled  *table.Index[name]
	running    map[runningName]int
	settingsOf map[name]*store.QueueSettings
	// queuesOf has the queues that use each throttle, in order.
	queuesOf                            map[name][]name
	throttleByName                      map[name]*store.Throttle
	windowOf                            map[limitName]*store.RateWindow
	scheduleByName                      map[name]*store.Schedule
	throttlesIn, windowsIn, schedulesIn *table.Index[string]
	// failingSchedules lists those that cannot send, other than for an overlap.
	failingSchedules *table.Index[string]
	// unplanned lists the schedules that wait for a plan, and occurrences ranks the others by their next time.
	coolDownEnds, windowEnds, unplanned, occurrences *table.Index[noOwner]
	// bookings lists the tasks that have booked room under a limit, oldest first. booked has each of those tasks by id,
	// and bookedIn lists them by job.
	bookings    *table.Index[limitName]
	booked      map[uint64]*store.Delivery
	bookedIn    *table.Index[name]
	bookingEnds *table.Index[noOwner]

	// heldWorkOf lists the work from queues that each agent holds or has held. inJobNamed lists messages by their job's bare name.
	heldWorkOf, inJobNamed, correlated *table.Index[name]
	// writesOn lists writes by key. writesBy lists them by author, and under an empty name all those of a swarm.
	writesOn, writesBy *table.Index[name]
	// These list the records that have a content, by its digest and by contentBy. They are ranked by message.
	attachedTo, attachedBy *table.Index[name]
	// uploadsWith lists the finished uploads in the same two ways.
	uploadsWith, uploadsOf *table.Index[name]
	uploadsIn              *table.Index[string]
	uploadEnds             *table.Index[noOwner]

	// a2aTasks ranks A2A tasks by the revision of their status, in the lists of a2aList. a2aHeld lists them by heldIn.
	a2aTasks, a2aHeld *table.Index[name]
	// endedQuestionsOf lists an A2A task's questions in the order that they ended, and openQuestionsOf those that can be taken.
	endedQuestionsOf, openQuestionsOf *table.Index[uint64]

	claimsIn    *table.Index[string]
	claimsUnder *table.Index[uint64]
	claimsOf    *table.Index[name]
	// claimed finds the claims that could overlap a resource, and wanted finds the waiting claims.
	claimed, wanted resourceIndex
	waitersIn       *table.Index[string]
	waiterOf        map[string]*store.ClaimWaiter
	// waitersOn lists the waiters for an agent's claims, by fence.
	waitersOn  *table.Index[name]
	waiterEnds *table.Index[noOwner]

	tombstoneOf                  *table.Lookup[name]
	conflictsIn, openConflictsIn *table.Index[string]
	conflictsOn                  *table.Index[name]
	openConflicts                *table.Index[name]

	// These list what retention may drop, oldest first. finishedIn leaves out the messages of jobs.
	finishedIn, finishedJobs, finishedStepJobs, receiptsIn, writesIn *table.Index[string]
	cleanupOf                                                        map[cleanupName]*store.Cleanup
	cleanupsIn                                                       *table.Index[string]

	receiptOf *table.Lookup[receiptName]
	clientOf  map[clientName]*store.Client
	idle      *table.Index[noOwner]
	callBytes int64
}

// noOwner is the owner in an index that has only one list.
type noOwner struct{}

// byID returns a position in a list that is ordered by id.
func byID[O comparable](owner O, id uint64) table.Position[O] {
	return table.At(owner, id, id)
}

func (m *machine) initIndexes() {
	m.indexAgents()
	m.indexLeases()
	m.indexDeliveries()
	m.indexJobs()
	m.indexTrees()
	m.indexFlow()
	m.indexSchedules()
	m.indexForSearch()
	m.indexA2A()
	m.indexWrites()
	m.indexAttachments()
	m.indexClaims()
	m.indexConflicts()
	m.indexFinished()
	m.indexReplay()
	m.indexSwarms()
	m.indexCleanups()
}

func (m *machine) indexAgents() {
	m.agentByToken = table.UniqueIndex(m.agents, func(a *store.Agent) string { return string(a.TokenHash) })
	m.agentByOldToken = table.UniqueIndex(m.agents, func(a *store.Agent) string { return string(a.OldTokenHash) })
	m.agentByName = table.UniqueIndex(m.agents, func(a *store.Agent) name { return name{a.Swarm, a.Name} })
	m.agentByID = table.UniqueIndex(m.agents, (*store.Agent).GetId)
	m.retiring = table.IndexBy(m.agents, func(a *store.Agent) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(a.RetiresNs), a.Id).When(isRetiring(a))
	})
	m.replaceable = table.IndexBy(m.agents, func(a *store.Agent) table.Position[uint64] {
		return table.At(a.Enrolment, uint64(a.ReplaceableNs), a.Id).When(isRetiring(a))
	})
	m.members = table.NewStringSet(&m.meter)
	m.agents.OnChange(func(old, next *store.Agent) {
		for _, group := range old.GetGroups() {
			m.members.Delete(join(join(old.Swarm, group), old.Name))
		}
		for _, group := range next.GetGroups() {
			m.members.Insert(join(join(next.Swarm, group), next.Name))
		}
	})
	m.requestsIn = tieredBy(m, m.requests, spaceRequestsIn, itself, func(r *store.AuthorityRequest) table.Position[string] {
		return byID(r.Swarm, r.Id)
	})
	m.pendingRequests = table.IndexBy(m.requests, func(r *store.AuthorityRequest) table.Position[name] {
		return byID(name{r.Swarm, r.Agent}, r.Id).When(r.State == requestPending)
	})
	m.pendingRequestsIn = table.IndexBy(m.requests, func(r *store.AuthorityRequest) table.Position[string] {
		return byID(r.Swarm, r.Id).When(r.State == requestPending)
	})
	m.liveAgents = table.IndexBy(m.agents, func(a *store.Agent) table.Position[string] { return byID(a.Swarm, a.Id).When(!a.Revoked) })
	m.signInByCode = table.UniqueIndex(m.signIns, func(s *store.SignIn) string { return string(s.CodeHash) })
	m.signInByToken = table.UniqueIndex(m.signIns, func(s *store.SignIn) string { return string(s.TokenHash) })
	m.signInsOf = table.IndexBy(m.signIns, func(s *store.SignIn) table.Position[uint64] { return byID(s.Owner, s.Serial) })
	m.enrolmentByToken = table.UniqueIndex(m.enrolments, func(e *store.Enrolment) string { return string(e.TokenHash) })
	m.enrolmentsIn = table.IndexBy(m.enrolments, func(e *store.Enrolment) table.Position[string] { return byID(e.Swarm, e.Serial) })
}

func (m *machine) indexLeases() {
	m.leaseOf = table.UniqueIndex(m.leases, func(l *store.Lease) name {
		if l.Detached || l.Ending != nil {
			return name{}
		}
		return name{l.Swarm, l.Agent}
	})
	m.leasesOf = table.IndexBy(m.leases, func(l *store.Lease) table.Position[name] { return byID(name{l.Swarm, l.Agent}, l.Id) })
	m.leasesIn = table.IndexBy(m.leases, func(l *store.Lease) table.Position[string] { return byID(l.Swarm, l.Id) })
	m.lossesOf = table.IndexBy(m.losses, func(l *store.Loss) table.Position[name] {
		return table.At(name{l.Swarm, l.Agent}, l.Revision, l.Fence)
	})
	m.deadlines = table.IndexBy(m.leases, func(l *store.Lease) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(l.DeadlineNs), l.Id)
	})
	m.progressOf = table.IndexBy(m.leases, func(l *store.Lease) table.Position[name] {
		return table.At(name{l.Swarm, l.Agent}, ^uint64(l.ProgressMs), l.Id).When(l.ProgressMs != 0)
	})
	m.indexHeldWork()
}

func (m *machine) indexHeldWork() {
	m.held, m.byFence, m.timeouts = table.NewIndex[uint64](&m.meter), map[uint64]uint64{}, table.NewIndex[noOwner](&m.meter)
	m.workOf, m.workByProgress = table.NewIndex[name](&m.meter), table.NewIndex[name](&m.meter)
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if d := old; d.GetState() == stateAccepted {
			delete(m.byFence, d.Fence)
			m.held.Remove(table.At(d.LeaseId, d.Fence, d.Id))
			m.workOf.Remove(byID(holderOf(d), d.Id))
			m.workByProgress.Remove(table.At(holderOf(d), uint64(lastProgress(d)), d.Id))
			m.timeouts.Remove(table.At(noOwner{}, uint64(d.DeadlineNs), d.Id).When(d.DeadlineNs != 0))
		}
		if d := next; d.GetState() == stateAccepted {
			m.byFence[d.Fence] = d.Id
			m.held.Add(table.At(d.LeaseId, d.Fence, d.Id))
			m.workOf.Add(byID(holderOf(d), d.Id))
			m.workByProgress.Add(table.At(holderOf(d), uint64(lastProgress(d)), d.Id))
			m.timeouts.Add(table.At(noOwner{}, uint64(d.DeadlineNs), d.Id).When(d.DeadlineNs != 0))
		}
	})
}

func (m *machine) indexInboxes() {
	before := func(state api.DeliveryState) (*table.Index[name], table.Hook[store.Delivery]) {
		x := table.NewIndex[name](&m.meter)
		return x, table.IndexHook(x, func(d *store.Delivery) table.Position[name] {
			return table.At(recipientOf(d), d.Sequence, d.Id).When(d.Sequence != 0 && d.State < state)
		})
	}
	var hooks [3]table.Hook[store.Delivery]
	m.inbox = newTiered(m, spaceInbox, name.joined)
	hooks[0] = table.TieredHook(m.inbox, m.deliveries, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), d.Sequence, d.Id).When(d.Sequence != 0)
	})
	m.unfetched, hooks[1] = before(stateDelivered)
	m.unacknowledged, hooks[2] = before(stateAcknowledged)
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		// A queue's deliveries have no sequence, so they are in none of these indexes.
		if old.GetSequence() != 0 || next.GetSequence() != 0 {
			for _, hook := range hooks {
				hook(old, next)
			}
		}
	})
}

func (m *machine) indexDeliveries() {
	m.indexInboxes()
	m.ready = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), takeOrder(d), d.Id).When(isInLine(d) && d.FairnessKey == "")
	})
	m.indexSuspects()
	m.indexOwned()
	m.indexStates()
	m.schedule = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[noOwner] {
		due := dueOf(d)
		return table.At(noOwner{}, uint64(due), d.Id).When(due != 0)
	})
	m.unfinishedIn = table.IndexBy(m.messages, func(msg *store.Message) table.Position[string] {
		return byID(msg.Swarm, msg.Id).When(msg.Unfinished > 0)
	})
	// Ranked by its last delivery, so that a page can resume inside a message.
	m.sent = tieredBy(m, m.messages, spaceSent, name.joined, func(msg *store.Message) table.Position[name] {
		return table.At(name{msg.Swarm, msg.Sender}, lastDelivery(msg), msg.Id)
	})
}

// indexOwned lists deliveries under both their recipient and their job. The names cannot collide, since only a job's
// has a slash.
func (m *machine) indexOwned() {
	// The deliveries in memory are the unfinished ones, so one index serves as both.
	m.unfinished = table.NewIndex[name](&m.meter)
	m.all = m.unfinished.Tiered(m.archive, spaceAll, name.joined)
	m.deliveries.OnChange(table.TieredHook(m.all, m.deliveries, func(d *store.Delivery) table.Position[name] {
		return byID(recipientOf(d), d.Id)
	}))
	m.deliveries.OnChange(table.TieredHook(m.all, m.deliveries, func(d *store.Delivery) table.Position[name] {
		return byID(jobOf(d), d.Id).When(d.Job != "")
	}))
}

type byState [stateExpired + 1]*table.Index[name]

// indexStates gives the rare states indexes of their own. Without one, a list would have to scan past millions of
// deliveries in the common states.
func (m *machine) indexStates() {
	for _, state := range []api.DeliveryState{stateBlocked, stateAccepted, stateDead} {
		m.inState[state] = table.NewIndex[name](&m.meter)
	}
	m.inState[stateFailed], m.inState[stateCancelled] = newTiered(m, spaceFailed, name.joined), newTiered(m, spaceCancelled, name.joined)
	m.inState[stateDeclined], m.inState[stateExpired] = newTiered(m, spaceDeclined, name.joined), newTiered(m, spaceExpired, name.joined)
	change := func(d *store.Delivery, do func(*table.Index[name], table.Position[name])) {
		if x := m.inState[d.GetState()]; x != nil {
			finished := isFinished(d)
			do(x, byID(recipientOf(d), d.Id).InArchive(finished))
			do(x, byID(jobOf(d), d.Id).When(d.Job != "").InArchive(finished))
			do(x, byID(name{swarm: d.Swarm}, d.Id).When(d.State != stateAccepted).InArchive(finished))
		}
	}
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if old.GetState() != next.GetState() {
			change(old, (*table.Index[name]).Remove)
			change(next, (*table.Index[name]).Add)
		}
	})
}

func (m *machine) indexJobs() {
	m.results = tieredBy(m, m.deliveries, spaceResults, name.joined, func(d *store.Delivery) table.Position[name] {
		return table.At(jobOf(d), d.Since, d.Id).When(d.Job != "" && hasEnded(d))
	})
	m.stepOf = table.LookupBy(m.messages, spaceStepOf, name.joined, func(msg *store.Message) name {
		if msg.Step == "" {
			return name{}
		}
		return stepName(msg, msg.Step)
	})
	m.blockers = table.IndexBy(m.edges, func(e *store.Edge) table.Position[uint64] {
		return byID(e.Dependant, e.Prerequisite)
	})
	m.verdictsIn = table.IndexBy(m.verdicts, func(v *store.Verdict) table.Position[string] { return byID(v.Swarm, v.MessageId) })
	m.requeuesIn = table.IndexBy(m.verdicts, func(v *store.Verdict) table.Position[string] {
		return byID(v.Swarm, v.MessageId).When(v.Requeued)
	})
	m.cancelledBy = tieredBy(m, m.deliveries, spaceCancelledBy, idKey, func(d *store.Delivery) table.Position[uint64] {
		prerequisite := failedPrerequisite(d)
		return byID(prerequisite, d.Id).When(prerequisite != 0)
	})
	m.serialOfJob = table.LookupBy(m.jobRecords, spaceJobOf, name.joined, nameOfJob)
	m.initCounters()
}

func (m *machine) indexTrees() {
	m.childrenOf, m.suspended = newTiered(m, spaceChildren, idKey), table.NewIndex[name](&m.meter)
	m.deadOf = map[uint64]int{}
	hooks := []table.Hook[store.Delivery]{
		table.TieredHook(m.childrenOf, m.deliveries, func(d *store.Delivery) table.Position[uint64] {
			return byID(d.Parent, d.Id).When(d.Parent != 0)
		}),
		table.IndexHook(m.suspended, func(d *store.Delivery) table.Position[name] { return byID(recipientOf(d), d.Id).When(d.Suspended) }),
		table.IndexHook(m.suspended, func(d *store.Delivery) table.Position[name] {
			return byID(jobOf(d), d.Id).When(d.Suspended && d.Job != "")
		}),
		countHook(m.deadOf, func(d *store.Delivery) (uint64, bool) { return d.MessageId, d.State == stateDead }),
	}
	concerned := func(d *store.Delivery) bool {
		return d != nil && (d.Parent != 0 || d.Suspended || d.State == stateDead)
	}
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if concerned(old) || concerned(next) {
			for _, hook := range hooks {
				hook(old, next)
			}
		}
	})
	m.needingInputs = table.IndexBy(m.messages, func(msg *store.Message) table.Position[name] {
		if !msg.WithInputs || msg.Job == "" || msg.Unfinished == 0 {
			return table.Position[name]{}
		}
		return byID(jobOfMessage(msg), msg.Id)
	})
	m.waitersFor = table.IndexBy(m.waits, func(w *store.Wait) table.Position[uint64] { return byID(w.Awaited, w.Waiter) })
	m.awaitedBy = table.IndexBy(m.waits, func(w *store.Wait) table.Position[uint64] { return byID(w.Waiter, w.Awaited) })
	m.pausedJobs = table.IndexBy(m.jobRecords, func(job *store.Job) table.Position[string] {
		return byID(job.Swarm, job.Serial).When(!job.Finished && isPaused(job))
	})
}

func (m *machine) indexClaims() {
	m.claimsIn = table.IndexBy(m.claims, func(c *store.Claim) table.Position[string] { return byID(c.Swarm, c.Fence) })
	m.claims.OnChange(table.IndexHook(m.held, func(c *store.Claim) table.Position[uint64] { return byID(c.LeaseId, c.Fence) }))
	m.claimsUnder = table.IndexBy(m.claims, func(c *store.Claim) table.Position[uint64] { return byID(c.LeaseId, c.Fence) })
	m.claimsOf = table.NewIndex[name](&m.meter)
	m.claimed.keys, m.wanted.keys = table.NewStringSet(&m.meter), table.NewStringSet(&m.meter)
	m.claims.OnChange(func(old, next *store.Claim) {
		m.claimed.remove(old.GetSwarm(), old.GetFence(), old.GetResources())
		m.claimed.add(next.GetSwarm(), next.GetFence(), next.GetResources())
	})
	// The lease exists here, since it is stored before its claims and removed after them.
	m.claims.OnChange(table.IndexHook(m.claimsOf, func(c *store.Claim) table.Position[name] {
		return byID(name{c.Swarm, m.leases.Peek(c.LeaseId).GetAgent()}, c.Fence)
	}))
	m.waiters.OnChange(func(old, next *store.ClaimWaiter) {
		m.wanted.remove(old.GetSwarm(), old.GetTicket(), old.GetResources())
		m.wanted.add(next.GetSwarm(), next.GetTicket(), next.GetResources())
	})
	m.waitersIn = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[string] { return byID(w.Swarm, w.Ticket) })
	m.waiterOf = table.UniqueIndex(m.waiters, func(w *store.ClaimWaiter) string { return string(w.Identity) })
	m.waitersOn = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[name] {
		return table.At(name{w.Swarm, w.Holder}, w.Fence, w.Ticket).When(w.Fence != 0)
	})
	m.waiterEnds = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(w.EndsNs), w.Ticket)
	})
}

func (m *machine) indexConflicts() {
	m.tombstoneOf = table.LookupBy(m.tombstones, spaceTombstoneOf, name.joined, func(t *store.Tombstone) name { return name{t.Swarm, t.Key} })
	m.conflictsIn = tieredBy(m, m.conflicts, spaceConflictsIn, itself, func(c *store.Conflict) table.Position[string] {
		return byID(c.Swarm, c.Id)
	})
	m.openConflictsIn = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[string] {
		return byID(c.Swarm, c.Id).When(isOpen(c))
	})
	m.conflictsOn = tieredBy(m, m.conflicts, spaceConflictsOn, name.joined, func(c *store.Conflict) table.Position[name] {
		return byID(name{c.Swarm, c.Key}, c.Id)
	})
	m.openConflicts = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[name] {
		return byID(name{c.Swarm, c.Author}, c.Id).When(isOpen(c))
	})
}

func (m *machine) indexReplay() {
	m.receiptOf = table.LookupBy(m.receipts, spaceReceiptOf, receiptName.text, func(r *store.Receipt) receiptName {
		return nameReceipt(r.Swarm, r.Caller, r.Key)
	})
	m.clientOf = table.UniqueIndex(m.clients, func(c *store.Client) clientName { return clientName{c.Caller, c.Name} })
	m.idle = table.IndexBy(m.clients, func(c *store.Client) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(c.SeenNs), c.Serial)
	})
}
