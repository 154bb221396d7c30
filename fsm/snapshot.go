package fsm

import (
	"encoding/hex"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/snapfile"
	"github.com/ruchehq/ruche/internal/store"
)

// Snapshot is the state at one moment. It can be saved while the machine applies more entries. A backup is a saved snapshot.
type Snapshot struct {
	format uint32
	views  []view
}

func (m *machine) Snapshot() *Snapshot {
	s := &Snapshot{format: store.FormatAt(m.root.Level)}
	for _, section := range m.sections() {
		s.views = append(s.views, section.view())
	}
	return s
}

// sections returns the records to save, or the records to hash for the digest.
func (s *Snapshot) sections(forDigest bool) (sections []snapfile.Section) {
	for _, view := range s.views {
		if forDigest && view.digested != nil {
			sections = append(sections, view.digested)
		} else {
			sections = append(sections, view.records)
		}
	}
	return sections
}

// Size returns how many bytes Save would write.
func (s *Snapshot) Size() uint64 {
	return snapfile.Size(s.sections(false))
}

// Save writes the snapshot.
func (s *Snapshot) Save(w io.Writer) error {
	_, err := snapfile.Write(w, s.format, s.sections(false))
	return err
}

// Digest returns a hash of the state. It is the same on all replicas that have applied the same entry, whatever their builds.
func (s *Snapshot) Digest() (string, error) {
	sum, err := snapfile.Write(io.Discard, s.format, s.sections(true))
	return hex.EncodeToString(sum), err
}

// Restore builds a new machine from a saved snapshot, and validates its records. It returns no machine if anything fails.
func Restore(r io.Reader) (Machine, error) {
	m, err := RestoreTrusted(r)
	if err != nil {
		return nil, err
	}
	if err := m.(*machine).validate(); err != nil {
		return nil, err
	}
	return m, nil
}

// RestoreTrusted is Restore without the validation, for a node's own snapshot. If the checksum matches, a bug in the
// validation must not keep the node from starting.
//
//go:noinline
func RestoreTrusted(r io.Reader) (Machine, error) {
	m := newMachine()
	// The limits must come from a root record, so that validate notices if there is none.
	m.root.Limits = nil
	sections := m.sections()
	err := snapfile.Read(r, checkSnapshotFormat, func(kind int, data []byte) (err error) {
		// Records are indexed before the checksum is reached, and a damaged one can hold anything.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("a record of kind %d makes no sense: %v", kind, cause)
			}
		}()
		if m.root.Level > store.Level {
			// The snapshot may hold kinds that this build lacks. Read on, since only the checksum tells a later level
			// from damage.
			return nil
		}
		if kind > len(sections) {
			return fmt.Errorf("a record has the unknown kind %d", kind)
		}
		m.packAbove(maxRecent)
		return sections[kind-1].load(data)
	})
	if err == nil {
		err = checkLevel(m.root)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// VerifySnapshot verifies a saved snapshot's framing and checksum without building its state, and returns its root record.
func VerifySnapshot(r io.Reader) (*store.Root, error) {
	root := &store.Root{}
	return root, snapfile.Read(r, checkSnapshotFormat, func(kind int, data []byte) error {
		if kind != kindRoot {
			return nil
		}
		return proto.Unmarshal(data, root)
	})
}

func checkSnapshotFormat(format uint32) error {
	if !store.CanRead(format) {
		return fmt.Errorf("it has format %d, and this build reads up to format %d; %w", format, store.Format, ErrTooNew)
	}
	return nil
}
