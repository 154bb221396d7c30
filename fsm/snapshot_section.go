package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/snapfile"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	kindRoot       = 1
	kindArchiveSum = 25
	eventsInRecord = 1024
)

// section saves and loads one kind of record in a snapshot.
type section struct {
	// view captures the records as they are now, cheaply, so that they can be written later.
	view func(*archive.View) view
	load func([]byte) error
	// decode, if set, panics on a record that its table could not read back. A table's decoder refuses a field of the wrong
	// type, which load would keep as an unknown field.
	decode func([]byte)
}

// view is a section's records as they were at one moment.
type view struct {
	// live gives the records in memory. whole, if set, also gives those in the archive, which add archivedBytes to a snapshot.
	live, whole   snapfile.Section
	archivedBytes uint64
	// digested, if set, returns a record without what may differ between replicas.
	digested func([]byte) []byte
}

// sections lists the kinds of record, from kind 1 on. The order is part of the stored format, so only append to it.
func (m *machine) sections() []section {
	return []section{
		{view: m.viewRoot, load: m.loadRoot},
		sectionOf(m.nodes), sectionOf(m.invites), sectionOf(m.swarms), sectionOf(m.agents), sectionOf(m.requests),
		sectionOf(m.leases), sectionOf(m.inboxes), sectionOf(m.messages), sectionOf(m.deliveries),
		m.entries.section(), sectionOf(m.tombstones), sectionOf(m.conflicts),
		sectionOf(m.receipts), sectionOf(m.clients), sectionOf(m.calls),
		{view: m.viewEvents, load: m.loadEvents},
		sectionOf(m.edges), sectionOf(m.verdicts), sectionOf(m.claims), sectionOf(m.losses), sectionOf(m.enrolments),
		sectionOf(m.removed), sectionOf(m.signIns),
		{view: viewNothing, load: loadWith(func(record *store.ArchiveSum) { m.wantedSum = record.Sum })},
		sectionOf(m.jobRecords), sectionOf(m.reserved), sectionOf(m.waiters), sectionOf(m.cleanups),
		sectionOf(m.waits), sectionOf(m.memos), sectionOf(m.throttles), sectionOf(m.queueSettings), sectionOf(m.windows),
		sectionOf(m.schedules),
		sectionOf(m.bodies), sectionOf(m.writes), sectionOf(m.uploads), sectionOf(m.blobs), sectionOf(m.output), sectionOf(m.uploaded),
		sectionOf(m.eventChunks),
	}
}

func sectionOf[K cmp.Ordered, R any](t *table.Table[K, R]) section {
	return section{
		view: func(archived *archive.View) view {
			v := view{live: t.Snapshot(nil), whole: t.Snapshot(archived), archivedBytes: snapfile.SizeOfRecords(t.ArchivedSize())}
			if _, hasOutcome := any((*R)(nil)).(withOutcome); hasOutcome {
				v.digested = withoutWording[R]
			}
			return v
		},
		load:   loadWith(t.Load),
		decode: func(data []byte) { table.DecodeRecord[R](data) },
	}
}

// loadWith returns a function that decodes a record and passes it to insert.
func loadWith[R any](insert func(*R)) func([]byte) error {
	return func(data []byte) error {
		record := new(R)
		if err := proto.Unmarshal(data, any(record).(proto.Message)); err != nil {
			return err
		}
		insert(record)
		return nil
	}
}

type withOutcome interface{ GetOutcome() *store.Outcome }

// withoutWording blanks the error message in an encoded record's outcome, since builds may word it differently.
func withoutWording[R any](data []byte) []byte {
	record := table.DecodeRecord[R](data)
	outcome := any(record).(withOutcome).GetOutcome()
	if outcome.GetWording() == "" {
		return data
	}
	outcome.Wording = ""
	return table.AppendRecord(nil, record)
}

func digestedOf(records snapfile.Section, digested func([]byte) []byte) snapfile.Section {
	return func(yield func([]byte) bool) {
		records(func(data []byte) bool { return yield(digested(data)) })
	}
}

// viewNothing is for the archive's sum, which only a snapshot that leaves out the archive has.
func viewNothing(*archive.View) view {
	return view{live: func(func([]byte) bool) {}}
}

func (m *machine) viewRoot(*archive.View) view {
	root := encode(m.root)
	return view{live: func(yield func([]byte) bool) { yield(root) }}
}

func (m *machine) loadRoot(data []byte) error {
	defer m.dropLevel1Indexes()
	return proto.Unmarshal(data, m.root)
}

func (m *machine) viewEvents(*archive.View) view {
	swarms := m.swarms.Keys()
	logs := make([]*eventlog.Log, len(swarms))
	for i, swarm := range swarms {
		logs[i] = m.eventsOf(swarm).Snapshot()
	}
	return view{live: func(yield func([]byte) bool) {
		var buffer []byte
		for i, log := range logs {
			record := &store.Events{Swarm: swarms[i], Compacted: log.Compacted, ArchivedBytes: log.ArchivedBytes}
			flush := func() bool {
				buffer, record.Events = table.AppendRecord(buffer[:0], record), record.Events[:0]
				return yield(buffer)
			}
			for e := range log.After(0) {
				if len(record.Events) == eventsInRecord && !flush() {
					return
				}
				record.Events = append(record.Events, e.Data)
			}
			// After a restore from a backup, a log has no events, but its compacted revision must still be saved.
			if (len(record.Events) > 0 || log.Compacted != 0) && !flush() {
				return
			}
		}
	}}
}

func (m *machine) loadEvents(data []byte) error {
	var record store.Events
	if err := proto.Unmarshal(data, &record); err != nil {
		return err
	}
	log := m.openEventLog(record.Swarm)
	log.Compacted, log.ArchivedBytes = record.Compacted, record.ArchivedBytes
	for _, encoded := range record.Events {
		var e api.Event
		if err := proto.Unmarshal(encoded, &e); err != nil {
			return err
		}
		log.Add(eventlog.Event{Revision: e.Revision, Commit: e.Commit, Data: encoded})
	}
	return nil
}
