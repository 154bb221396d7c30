package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

const eventsInRecord = 1024

// section is one kind of record.
type section struct {
	// view captures the records as they are now, cheaply, to be walked later.
	view func() records
	load func([]byte) error
}

type records func(yield func(proto.Message) bool)

// sections is indexed by kind, so its order is the format: only append.
func (m *Machine) sections() []section {
	return []section{
		kindEnd: {},
		{m.viewRoot, func(data []byte) error { return proto.Unmarshal(data, m.root) }},
		sectionOf(m.nodes), sectionOf(m.invites), sectionOf(m.swarms), sectionOf(m.agents), sectionOf(m.requests),
		sectionOf(m.leases), sectionOf(m.inboxes), sectionOf(m.messages), sectionOf(m.deliveries),
		sectionOf(m.entries), sectionOf(m.tombstones), sectionOf(m.conflicts),
		sectionOf(m.receipts), sectionOf(m.clients), sectionOf(m.calls),
		{m.viewEvents, m.loadEvents},
		sectionOf(m.edges), sectionOf(m.verdicts), sectionOf(m.claims), sectionOf(m.losses), sectionOf(m.enrolments),
		sectionOf(m.removed),
	}
}

func sectionOf[K cmp.Ordered, R any, M interface {
	*R
	proto.Message
}](t *table[K, R]) section {
	return section{
		view: func() records {
			rows := t.rows.Copy()
			return func(yield func(proto.Message) bool) {
				rows.Scan(func(_ K, record *R) bool { return yield(M(record)) })
			}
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

func (m *Machine) viewRoot() records {
	root := proto.CloneOf(m.root)
	return func(yield func(proto.Message) bool) { yield(root) }
}

func (m *Machine) viewEvents() records {
	swarms := m.swarms.rows.Keys()
	rings := make([]ring, len(swarms))
	for i, swarm := range swarms {
		if r := m.rings[swarm]; r != nil {
			rings[i] = *r
		}
	}
	return func(yield func(proto.Message) bool) {
		for i, r := range rings {
			// A restore leaves rings that hold nothing but where they were cut.
			if len(r.events) == 0 && r.compacted != 0 && !yield(&store.Events{Swarm: swarms[i], Compacted: r.compacted}) {
				return
			}
			for stretch := range slices.Chunk(r.events, eventsInRecord) {
				record := &store.Events{Swarm: swarms[i], Compacted: r.compacted}
				for _, e := range stretch {
					record.Events = append(record.Events, e.data)
				}
				if !yield(record) {
					return
				}
			}
		}
	}
}

func (m *Machine) loadEvents(data []byte) error {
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
