package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

const eventsInRecord = 1024

// section is one kind of record.
type section struct {
	// view captures the records as they are now, cheaply, to be walked later.
	view func() view
	load func([]byte) error
}

type view struct {
	records records
	// plain, if set, takes from a record what may differ between replicas.
	plain func([]byte) []byte
}

// records yields encodings, each of which is good until the next.
type records func(yield func([]byte) bool)

// sections is indexed by kind, so its order is the format: only append.
func (m *machine) sections() []section {
	return []section{
		kindEnd: {},
		{m.viewRoot, m.loadRoot},
		sectionOf(m.nodes), sectionOf(m.invites), sectionOf(m.swarms), sectionOf(m.agents), sectionOf(m.requests),
		sectionOf(m.leases), sectionOf(m.inboxes), sectionOf(m.messages), sectionOf(m.deliveries),
		m.entries.section(), sectionOf(m.tombstones), sectionOf(m.conflicts),
		sectionOf(m.receipts), sectionOf(m.clients), sectionOf(m.calls),
		{m.viewEvents, m.loadEvents},
		sectionOf(m.edges), sectionOf(m.verdicts), sectionOf(m.claims), sectionOf(m.losses), sectionOf(m.enrolments),
		sectionOf(m.removed), sectionOf(m.signIns),
		sectionOf(m.jobRecords), sectionOf(m.reserved), sectionOf(m.waiters), sectionOf(m.cleanups),
	}
}

func sectionOf[K cmp.Ordered, R any, M interface {
	*R
	proto.Message
}](t *table[K, R]) section {
	return section{
		view: func() view {
			frozen := t.frozen()
			return view{frozen.encoded, withoutWording[R]()}
		},
		load: func(data []byte) error {
			record := new(R)
			if err := proto.Unmarshal(data, M(record)); err != nil {
				return err
			}
			t.swap(t.keyOf(record), record)
			return nil
		},
	}
}

func (r rows[K, R]) encoded(yield func([]byte) bool) {
	var (
		start K
		space []byte
	)
	r.walk(start, func(found row[K, R]) bool {
		if found.record == nil {
			return yield(found.data)
		}
		space = appendRecord(space[:0], found.record)
		return yield(space)
	})
}

// withoutWording returns nil for a kind of record that has none.
func withoutWording[R any]() func([]byte) []byte {
	type withOutcome interface{ GetOutcome() *store.Outcome }
	if _, worded := any((*R)(nil)).(withOutcome); !worded {
		return nil
	}
	return func(data []byte) []byte {
		record := unpack[R](data)
		if outcome := any(record).(withOutcome).GetOutcome(); outcome.GetWording() != "" {
			outcome.Wording = ""
			return appendRecord(nil, record)
		}
		return data
	}
}

func (m *machine) viewRoot() view {
	root := encode(m.root)
	return view{records: func(yield func([]byte) bool) { yield(root) }}
}

func (m *machine) loadRoot(data []byte) error {
	defer m.dropLevel1Indexes()
	return proto.Unmarshal(data, m.root)
}

func (m *machine) viewEvents() view {
	swarms := m.swarms.keys()
	rings := make([]ring, len(swarms))
	for i, swarm := range swarms {
		rings[i] = m.rings[swarm].frozen()
	}
	return view{records: func(yield func([]byte) bool) {
		var space []byte
		for i, r := range rings {
			record := &store.Events{Swarm: swarms[i], Compacted: r.compacted}
			flush := func() bool {
				space, record.Events = appendRecord(space[:0], record), record.Events[:0]
				return yield(space)
			}
			for e := range r.after(0) {
				if len(record.Events) == eventsInRecord && !flush() {
					return
				}
				record.Events = append(record.Events, e.data)
			}
			// A restore leaves rings that hold nothing but where they were cut.
			if (len(record.Events) > 0 || r.compacted != 0) && !flush() {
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
	r := m.ringOf(record.Swarm)
	r.compacted = record.Compacted
	for _, encoded := range record.Events {
		var e api.Event
		if err := proto.Unmarshal(encoded, &e); err != nil {
			return err
		}
		r.add(event{e.Revision, e.Commit, encoded})
	}
	return nil
}
