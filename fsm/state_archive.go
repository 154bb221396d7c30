package fsm

import (
	"bytes"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
)

// Memory holds live work. Whatever has finished, and whatever is large or is rarely read, is in the archive, together
// with its index entries and its part of each count. A record moves the moment that it finishes, and moves back if it is
// requeued, so every replica has the same records in its archive.

// The spaces of the archive. Their numbers, and what each holds, are part of the stored format.
const (
	spaceReserved archive.Space = iota
	spaceMemos
	spaceOutput
	spaceUploaded
	spaceBlobs
	spaceReceiptOf
	spaceStepOf
	spaceJobOf
	spaceTombstoneOf
	spaceUsage
	spaceQueueCounts
	spaceJobCounts
	spaceSwarmCounts
	spaceEventChunks
)

const (
	spaceMessages = archive.FirstList + iota
	spaceDeliveries
	spaceBodies
	spaceJobs
	spaceReceipts
	spaceConflicts
	spaceTombstones
	spaceRequests
	spaceWrites
	spaceInbox
	spaceAll
	spaceSent
	spaceResults
	spaceChildren
	spaceCancelledBy
	spaceFailed
	spaceCancelled
	spaceDeclined
	spaceExpired
	spaceConflictsIn
	spaceConflictsOn
	spaceRequestsIn
	spaceFinishedIn
	spaceFinishedJobs
	spaceFinishedStepJobs
	spaceReceiptsIn
	spaceWritesIn
	spaceWritesOn
	spaceWritesBy
	spaceHeldBy
	spaceInJobNamed
	spaceCorrelated
	spaceAttachedTo
	spaceAttachedBy
	spaceA2ATasks
	spaceQuestions
)

func allRecords[R any](*R) bool {
	return true
}

func (m *machine) initArchive() {
	a := m.archive
	m.messages.ArchiveWhen(a, spaceMessages, func(msg *store.Message) bool { return msg.Unfinished == 0 })
	m.deliveries.ArchiveWhen(a, spaceDeliveries, isFinished)
	m.jobRecords.ArchiveWhen(a, spaceJobs, (*store.Job).GetFinished)
	m.conflicts.ArchiveWhen(a, spaceConflicts, func(c *store.Conflict) bool { return !isOpen(c) })
	m.requests.ArchiveWhen(a, spaceRequests, func(r *store.AuthorityRequest) bool { return r.State != requestPending })
	m.receipts.ArchiveWhen(a, spaceReceipts, allRecords)
	m.tombstones.ArchiveWhen(a, spaceTombstones, allRecords)
	m.reserved.ArchiveWhen(a, spaceReserved, allRecords)
	m.memos.ArchiveWhen(a, spaceMemos, allRecords)
	m.bodies.ArchiveWhen(a, spaceBodies, allRecords)
	m.writes.ArchiveWhen(a, spaceWrites, allRecords)
	m.output.ArchiveWhen(a, spaceOutput, allRecords)
	m.uploaded.ArchiveWhen(a, spaceUploaded, allRecords)
	m.blobs.ArchiveWhen(a, spaceBlobs, allRecords)
	m.eventChunks.ArchiveWhen(a, spaceEventChunks, allRecords)

	m.deliveries.Bytes = func(d *store.Delivery) int { return len(d.Result) }
	m.conflicts.Bytes = func(c *store.Conflict) int { return len(c.Proposed) }
	m.memos.Bytes = func(memo *store.Memo) int { return len(memo.Value) }
	m.bodies.Bytes = func(body *store.Body) int { return len(body.Text) }
	m.writes.Bytes = func(w *store.Write) int { return len(w.Value) }
	m.output.Bytes = func(c *store.Chunk) int { return len(c.Data) }
	m.uploaded.Bytes = m.output.Bytes
	m.eventChunks.Bytes = func(c *store.EventChunk) int { return int(sizeOfEvents(c)) }
}

// refusedField is how an outcome's encoding says that it is a refusal. Other bytes may look the same.
var refusedField = []byte{4 << 3, 1}

// HashArchived is the hash that the archive's sum is made of. It leaves out the wording of a receipt's refusal, since
// builds may word it differently.
func HashArchived(space archive.Space, e archive.Entry) uint64 {
	if space == spaceReceipts && bytes.Contains(e.Value, refusedField) {
		e.Value = withoutWording[store.Receipt](e.Value)
	}
	return archive.HashEntry(space, e)
}

func (n name) joined() string {
	return join(n.swarm, n.local)
}

func itself(text string) string {
	return text
}

func idKey(id uint64) string {
	return pairKey(id, 0)[:8]
}

// newTiered returns an empty index that has the items of archived records in a space of the archive.
func newTiered[O comparable](m *machine, space archive.Space, nameOf func(O) string) *table.Index[O] {
	return table.NewIndex[O](&m.meter).Tiered(m.archive, space, nameOf)
}

// tieredBy is table.IndexBy for a table that has records in the archive.
func tieredBy[O comparable, R any](
	m *machine, t *table.Table[uint64, R], space archive.Space, nameOf func(O) string, positionOf func(*R) table.Position[O],
) *table.Index[O] {
	x := newTiered(m, space, nameOf)
	t.OnChange(table.TieredHook(x, t, positionOf))
	return x
}

// saveTallies must run before the archive is frozen, viewed or summed.
func (m *machine) saveTallies() {
	m.archivedUsage.Save()
	for _, cs := range []*counters{&m.queues, &m.jobs, &m.totals} {
		cs.archived.Save()
	}
}

// tidy runs between entries. It keeps as little in memory as is cheap.
func (m *machine) tidy() {
	m.packAbove(maxRecent)
	m.saveTallies()
	m.archive.Spill()
}

func (m *machine) FreezeArchive() {
	m.saveTallies()
	m.archive.Freeze()
}

func (m *machine) Close() {
	m.archive.Close()
}

// removeFirstWithin removes the first record whose key begins with prefix, and reports whether there was one.
// All the table's records must be in the archive.
func removeFirstWithin[R any](from *table.Table[string, R], prefix string) bool {
	var first *R
	from.AscendPrefix(prefix, prefix, func(record *R) bool {
		first = record
		return false
	})
	if first != nil {
		from.Remove(first)
	}
	return first != nil
}
