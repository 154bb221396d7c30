package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// indexes follow the tables, so that no command has to scan.
type indexes struct {
	agentByToken    map[string]*store.Agent
	agentByOldToken map[string]*store.Agent
	agentByName     map[name]*store.Agent
	// members holds swarm, group and agent, joined.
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
	// held lists a lease's work and claims by fence. A claim's id is its fence.
	held    *table.Index[uint64]
	byFence map[uint64]uint64
	// workOf lists the work that an agent holds by id, and stalest by when it last moved.
	workOf, stalest *table.Index[name]
	// progressOf lists an agent's leases, the latest to make progress first.
	progressOf *table.Index[name]

	// inbox is ranked by sequence. The work that can be taken is in ready or in suspects, in the order of taking.
	inbox           *table.Index[name]
	ready, suspects *table.Index[name]
	// limitOfSuspect has the MaxConcurrency of each in suspects, and suspectsUnder ranks those that a lease holds by it.
	limitOfSuspect map[uint64]uint32
	suspectsUnder  *table.Index[uint64]
	// makingRoom lists the leases that keep room for a recipient's suspects, and roomWantedFor is its reverse.
	makingRoom    *table.Index[name]
	roomWantedFor map[uint64]name
	// unfetched and unacknowledged are the parts of each inbox that can stop its cursor.
	unfetched, unacknowledged *table.Index[name]
	// unfinishedIn lists a swarm's messages that have an unfinished delivery.
	unfinishedIn *table.Index[string]
	sent         *table.Index[name]
	// These list the deliveries of each agent, queue and job, by id.
	all, unfinished *table.Index[name]
	// inState does so for each of rareStates, and lists blocked and dead ones under the bare swarm too.
	inState byState
	// results lists a job's deliveries by when they ended.
	results *table.Index[name]
	// schedule lists deliveries by when their delay or life runs out, and timeouts by when their attempt does.
	schedule, timeouts *table.Index[noOwner]
	jobByName          map[name]*store.Job
	// cancelledBy lists the deliveries that were cancelled because a message did not complete.
	cancelledBy          *table.Index[uint64]
	queues, jobs, totals tallies
	stepOf               map[name]uint64
	// blockers lists the prerequisites that each message still waits for.
	blockers               *table.Index[uint64]
	verdictsIn, requeuesIn *table.Index[string]

	claimsIn    *table.Index[string]
	claimsUnder *table.Index[uint64]
	claimsOf    *table.Index[name]
	// claimed and wanted find the claims and the waiters that could overlap a resource.
	claimed, wanted resourceIndex
	waitersIn       *table.Index[string]
	waiterOf        map[string]*store.ClaimWaiter
	// waitersOn lists the waiters for an agent's claims, by fence.
	waitersOn  *table.Index[name]
	waiterEnds *table.Index[noOwner]

	tombstoneOf                  map[name]*store.Tombstone
	conflictsIn, openConflictsIn *table.Index[string]
	conflictsOn                  *table.Index[name]
	openConflicts                *table.Index[name]

	// These list what retention may drop, oldest first. finishedIn leaves out the messages of jobs.
	finishedIn, finishedJobs, finishedStepJobs, receiptsIn *table.Index[string]
	cleanupOf                                              map[cleanupName]*store.Cleanup
	cleanupsIn                                             *table.Index[string]

	receiptOf map[receiptName]uint64
	clientOf  map[clientName]*store.Client
	idle      *table.Index[noOwner]
	callBytes int64
}

// noOwner is the owner in an index that has only one list.
type noOwner struct{}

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
	m.requestsIn = table.IndexBy(m.requests, func(r *store.AuthorityRequest) table.Position[string] {
		return table.At(r.Swarm, r.Id, r.Id)
	})
	m.pendingRequests = table.IndexBy(m.requests, func(r *store.AuthorityRequest) table.Position[name] {
		return table.At(name{r.Swarm, r.Agent}, r.Id, r.Id).When(r.State == requestPending)
	})
	m.pendingRequestsIn = table.IndexBy(m.requests, func(r *store.AuthorityRequest) table.Position[string] {
		return table.At(r.Swarm, r.Id, r.Id).When(r.State == requestPending)
	})
	m.liveAgents = table.IndexBy(m.agents, func(a *store.Agent) table.Position[string] { return table.At(a.Swarm, a.Id, a.Id).When(!a.Revoked) })
	m.signInByCode = table.UniqueIndex(m.signIns, func(s *store.SignIn) string { return string(s.CodeHash) })
	m.signInByToken = table.UniqueIndex(m.signIns, func(s *store.SignIn) string { return string(s.TokenHash) })
	m.signInsOf = table.IndexBy(m.signIns, func(s *store.SignIn) table.Position[uint64] { return table.At(s.Owner, s.Serial, s.Serial) })
	m.enrolmentByToken = table.UniqueIndex(m.enrolments, func(e *store.Enrolment) string { return string(e.TokenHash) })
	m.enrolmentsIn = table.IndexBy(m.enrolments, func(e *store.Enrolment) table.Position[string] { return table.At(e.Swarm, e.Serial, e.Serial) })
}

