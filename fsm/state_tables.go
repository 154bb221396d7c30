package fsm

import (
	"encoding/binary"

	"github.com/tidwall/btree"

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
	entries    *keyTable
	tombstones *table[uint64, store.Tombstone]
	conflicts  *table[uint64, store.Conflict]
	receipts   *table[uint64, store.Receipt]
	clients    *table[uint64, store.Client]
	calls      *table[string, store.Call]
	edges      *table[string, store.Edge]
	verdicts   *table[uint64, store.Verdict]
	claims     *table[uint64, store.Claim]
	losses     *table[uint64, store.Loss]
	enrolments *table[uint64, store.Enrolment]
	// removed holds the nodes that were members, so that none comes back.
	removed    *table[string, store.Node]
	signIns    *table[uint64, store.SignIn]
	jobRecords *table[uint64, store.Job]
	reserved   *table[string, store.ReservedName]
	waiters    *table[uint64, store.ClaimWaiter]
	cleanups   *table[uint64, store.Cleanup]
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

// pairKey orders records by two numbers.
func pairKey(first, second uint64) string {
	var key [16]byte
	binary.BigEndian.PutUint64(key[:8], first)
	binary.BigEndian.PutUint64(key[8:], second)
	return string(key[:])
}

func (m *machine) wireTables() {
	undo, meter := &m.undo, &m.meter
	m.tables = tables{
		nodes:      newTable(undo, meter, (*store.Node).GetId),
		invites:    newTable(undo, meter, func(i *store.Invite) string { return string(i.SecretHash) }),
		swarms:     newTable(undo, meter, (*store.Swarm).GetName),
		agents:     newTable(undo, meter, func(a *store.Agent) string { return join(a.Swarm, a.Name) }),
		requests:   newTable(undo, meter, (*store.AuthorityRequest).GetId),
		leases:     newTable(undo, meter, (*store.Lease).GetId),
		inboxes:    newTable(undo, meter, (*store.Inbox).GetId),
		messages:   newTable(undo, meter, (*store.Message).GetId),
		deliveries: newTable(undo, meter, (*store.Delivery).GetId),
		entries:    &keyTable{flat: &btree.Map[string, string]{}, undo: undo, meter: meter},
		tombstones: newTable(undo, meter, (*store.Tombstone).GetRevision),
		conflicts:  newTable(undo, meter, (*store.Conflict).GetId),
		receipts:   newTable(undo, meter, (*store.Receipt).GetSerial),
		clients:    newTable(undo, meter, (*store.Client).GetSerial),
		calls:      newTable(undo, meter, func(c *store.Call) string { return pairKey(c.Client, c.Sequence) }),
		edges:      newTable(undo, meter, func(e *store.Edge) string { return pairKey(e.Prerequisite, e.Dependant) }),
		verdicts:   newTable(undo, meter, (*store.Verdict).GetMessageId),
		claims:     newTable(undo, meter, (*store.Claim).GetFence),
		losses:     newTable(undo, meter, (*store.Loss).GetFence),
		enrolments: newTable(undo, meter, (*store.Enrolment).GetSerial),
		removed:    newTable(undo, meter, (*store.Node).GetId),
		signIns:    newTable(undo, meter, (*store.SignIn).GetSerial),
		jobRecords: newTable(undo, meter, (*store.Job).GetSerial),
		reserved:   newTable(undo, meter, func(r *store.ReservedName) string { return join(r.Swarm, r.Name) }),
		waiters:    newTable(undo, meter, (*store.ClaimWaiter).GetTicket),
		cleanups:   newTable(undo, meter, (*store.Cleanup).GetTurn),
	}
	m.agents.parts = func(a *store.Agent) int { return len(a.Groups) + len(a.Grants)/16 }
	m.edges.parts = func(*store.Edge) int { return 1 }
	m.claims.parts = func(c *store.Claim) int { return partsOf(c.Resources) }
	m.waiters.parts = func(w *store.ClaimWaiter) int { return partsOf(w.Resources) }
}

// nextSerial numbers a record that must not use up a revision.
func (m *machine) nextSerial() uint64 {
	m.root.Serial++
	return m.root.Serial
}

// packAbove packs the tables that grow to millions and change mostly at their ends.
func (m *machine) packAbove(recent int) {
	m.messages.packAbove(recent)
	m.deliveries.packAbove(recent)
	m.receipts.packAbove(recent)
	m.reserved.packAbove(recent)
}
