package fsm

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/snapfile"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
)

// Snapshot is the state at one moment. It can be saved while the machine applies more entries.
//
// Saved whole, it is a backup. From feature level 2 on, a node saves only its live part, beside a checkpoint of its archive.
type Snapshot struct {
	format  uint32
	views   []view
	archive *archive.View
	sum     uint64
}

func (m *machine) Snapshot() *Snapshot {
	m.saveTallies()
	s := &Snapshot{format: store.FormatAt(m.root.Level), archive: m.archive.View(), sum: m.archive.Totals().Sum}
	for _, section := range m.sections() {
		s.views = append(s.views, section.view(s.archive))
	}
	return s
}

// Close lets the archive's disk free what only this snapshot still needs.
func (s *Snapshot) Close() {
	s.archive.Close()
}

// CanLeaveOutArchive reports whether SaveLive may be used. At feature level 1, the first release must be able to read
// a node's snapshots.
func (s *Snapshot) CanLeaveOutArchive() bool {
	return s.format > 1
}

// sections returns all the records, or only the live ones and the archive's sum. For a digest, it leaves out what
// may differ between replicas.
func (s *Snapshot) sections(whole, forDigest bool) (sections []snapfile.Section) {
	for _, view := range s.views {
		records := view.live
		if whole && view.whole != nil {
			records = view.whole
		}
		if forDigest && view.digested != nil {
			records = digestedOf(records, view.digested)
		}
		sections = append(sections, records)
	}
	if !whole {
		sections[kindArchiveSum-1] = slices.Values([][]byte{encode(&store.ArchiveSum{Sum: s.sum})})
	}
	return sections
}

// Size returns how many bytes Save would write. It reads nothing from the disk.
func (s *Snapshot) Size() uint64 {
	var (
		live     []snapfile.Section
		archived uint64
	)
	for _, view := range s.views {
		live, archived = append(live, view.live), archived+view.archivedBytes
	}
	return snapfile.Size(live) + archived
}

// Save writes the whole state.
func (s *Snapshot) Save(w io.Writer) (err error) {
	defer archive.Recover(&err)
	_, err = snapfile.Write(w, s.format, s.sections(true, false))
	return err
}

// SaveLive writes the part of the state that is not in the archive.
func (s *Snapshot) SaveLive(w io.Writer) error {
	_, err := snapfile.Write(w, s.format, s.sections(false, false))
	return err
}

// Digest returns a hash of the state. It is the same on all replicas that have applied the same entry, whatever their
// builds. From feature level 2 on, it covers the archive by its sum, and so does not read it.
func (s *Snapshot) Digest() (_ string, err error) {
	defer archive.Recover(&err)
	sum, err := snapfile.Write(io.Discard, s.format, s.sections(!s.CanLeaveOutArchive(), true))
	return hex.EncodeToString(sum), err
}

// Restore builds a new machine from a backup, and validates its records. Its archive goes to a disk, which must be
// empty, or stays in memory if that is nil. It returns no machine if anything fails.
func Restore(r io.Reader, disk archive.Disk) (Machine, error) {
	return restore(r, disk, true)
}

// RestoreTrusted is Restore without the validation, for a node's own snapshot. If the checksum matches, a bug in the
// validation must not keep the node from starting. If the snapshot is from SaveLive, the disk must hold its archive.
//
//go:noinline
func RestoreTrusted(r io.Reader, disk archive.Disk) (Machine, error) {
	return restore(r, disk, false)
}

func restore(r io.Reader, disk archive.Disk, validate bool) (_ Machine, err error) {
	m := newMachine(disk)
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	defer archive.Recover(&err)
	// The limits must come from a root record, so that validate notices if there is none.
	m.root.Limits = nil
	sumOnDisk := m.archive.Totals().Sum
	if err := m.load(r, validate); err != nil {
		return nil, err
	}
	if m.wantedSum != sumOnDisk {
		return nil, errors.New("it is damaged: its archive is missing, or belongs to another snapshot")
	}
	m.loadArchivedUsage()
	if validate {
		if err := m.validate(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *machine) load(r io.Reader, validate bool) error {
	const recordsPerTidy = 16
	sections, loaded := m.sections(), 0
	err := snapfile.Read(r, checkSnapshotFormat, func(kind int, data []byte) (err error) {
		// Records are indexed before the checksum is reached, and a damaged one can hold anything.
		defer func() {
			cause := recover()
			if _, diskFailed := cause.(archive.Failure); diskFailed {
				panic(cause)
			} else if cause != nil {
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
		loaded++
		if loaded%recordsPerTidy == 0 {
			m.tidy()
		}
		section := sections[kind-1]
		if validate && section.decode != nil {
			section.decode(data)
		}
		return section.load(data)
	})
	return cmp.Or(err, checkLevel(m.root))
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
