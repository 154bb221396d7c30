package fsm

import (
	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// tables, with the root and the event rings, are all the state there is.
type tables struct {
	nodes      *table[string, store.Node]
	invites    *table[string, store.Invite]
	swarms     *table[string, store.Swarm]
	agents     *table[string, store.Agent]
	requests   *table[uint64, store.AuthorityRequest]
	leases     *table[uint64, store.Lease]
	inboxes    *table[uint64, store.Inbox]
	messages   *table[uint64, store.Message]
	deliveries *table[uint64, store.Delivery]
	entries    *table[string, store.Entry]
	tombstones *table[uint64, store.Tombstone]
	conflicts  *table[uint64, store.Conflict]
	receipts   *table[uint64, store.Receipt]
	clients    *table[uint64, store.Client]
	calls      *table[string, store.Call]
}

// indexes follow the tables, so that no command has to scan.
type indexes struct {
	agentByToken map[string]*store.Agent
	agentByName  map[name]*store.Agent
	// members holds swarm, group and agent, joined.
	members         btree.Set[string]
	requestsIn      index[string]
	pendingRequests index[name]

	leaseOf   map[name]*store.Lease
	leasesOf  index[name]
	deadlines index[everyone]
	// held lists a lease's work by fence.
	held    index[uint64]
	byFence map[uint64]*store.Delivery

	// inbox and ready are ranked by sequence; unfinished and sent by id.
	inbox      index[name]
	ready      index[name]
	unfinished index[name]
	sent       index[name]

	tombstoneOf   map[name]*store.Tombstone
	conflictsIn   index[string]
	conflictsOn   index[name]
	openConflicts index[name]

	// finished and finishedIn list what retention may drop, oldest first.
	finished   index[everyone]
	finishedIn index[string]

	receiptOf map[receiptName]*store.Receipt
	clientOf  map[clientName]*store.Client
	idle      index[everyone]
	callBytes int64
}

// name is an agent or a key, within its swarm.
type name struct {
	swarm, local string
}

// separator joins the parts of a table's key. No name may contain it.
const separator = "\x00"

func join(swarm, local string) string {
	return swarm + separator + local
}

func (m *Machine) wireTables() {
	undo := &m.undo
	m.tables = tables{
		nodes:      newTable(undo, (*store.Node).GetId),
		invites:    newTable(undo, func(i *store.Invite) string { return string(i.SecretHash) }),
		swarms:     newTable(undo, (*store.Swarm).GetName),
		agents:     newTable(undo, func(a *store.Agent) string { return join(a.Swarm, a.Name) }),
		requests:   newTable(undo, (*store.AuthorityRequest).GetId),
		leases:     newTable(undo, (*store.Lease).GetId),
		inboxes:    newTable(undo, (*store.Inbox).GetId),
		messages:   newTable(undo, (*store.Message).GetId),
		deliveries: newTable(undo, (*store.Delivery).GetId),
		entries:    newTable(undo, func(e *store.Entry) string { return join(e.Swarm, e.Key) }),
		tombstones: newTable(undo, (*store.Tombstone).GetRevision),
		conflicts:  newTable(undo, (*store.Conflict).GetId),
		receipts:   newTable(undo, (*store.Receipt).GetSerial),
		clients:    newTable(undo, (*store.Client).GetSerial),
		calls:      newTable(undo, func(c *store.Call) string { return callKey(c.Client, c.Sequence) }),
	}
}

func (m *Machine) wireIndexes() {
	m.indexAgents()
	m.indexLeases()
	m.indexDeliveries()
	m.indexConflicts()
	m.indexFinished()
	m.indexReplay()
}

func (m *Machine) indexAgents() {
	m.agentByToken = lookup(m.agents, func(a *store.Agent) string { return string(a.TokenHash) })
	m.agentByName = lookup(m.agents, func(a *store.Agent) name { return name{a.Swarm, a.Name} })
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
		return at(name{r.Swarm, r.Agent}, r.Id, r.Id).when(r.State == api.RequestState_REQUEST_STATE_PENDING)
	})
}

func (m *Machine) indexLeases() {
	m.leaseOf = lookup(m.leases, func(l *store.Lease) name {
		if l.Detached {
			return name{}
		}
		return name{l.Swarm, l.Agent}
	})
	m.leasesOf = indexed(m.leases, func(l *store.Lease) place[name] { return at(name{l.Swarm, l.Agent}, l.Id, l.Id) })
	m.deadlines = indexed(m.leases, func(l *store.Lease) place[everyone] {
		return at(everyone{}, uint64(l.DeadlineNs), l.Id)
	})
	m.held = indexed(m.deliveries, func(d *store.Delivery) place[uint64] {
		return at(d.LeaseId, d.Fence, d.Id).when(d.State == stateAccepted)
	})
	m.byFence = lookup(m.deliveries, func(d *store.Delivery) uint64 {
		if d.State != stateAccepted {
			return 0
		}
		return d.Fence
	})
}

func (m *Machine) indexDeliveries() {
	m.inbox = indexed(m.deliveries, func(d *store.Delivery) place[name] {
		return at(recipientOf(d), d.Sequence, d.Id)
	})
	m.ready = indexed(m.deliveries, func(d *store.Delivery) place[name] {
		return at(recipientOf(d), d.Sequence, d.Id).when(isReady(d))
	})
	m.unfinished = indexed(m.deliveries, func(d *store.Delivery) place[name] {
		return at(recipientOf(d), d.Id, d.Id).when(!isFinished(d))
	})
	// Ranked by its last delivery, so that a page can resume inside a message.
	m.sent = indexed(m.messages, func(msg *store.Message) place[name] {
		return at(name{msg.Swarm, msg.Sender}, lastDelivery(msg), msg.Id)
	})
}

func (m *Machine) indexConflicts() {
	m.tombstoneOf = lookup(m.tombstones, func(t *store.Tombstone) name { return name{t.Swarm, t.Key} })
	m.conflictsIn = indexed(m.conflicts, func(c *store.Conflict) place[string] { return at(c.Swarm, c.Id, c.Id) })
	m.conflictsOn = indexed(m.conflicts, func(c *store.Conflict) place[name] {
		return at(name{c.Swarm, c.Key}, c.Id, c.Id)
	})
	m.openConflicts = indexed(m.conflicts, func(c *store.Conflict) place[name] {
		return at(name{c.Swarm, c.Author}, c.Id, c.Id).when(isOpen(c))
	})
}

func (m *Machine) indexReplay() {
	m.receiptOf = lookup(m.receipts, func(r *store.Receipt) receiptName { return receiptName{r.Swarm, r.Caller, r.Key} })
	m.clientOf = lookup(m.clients, func(c *store.Client) clientName { return clientName{c.Caller, c.Name} })
	m.idle = indexed(m.clients, func(c *store.Client) place[everyone] {
		return at(everyone{}, uint64(c.SeenNs), c.Serial)
	})
}

// nextSerial numbers a record that must not use up a revision.
func (m *Machine) nextSerial() uint64 {
	m.root.Serial++
	return m.root.Serial
}