func (m *machine) indexLeases() {
	m.leaseOf = table.UniqueIndex(m.leases, func(l *store.Lease) name {
		if l.Detached || l.Ending != nil {
			return name{}
		}
		return name{l.Swarm, l.Agent}
	})
	m.leasesOf = table.IndexBy(m.leases, func(l *store.Lease) table.Position[name] { return table.At(name{l.Swarm, l.Agent}, l.Id, l.Id) })
	m.leasesIn = table.IndexBy(m.leases, func(l *store.Lease) table.Position[string] { return table.At(l.Swarm, l.Id, l.Id) })
	m.lossesOf = table.IndexBy(m.losses, func(l *store.Loss) table.Position[name] { return table.At(name{l.Swarm, l.Agent}, l.Revision, l.Fence) })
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
	m.workOf, m.stalest = table.NewIndex[name](&m.meter), table.NewIndex[name](&m.meter)
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if d := old; d.GetState() == stateAccepted {
			delete(m.byFence, d.Fence)
			m.held.Remove(table.At(d.LeaseId, d.Fence, d.Id))
			m.workOf.Remove(table.At(holderOf(d), d.Id, d.Id))
			m.stalest.Remove(table.At(holderOf(d), uint64(lastMoved(d)), d.Id))
			m.timeouts.Remove(table.At(noOwner{}, uint64(d.DeadlineNs), d.Id).When(d.DeadlineNs != 0))
		}
		if d := next; d.GetState() == stateAccepted {
			m.byFence[d.Fence] = d.Id
			m.held.Add(table.At(d.LeaseId, d.Fence, d.Id))
			m.workOf.Add(table.At(holderOf(d), d.Id, d.Id))
			m.stalest.Add(table.At(holderOf(d), uint64(lastMoved(d)), d.Id))
			m.timeouts.Add(table.At(noOwner{}, uint64(d.DeadlineNs), d.Id).When(d.DeadlineNs != 0))
		}
	})
}

func (m *machine) indexInboxes() {
	before := func(state api.DeliveryState) (*table.Index[name], func(old, next *store.Delivery)) {
		x := table.NewIndex[name](&m.meter)
		return x, table.IndexHook(x, func(d *store.Delivery) table.Position[name] {
			return table.At(recipientOf(d), d.Sequence, d.Id).When(d.Sequence != 0 && d.State < state)
		})
	}
	var hooks [3]func(old, next *store.Delivery)
	m.inbox, hooks[0] = before(stateExpired + 1)
	m.unfetched, hooks[1] = before(stateDelivered)
	m.unacknowledged, hooks[2] = before(stateAcknowledged)
	m.deliveries.OnChange(func(old, next *store.Delivery) {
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
	m.ready = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), turnOf(d), d.Id).When(isReady(d) && !isSuspect(d))
	})
	m.indexSuspects()
	m.all = m.indexOwned(func(*store.Delivery) bool { return true })
	m.unfinished = m.indexOwned(func(d *store.Delivery) bool { return !isFinished(d) })
	m.indexStates()
	m.schedule = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[noOwner] {
		due := dueOf(d)
		return table.At(noOwner{}, uint64(due), d.Id).When(due != 0)
	})
	m.unfinishedIn = table.IndexBy(m.messages, func(msg *store.Message) table.Position[string] {
		return table.At(msg.Swarm, msg.Id, msg.Id).When(msg.Unfinished > 0)
	})
	// Ranked by its last delivery, so that a page can resume inside a message.
	m.sent = table.IndexBy(m.messages, func(msg *store.Message) table.Position[name] {
		return table.At(name{msg.Swarm, msg.Sender}, lastDelivery(msg), msg.Id)
	})
}

// indexOwned lists deliveries under their recipient and their job. Only a job's name has a slash.
func (m *machine) indexOwned(belongs func(*store.Delivery) bool) *table.Index[name] {
	x := table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[name] {
		return table.At(recipientOf(d), d.Id, d.Id).When(belongs(d))
	})
	m.deliveries.OnChange(table.IndexHook(x, func(d *store.Delivery) table.Position[name] {
		return table.At(jobOf(d), d.Id, d.Id).When(d.Job != "" && belongs(d))
	}))
	return x
}

type byState [stateExpired + 1]*table.Index[name]

// rareStates are those that a list could not find by passing over the others, which can be millions.
var rareStates = []api.DeliveryState{stateBlocked, stateAccepted, stateFailed, stateDead, stateCancelled, stateDeclined, stateExpired}

