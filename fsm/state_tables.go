package fsm

import (
	"encoding/binary"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// tables, together with the root record and the event logs, are the whole replicated state. Some of
// their records are in the archive: see state_archive.go.
type tables struct {
	nodes      *table.Table[string, store.Node]
	invites    *table.Table[string, store.Invite]
	swarms     *table.Table[string, store.Swarm]
	agents     *table.Table[string, store.Agent]
	requests   *table.Table[uint64, store.AuthorityRequest]
	leases     *table.Table[uint64, store.Lease]
	inboxes    *table.Table[uint64, store.Inbox]
	messages   *table.Table[uint64, store.Message]
	deliveries *table.Table[uint64, store.Delivery]
	entries    keyTable
	tombstones *table.Table[uint64, store.Tombstone]
	conflicts  *table.Table[uint64, store.Conflict]
	receipts   *table.Table[uint64, store.Receipt]
	clients    *table.Table[uint64, store.Client]
	calls      *table.Table[string, store.Call]
	edges      *table.Table[string, store.Edge]
	verdicts   *table.Table[uint64, store.Verdict]
	claims     *table.Table[uint64, store.Claim]
	losses     *table.Table[uint64, store.Loss]
	enrolments *table.Table[uint64, store.Enrolment]
	// removed holds the nodes that were once members, so that none can rejoin.
	removed    *table.Table[string, store.Node]
	signIns    *table.Table[uint64, store.SignIn]
	jobRecords *table.Table[uint64, store.Job]
	reserved   *table.Table[string, store.ReservedName]
	waiters    *table.Table[uint64, store.ClaimWaiter]
	cleanups   *table.Table[uint64, store.Cleanup]

	waits         *table.Table[string, store.Wait]
	memos         *table.Table[string, store.Memo]
	queueSettings *table.Table[string, store.QueueSettings]
	throttles     *table.Table[uint64, store.Throttle]
	windows       *table.Table[uint64, store.RateWindow]
	schedules     *table.Table[uint64, store.Schedule]

	bodies  *table.Table[uint64, store.Body]
	writes  *table.Table[uint64, store.Write]
	uploads *table.Table[uint64, store.Upload]
	blobs   *table.Table[string, store.Blob]
	// output holds the chunks of tasks' output, and uploaded those of uploads, blobs and large results.
	output   *table.Table[string, store.Chunk]
	uploaded *table.Table[string, store.Chunk]

	eventChunks *table.Table[string, store.EventChunk]
}

// name identifies an agent, a key, a queue or a job, by its swarm and its name there.
type name struct {
	swarm, local string
}

// separator joins the parts of a table's key. No name may contain it.
const separator = "\x00"

func join(swarm, local string) string {
	return swarm + separator + local
}

// pairKey returns a table key that sorts by the first number and then by the second.
func pairKey(first, second uint64) string {
	var key [16]byte
	binary.BigEndian.PutUint64(key[:8], first)
	binary.BigEndian.PutUint64(key[8:], second)
	return string(key[:])
}

func (m *machine) initTables() {
	undo, meter := &m.undo, &m.meter
	m.tables = tables{
		nodes:      table.New(undo, meter, (*store.Node).GetId),
		invites:    table.New(undo, meter, func(i *store.Invite) string { return string(i.SecretHash) }),
		swarms:     table.New(undo, meter, (*store.Swarm).GetName),
		agents:     table.New(undo, meter, func(a *store.Agent) string { return join(a.Swarm, a.Name) }),
		requests:   table.New(undo, meter, (*store.AuthorityRequest).GetId),
		leases:     table.New(undo, meter, (*store.Lease).GetId),
		inboxes:    table.New(undo, meter, (*store.Inbox).GetId),
		messages:   table.New(undo, meter, (*store.Message).GetId),
		deliveries: table.New(undo, meter, (*store.Delivery).GetId),
		entries:    keyTable{table.NewStrings(undo, meter)},
		tombstones: table.New(undo, meter, (*store.Tombstone).GetRevision),
		conflicts:  table.New(undo, meter, (*store.Conflict).GetId),
		receipts:   table.New(undo, meter, (*store.Receipt).GetSerial),
		clients:    table.New(undo, meter, (*store.Client).GetSerial),
		calls:      table.New(undo, meter, func(c *store.Call) string { return pairKey(c.Client, c.Sequence) }),
		edges:      table.New(undo, meter, func(e *store.Edge) string { return pairKey(e.Prerequisite, e.Dependant) }),
		verdicts:   table.New(undo, meter, (*store.Verdict).GetMessageId),
		claims:     table.New(undo, meter, (*store.Claim).GetFence),
		losses:     table.New(undo, meter, (*store.Loss).GetFence),
		enrolments: table.New(undo, meter, (*store.Enrolment).GetSerial),
		removed:    table.New(undo, meter, (*store.Node).GetId),
		signIns:    table.New(undo, meter, (*store.SignIn).GetSerial),
		jobRecords: table.New(undo, meter, (*store.Job).GetSerial),
		reserved:   table.New(undo, meter, func(r *store.ReservedName) string { return join(r.Swarm, r.Name) }),
		waiters:    table.New(undo, meter, (*store.ClaimWaiter).GetTicket),
		cleanups:   table.New(undo, meter, (*store.Cleanup).GetTurn),

		waits:         table.New(undo, meter, func(w *store.Wait) string { return pairKey(w.Awaited, w.Waiter) }),
		memos:         table.New(undo, meter, func(m *store.Memo) string { return memoKey(m.Swarm, m.DeliveryId, m.Name) }),
		queueSettings: table.New(undo, meter, func(q *store.QueueSettings) string { return join(q.Swarm, q.Name) }),
		throttles:     table.New(undo, meter, (*store.Throttle).GetSerial),
		windows:       table.New(undo, meter, (*store.RateWindow).GetSerial),
		schedules:     table.New(undo, meter, (*store.Schedule).GetSerial),

		bodies:   table.New(undo, meter, (*store.Body).GetMessageId),
		writes:   table.New(undo, meter, (*store.Write).GetRevision),
		uploads:  table.New(undo, meter, (*store.Upload).GetSerial),
		blobs:    table.New(undo, meter, func(b *store.Blob) string { return join(b.Swarm, b.Digest) }),
		output:   table.New(undo, meter, chunkKey),
		uploaded: table.New(undo, meter, chunkKey),

		eventChunks: table.New(undo, meter, func(c *store.EventChunk) string { return eventChunkKey(c.Swarm, c.Revision) }),
	}
	m.agents.Parts = func(a *store.Agent) int { return len(a.Groups) + len(a.Grants)/16 }
	m.edges.Parts = func(*store.Edge) int { return 1 }
	m.waits.Parts = func(*store.Wait) int { return 1 }
	m.claims.Parts = func(c *store.Claim) int { return partsOf(c.Resources) }
	m.waiters.Parts = func(w *store.ClaimWaiter) int { return partsOf(w.Resources) }
}

// nextSerial returns an id for a record whose creation has no event, and so no revision.
func (m *machine) nextSerial() uint64 {
	m.root.Serial++
	return m.root.Serial
}

// maxRecent is how many recently changed records a packed table keeps decoded.
const maxRecent = 2048

// packAbove packs the tables whose live records can be millions, and change mostly at their ends.
func (m *machine) packAbove(recent int) {
	m.messages.Pack(recent)
	m.deliveries.Pack(recent)
	m.waits.Pack(recent)
}
