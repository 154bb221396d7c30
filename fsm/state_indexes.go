package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// indexes follow the tables, so that no command has to scan.
type indexes struct {
	agentByToken    map[string]*store.Agent
	agentByOldToken map[string]*store.Agent
	agentByName     map[name]*store.Agent
	// members holds swarm, group and agent, joined.
	members          sortedSet
	requestsIn       index[string]
	pendingRequests  index[name]
	enrolmentByToken map[string]*store.Enrolment
	enrolmentsIn     index[string]
	// liveAgents leaves out those that are revoked.
	liveAgents, pendingRequestsIn index[string]
	signInByCode, signInByToken   map[string]*store.SignIn
	signInsOf                     index[uint64]
	// retiring lists the ephemeral agents that have no lease, and replaceable does so for each enrolment.
	retiring    index[everyone]
	replaceable index[uint64]
	agentByID   map[uint64]*store.Agent
	// swarmLimits has an element for each swarm with limits of its own.
	swarmLimits map[string]*swarmLimits
	scratchEnds index[everyone]

	leaseOf   map[name]*store.Lease
	leasesOf  index[name]
	leasesIn  index[string]
	deadlines index[everyone]
	lossesOf  index[name]
	// held lists a lease's work and claims by fence. A claim's id is its fence.
	held    index[uint64]
	byFence map[uint64]uint64
	// workOf lists the work that an agent holds by id, and stalest by when it last moved.
	workOf, stalest index[name]
	// progressOf lists an agent's leases, the latest to make progress first.
	progressOf index[name]

	// inbox is ranked by sequence. The work that can be taken is in ready or in suspects, in the order of taking.
	inbox           index[name]
	ready, suspects index[name]
	// limitOfSuspect has the MaxConcurrency of each in suspects, and suspectsUnder ranks those that a lease holds by it.
	limitOfSuspect map[uint64]uint32
	suspectsUnder  index[uint64]
	// makingRoom lists the leases that keep room for a recipient's suspects, and roomWantedFor is its reverse.
	makingRoom    index[name]
	roomWantedFor map[uint64]name
	// unfetched and unacknowledged are the parts of each inbox that can stop its cursor.
	unfetched, unacknowledged index[name]
	// unfinishedIn lists a swarm's messages that have an unfinished delivery.
	unfinishedIn index[string]
	sent         index[name]
	// These list the deliveries of each agent, queue and job, by id.
	all, unfinished index[name]
	// inState does so for each of rareStates, and lists blocked and dead ones under the bare swarm too.
	inState byState
	// results lists a job's deliveries by when they ended.
	results index[name]
	// schedule lists deliveries by when their delay or life runs out, and timeouts by when their attempt does.
	schedule, timeouts index[everyone]
	jobByName          map[name]*store.Job
	// cancelledBy lists the deliveries that were cancelled because a message did not complete.
	cancelledBy          index[uint64]
	queues, jobs, totals tallies
	stepOf               map[name]uint64
	// blockers lists the prerequisites that each message still waits for.
	blockers               index[uint64]
	verdictsIn, requeuesIn index[string]

	claimsIn    index[string]
	claimsUnder index[uint64]
	claimsOf    index[name]
	// claimed and wanted find the claims and the waiters that could overlap a resource.
	claimed, wanted resourceIndex
	waitersIn       index[string]
	waiterOf        map[string]*store.ClaimWaiter
	// waitersOn lists the waiters for an agent's claims, by fence.
	waitersOn  index[name]
	waiterEnds index[everyone]

	tombstoneOf                  map[name]*store.Tombstone
	conflictsIn, openConflictsIn index[string]
	conflictsOn                  index[name]
	openConflicts                index[name]

	// These list what retention may drop, oldest first. finishedIn leaves out the messages of jobs.
	finishedIn, finishedJobs, finishedStepJobs, receiptsIn index[string]
	cleanupOf                                              map[cleanupName]*store.Cleanup
	cleanupsIn                                             index[string]

	receiptOf map[receiptName]uint64
	clientOf  map[clientName]*store.Client
	idle      index[everyone]
	callBytes int64
}

func (m *machine) wireIndexes() {
	m.indexAgents()
	m.indexLeases()
	m.indexDeliveries()
	m.indexJobs()
	m.indexClaims()
	m.indexConflicts()
	m.indexFinished()
	m.indexReplay()
	m.indexSwarms()
	m.indexCleanups()
}