func (m *machine) indexStates() {
	for _, state := range rareStates {
		m.inState[state] = table.NewIndex[name](&m.meter)
	}
	change := func(d *store.Delivery, do func(*table.Index[name], table.Position[name])) {
		if x := m.inState[d.GetState()]; x != nil {
			do(x, table.At(recipientOf(d), d.Id, d.Id))
			do(x, table.At(jobOf(d), d.Id, d.Id).When(d.Job != ""))
			do(x, table.At(name{swarm: d.Swarm}, d.Id, d.Id).When(isStuck(d.State)))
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
	m.results = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[name] {
		return table.At(jobOf(d), d.Since, d.Id).When(d.Job != "" && hasEnded(d))
	})
	m.stepOf = table.UniqueKeyIndex(m.messages, func(msg *store.Message) name {
		if msg.Step == "" {
			return name{}
		}
		return stepName(name{msg.Swarm, msg.Sender}, msg.Job, msg.Step)
	})
	m.blockers = table.IndexBy(m.edges, func(e *store.Edge) table.Position[uint64] {
		return table.At(e.Dependant, e.Prerequisite, e.Prerequisite)
	})
	m.verdictsIn = table.IndexBy(m.verdicts, func(v *store.Verdict) table.Position[string] { return table.At(v.Swarm, v.MessageId, v.MessageId) })
	m.requeuesIn = table.IndexBy(m.verdicts, func(v *store.Verdict) table.Position[string] {
		return table.At(v.Swarm, v.MessageId, v.MessageId).When(v.Requeued)
	})
	m.cancelledBy = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[uint64] {
		prerequisite := failedPrerequisite(d)
		return table.At(prerequisite, d.Id, d.Id).When(prerequisite != 0)
	})
	m.jobByName = table.UniqueIndex(m.jobRecords, nameOfJob)
	m.wireTallies()
}

func (m *machine) indexClaims() {
	m.claimsIn = table.IndexBy(m.claims, func(c *store.Claim) table.Position[string] { return table.At(c.Swarm, c.Fence, c.Fence) })
	m.claims.OnChange(table.IndexHook(m.held, func(c *store.Claim) table.Position[uint64] { return table.At(c.LeaseId, c.Fence, c.Fence) }))
	m.claimsUnder = table.IndexBy(m.claims, func(c *store.Claim) table.Position[uint64] { return table.At(c.LeaseId, c.Fence, c.Fence) })
	m.claimsOf = table.NewIndex[name](&m.meter)
	m.claimed.keys, m.wanted.keys = table.NewStringSet(&m.meter), table.NewStringSet(&m.meter)
	m.claims.OnChange(func(old, next *store.Claim) {
		m.claimed.remove(old.GetSwarm(), old.GetFence(), old.GetResources())
		m.claimed.add(next.GetSwarm(), next.GetFence(), next.GetResources())
	})
	// A claim's lease is stored before it and removed after it. A hook is no part of a request's cost.
	m.claims.OnChange(table.IndexHook(m.claimsOf, func(c *store.Claim) table.Position[name] {
		return table.At(name{c.Swarm, m.leases.Peek(c.LeaseId).GetAgent()}, c.Fence, c.Fence)
	}))
	m.waiters.OnChange(func(old, next *store.ClaimWaiter) {
		m.wanted.remove(old.GetSwarm(), old.GetTicket(), old.GetResources())
		m.wanted.add(next.GetSwarm(), next.GetTicket(), next.GetResources())
	})
	m.waitersIn = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[string] { return table.At(w.Swarm, w.Ticket, w.Ticket) })
	m.waiterOf = table.UniqueIndex(m.waiters, func(w *store.ClaimWaiter) string { return string(w.Identity) })
	m.waitersOn = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[name] {
		return table.At(name{w.Swarm, w.Holder}, w.Fence, w.Ticket).When(w.Fence != 0)
	})
	m.waiterEnds = table.IndexBy(m.waiters, func(w *store.ClaimWaiter) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(w.EndsNs), w.Ticket)
	})
}

func (m *machine) indexConflicts() {
	m.tombstoneOf = table.UniqueIndex(m.tombstones, func(t *store.Tombstone) name { return name{t.Swarm, t.Key} })
	m.conflictsIn = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[string] { return table.At(c.Swarm, c.Id, c.Id) })
	m.openConflictsIn = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[string] { return table.At(c.Swarm, c.Id, c.Id).When(isOpen(c)) })
	m.conflictsOn = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[name] {
		return table.At(name{c.Swarm, c.Key}, c.Id, c.Id)
	})
	m.openConflicts = table.IndexBy(m.conflicts, func(c *store.Conflict) table.Position[name] {
		return table.At(name{c.Swarm, c.Author}, c.Id, c.Id).When(isOpen(c))
	})
}

func (m *machine) indexReplay() {
	m.receiptOf = table.UniqueKeyIndex(m.receipts, func(r *store.Receipt) receiptName { return nameReceipt(r.Swarm, r.Caller, r.Key) })
	m.clientOf = table.UniqueIndex(m.clients, func(c *store.Client) clientName { return clientName{c.Caller, c.Name} })
	m.idle = table.IndexBy(m.clients, func(c *store.Client) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(c.SeenNs), c.Serial)
	})
}
