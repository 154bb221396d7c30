package fsm

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// A snapshot is the magic, the format as four big-endian bytes, records, a zero
// byte, and the SHA-256 of all that. A record is its kind, its length as four
// big-endian bytes, and a ruche.store.v1 message.
const (
	snapshotMagic  = "RUCHSNAP"
	kindEnd        = 0
	bufferBytes    = 64 << 10
	eventsInRecord = 1024
)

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

// Snapshot is the state at one moment. It can be saved while the machine goes on.
type Snapshot struct {
	views []records
}

// Snapshot takes time in proportion to the swarms, not to their state.
func (m *Machine) Snapshot() *Snapshot {
	s := &Snapshot{}
	for _, section := range m.sections()[1:] {
		s.views = append(s.views, section.view())
	}
	return s
}

// Save writes the snapshot and returns its digest. Replicas that have applied
// the same entry have the same digest.
func (s *Snapshot) Save(w io.Writer) (digest string, err error) {
	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, hash), bufferBytes)
	frame := binary.BigEndian.AppendUint32([]byte(snapshotMagic), store.Format)
	for i, view := range s.views {
		for record := range view {
			start := len(frame)
			frame = append(frame, byte(i+1), 0, 0, 0, 0)
			if frame, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(frame, record); err != nil {
				return "", err
			}
			binary.BigEndian.PutUint32(frame[start+1:], uint32(len(frame)-start-5))
			if _, err := out.Write(frame); err != nil {
				return "", err
			}
			frame = frame[:0]
		}
	}
	if err := errors.Join(out.WriteByte(kindEnd), out.Flush()); err != nil {
		return "", err
	}
	sum := hash.Sum(nil)
	_, err = w.Write(sum)
	return hex.EncodeToString(sum), err
}

// Restore builds a new machine from a saved snapshot, or fails whole.
func Restore(r io.Reader) (*Machine, error) {
	hash, buffered := sha256.New(), bufio.NewReaderSize(r, bufferBytes)
	in := io.TeeReader(buffered, hash)
	start := make([]byte, len(snapshotMagic)+4)
	if _, err := io.ReadFull(in, start); err != nil || !bytes.HasPrefix(start, []byte(snapshotMagic)) {
		return nil, errors.New("this is not a Ruche snapshot")
	}
	if format := binary.BigEndian.Uint32(start[len(snapshotMagic):]); format != store.Format {
		return nil, fmt.Errorf("the snapshot has format %d, and this build reads format %d; upgrade ruche", format, store.Format)
	}
	m := New()
	if err := m.loadRecords(in); err != nil {
		return nil, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	if rest, err := io.ReadAll(io.LimitReader(buffered, sha256.Size+1)); err != nil || !bytes.Equal(rest, hash.Sum(nil)) {
		return nil, errors.Join(errors.New("the snapshot is damaged: its checksum does not match"), err)
	}
	return m, nil
}

func (m *Machine) loadRecords(in io.Reader) error {
	sections := m.sections()
	var (
		head [5]byte
		data bytes.Buffer
	)
	for {
		if _, err := io.ReadFull(in, head[:1]); err != nil || head[0] == kindEnd {
			return err
		}
		if _, err := io.ReadFull(in, head[1:]); err != nil {
			return err
		}
		kind, size := int(head[0]), int64(binary.BigEndian.Uint32(head[1:]))
		if kind >= len(sections) {
			return fmt.Errorf("a record has the unknown kind %d", kind)
		}
		// No cap on size, or a snapshot could be saved and never restored. The
		// buffer grows only as bytes arrive, so a damaged size costs little.
		data.Reset()
		if _, err := io.CopyN(&data, in, size); err != nil {
			return err
		}
		if err := sections[kind].load(data.Bytes()); err != nil {
			return err
		}
	}
}