func (m *machine) indexAgents() {
	m.agentByToken = lookup(m.agents, func(a *store.Agent) string { return string(a.TokenHash) })
	m.agentByOldToken = lookup(m.agents, func(a *store.Agent) string { return string(a.OldTokenHash) })
	m.agentByName = lookup(m.agents, func(a *store.Agent) name { return name{a.Swarm, a.Name} })
	m.agentByID = lookup(m.agents, (*store.Agent).GetId)
	m.retiring = indexed(m.agents, func(a *store.Agent) place[everyone] {
		return at(everyone{}, uint64(a.RetiresNs), a.Id).when(isRetiring(a))
	})
	m.replaceable = indexed(m.agents, func(a *store.Agent) place[uint64] {
		return at(a.Enrolment, uint64(a.ReplaceableNs), a.Id).when(isRetiring(a))
	})
	m.members.meter = &m.meter
	m.agents.follow(func(old, next *store.Agent) {
		for _, group := range old.GetGroups() {
			m.members.Delete(join(join(old.Swarm, group), old.Name))
		}
		for _, group := range next.GetGroups() {
			m.members.Insert(join(join(next.Swarm, group), next.Name))
		}
	})
	m.requestsIn = indexed(m.requests, func(r *store.AuthorityRequest) place[string] {
		return at(r.Swarm, r.Id, r.Id)
	})
	m.pendingRequests = indexed(m.requests, func(r *store.AuthorityRequest) place[name] {
		return at(name{r.Swarm, r.Agent}, r.Id, r.Id).when(r.State == requestPending)
	})
	m.pendingRequestsIn = indexed(m.requests, func(r *store.AuthorityRequest) place[string] {
		return at(r.Swarm, r.Id, r.Id).when(r.State == requestPending)
	})
	m.liveAgents = indexed(m.agents, func(a *store.Agent) place[string] { return at(a.Swarm, a.Id, a.Id).when(!a.Revoked) })
	m.signInByCode = lookup(m.signIns, func(s *store.SignIn) string { return string(s.CodeHash) })
	m.signInByToken = lookup(m.signIns, func(s *store.SignIn) string { return string(s.TokenHash) })
	m.signInsOf = indexed(m.signIns, func(s *store.SignIn) place[uint64] { return at(s.Owner, s.Serial, s.Serial) })
	m.enrolmentByToken = lookup(m.enrolments, func(e *store.Enrolment) string { return string(e.TokenHash) })
	m.enrolmentsIn = indexed(m.enrolments, func(e *store.Enrolment) place[string] { return at(e.Swarm, e.Serial, e.Serial) })
}

func (m *machine) indexLeases() {
	m.leaseOf = lookup(m.leases, func(l *store.Lease) name {
		if l.Detached || l.Ending != nil {
			return name{}
		}
		return name{l.Swarm, l.Agent}
	})
	m.leasesOf = indexed(m.leases, func(l *store.Lease) place[name] { return at(name{l.Swarm, l.Agent}, l.Id, l.Id) })
	m.leasesIn = indexed(m.leases, func(l *store.Lease) place[string] { return at(l.Swarm, l.Id, l.Id) })
	m.lossesOf = indexed(m.losses, func(l *store.Loss) place[name] { return at(name{l.Swarm, l.Agent}, l.Revision, l.Fence) })
	m.deadlines = indexed(m.leases, func(l *store.Lease) place[everyone] {
		return at(everyone{}, uint64(l.DeadlineNs), l.Id)
	})
	m.progressOf = indexed(m.leases, func(l *store.Lease) place[name] {
		return at(name{l.Swarm, l.Agent}, ^uint64(l.ProgressMs), l.Id).when(l.ProgressMs != 0)
	})
	m.indexHeldWork()
}

func (m *machine) indexHeldWork() {
	m.held, m.byFence, m.timeouts = newIndex[uint64](&m.meter), map[uint64]uint64{}, newIndex[everyone](&m.meter)
	m.workOf, m.stalest = newIndex[name](&m.meter), newIndex[name](&m.meter)
	m.deliveries.follow(func(old, next *store.Delivery) {
		if d := old; d.GetState() == stateAccepted {
			delete(m.byFence, d.Fence)
			m.held.remove(at(d.LeaseId, d.Fence, d.Id))
			m.workOf.remove(at(holderOf(d), d.Id, d.Id))
			m.stalest.remove(at(holderOf(d), uint64(lastMoved(d)), d.Id))
			m.timeouts.remove(at(everyone{}, uint64(d.DeadlineNs), d.Id).when(d.DeadlineNs != 0))
		}
		if d := next; d.GetState() == stateAccepted {
			m.byFence[d.Fence] = d.Id
			m.held.add(at(d.LeaseId, d.Fence, d.Id))
			m.workOf.add(at(holderOf(d), d.Id, d.Id))
			m.stalest.add(at(holderOf(d), uint64(lastMoved(d)), d.Id))
			m.timeouts.add(at(everyone{}, uint64(d.DeadlineNs), d.Id).when(d.DeadlineNs != 0))
		}
	})
}

func (m *machine) indexInboxes() {
	before := func(state api.DeliveryState) (index[name], func(old, next *store.Delivery)) {
		x := newIndex[name](&m.meter)
		return x, indexHook(x, func(d *store.Delivery) place[name] {
			return at(recipientOf(d), d.Sequence, d.Id).when(d.Sequence != 0 && d.State < state)
		})
	}
	var hooks [3]func(old, next *store.Delivery)
	m.inbox, hooks[0] = before(stateExpired + 1)
	m.unfetched, hooks[1] = before(stateDelivered)
	m.unacknowledged, hooks[2] = before(stateAcknowledged)
	m.deliveries.follow(func(old, next *store.Delivery) {
		// A queue's deliveries have no sequence, and skip all three.
		if old.GetSequence() != 0 || next.GetSequence() != 0 {
			for _, hook := range hooks {
				hook(old, next)
			}
		}
	})
}

func (m *machine) indexDeliveries() {
	m.indexInboxes()
	m.ready = indexed(m.deliveries, func(d *store.Delivery) place[name] {
		return at(recipientOf(d), turnOf(d), d.Id).when(isReady(d) && !isSuspect(d))
	})
	m.indexSuspects()
	m.all = m.indexOwned(func(*store.Delivery) bool { return true })
	m.unfinished = m.indexOwned(func(d *store.Delivery) bool { return !isFinished(d) })
	m.indexStates()
	m.schedule = indexed(m.deliveries, func(d *store.Delivery) place[everyone] {
		due := dueOf(d)
		return at(everyone{}, uint64(due), d.Id).when(due != 0)
	})
	m.unfinishedIn = indexed(m.messages, func(msg *store.Message) place[string] {
		return at(msg.Swarm, msg.Id, msg.Id).when(msg.Unfinished > 0)
	})
	// Ranked by its last delivery, so that a page can resume inside a message.
	m.sent = indexed(m.messages, func(msg *store.Message) place[name] {
		return at(name{msg.Swarm, msg.Sender}, lastDelivery(msg), msg.Id)
	})
}

// indexOwned lists deliveries under their recipient and their job. Only a job's name has a slash.
func (m *machine) indexOwned(belongs func(*store.Delivery) bool) index[name] {
	x := indexed(m.deliveries, func(d *store.Delivery) place[name] { return at(recipientOf(d), d.Id, d.Id).when(belongs(d)) })
	addToIndex(x, m.deliveries, func(d *store.Delivery) place[name] {
		return at(jobOf(d), d.Id, d.Id).when(d.Job != "" && belongs(d))
	})
	return x
}

type byState [stateExpired + 1]index[name]

// rareStates are those that a list could not find by passing over the others, which can be millions.
var rareStates = []api.DeliveryState{stateBlocked, stateAccepted, stateFailed, stateDead, stateCancelled, stateDeclined, stateExpired}

func (m *machine) indexStates() {
	for _, state := range rareStates {
		m.inState[state] = newIndex[name](&m.meter)
	}
	change := func(d *store.Delivery, do func(index[name], place[name])) {
		if x := m.inState[d.GetState()]; x.lists != nil {
			do(x, at(recipientOf(d), d.Id, d.Id))
			do(x, at(jobOf(d), d.Id, d.Id).when(d.Job != ""))
			do(x, at(name{swarm: d.Swarm}, d.Id, d.Id).when(isStuck(d.State)))
		}
	}
	m.deliveries.follow(func(old, next *store.Delivery) {
		if old.GetState() != next.GetState() {
			change(old, index[name].remove)
			change(next, index[name].add)
		}
	})
}

func (m *machine) indexJobs() {
	m.results = indexed(m.deliveries, func(d *store.Delivery) place[name] {
		return at(jobOf(d), d.Since, d.Id).when(d.Job != "" && hasEnded(d))
	})
	m.stepOf = lookupKeys(m.messages, func(msg *store.Message) name {
		if msg.Step == "" {
			return name{}
		}
		return stepName(name{msg.Swarm, msg.Sender}, msg.Job, msg.Step)
	})
	m.blockers = indexed(m.edges, func(e *store.Edge) place[uint64] { return at(e.Dependant, e.Prerequisite, e.Prerequisite) })
	m.verdictsIn = indexed(m.verdicts, func(v *store.Verdict) place[string] { return at(v.Swarm, v.MessageId, v.MessageId) })
	m.requeuesIn = indexed(m.verdicts, func(v *store.Verdict) place[string] {
		return at(v.Swarm, v.MessageId, v.MessageId).when(v.Requeued)
	})
	m.cancelledBy = indexed(m.deliveries, func(d *store.Delivery) place[uint64] {
		prerequisite := failedPrerequisite(d)
		return at(prerequisite, d.Id, d.Id).when(prerequisite != 0)
	})
	m.jobByName = lookup(m.jobRecords, nameOfJob)
	m.wireTallies()
}

func (m *machine) indexClaims() {
	m.claimsIn = indexed(m.claims, func(c *store.Claim) place[string] { return at(c.Swarm, c.Fence, c.Fence) })
	addToIndex(m.held, m.claims, func(c *store.Claim) place[uint64] { return at(c.LeaseId, c.Fence, c.Fence) })
	m.claimsUnder = indexed(m.claims, func(c *store.Claim) place[uint64] { return at(c.LeaseId, c.Fence, c.Fence) })
	m.claimsOf = newIndex[name](&m.meter)
	m.claimed.keys.meter, m.wanted.keys.meter = &m.meter, &m.meter
	m.claims.follow(func(old, next *store.Claim) {
		m.claimed.remove(old.GetSwarm(), old.GetFence(), old.GetResources())
		m.claimed.add(next.GetSwarm(), next.GetFence(), next.GetResources())
	})
	// A claim's lease is stored before it and removed after it. A hook is no part of a request's cost.
	addToIndex(m.claimsOf, m.claims, func(c *store.Claim) place[name] {
		lease, _ := m.leases.recent.Get(c.LeaseId)
		return at(name{c.Swarm, lease.GetAgent()}, c.Fence, c.Fence)
	})
	m.waiters.follow(func(old, next *store.ClaimWaiter) {
		m.wanted.remove(old.GetSwarm(), old.GetTicket(), old.GetResources())
		m.wanted.add(next.GetSwarm(), next.GetTicket(), next.GetResources())
	})
	m.waitersIn = indexed(m.waiters, func(w *store.ClaimWaiter) place[string] { return at(w.Swarm, w.Ticket, w.Ticket) })
	m.waiterOf = lookup(m.waiters, func(w *store.ClaimWaiter) string { return string(w.Identity) })
	m.waitersOn = indexed(m.waiters, func(w *store.ClaimWaiter) place[name] {
		return at(name{w.Swarm, w.Holder}, w.Fence, w.Ticket).when(w.Fence != 0)
	})
	m.waiterEnds = indexed(m.waiters, func(w *store.ClaimWaiter) place[everyone] {
		return at(everyone{}, uint64(w.EndsNs), w.Ticket)
	})
}

func (m *machine) indexConflicts() {
	m.tombstoneOf = lookup(m.tombstones, func(t *store.Tombstone) name { return name{t.Swarm, t.Key} })
	m.conflictsIn = indexed(m.conflicts, func(c *store.Conflict) place[string] { return at(c.Swarm, c.Id, c.Id) })
	m.openConflictsIn = indexed(m.conflicts, func(c *store.Conflict) place[string] { return at(c.Swarm, c.Id, c.Id).when(isOpen(c)) })
	m.conflictsOn = indexed(m.conflicts, func(c *store.Conflict) place[name] {
		return at(name{c.Swarm, c.Key}, c.Id, c.Id)
	})
	m.openConflicts = indexed(m.conflicts, func(c *store.Conflict) place[name] {
		return at(name{c.Swarm, c.Author}, c.Id, c.Id).when(isOpen(c))
	})
}

func (m *machine) indexReplay() {
	m.receiptOf = lookupKeys(m.receipts, func(r *store.Receipt) receiptName { return nameReceipt(r.Swarm, r.Caller, r.Key) })
	m.clientOf = lookup(m.clients, func(c *store.Client) clientName { return clientName{c.Caller, c.Name} })
	m.idle = indexed(m.clients, func(c *store.Client) place[everyone] {
		return at(everyone{}, uint64(c.SeenNs), c.Serial)
	})
}
