package fsm

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

// A snapshot is the magic, the format as four big-endian bytes, records, a zero
// byte, and the SHA-256 of all that. A record is its kind, its length as four
// big-endian bytes, and a ruche.store.v1 message. A backup is a snapshot.
const (
	snapshotMagic = "RUCHSNAP"
	startBytes    = len(snapshotMagic) + 4
	headBytes     = 5
	kindEnd       = 0
	kindRoot      = 1
	bufferBytes   = 64 << 10
)

// Snapshot is the state at one moment. It can be saved while the machine goes on.
type Snapshot struct {
	format uint32
	views  []view
}

func (m *machine) Snapshot() *Snapshot {
	s := &Snapshot{format: store.FormatAt(m.root.Level)}
	for _, section := range m.sections()[1:] {
		s.views = append(s.views, section.view())
	}
	return s
}

// Size returns how many bytes Save would write.
func (s *Snapshot) Size() uint64 {
	size := uint64(startBytes + 1 + sha256.Size)
	for _, view := range s.views {
		for record := range view.records {
			size += uint64(headBytes + len(record))
		}
	}
	return size
}

// Save writes the snapshot.
func (s *Snapshot) Save(w io.Writer) error {
	sum, err := s.write(w, false)
	if err == nil {
		_, err = w.Write(sum)
	}
	return err
}

// Digest is the same on all replicas that have applied the same entry, whatever their builds.
func (s *Snapshot) Digest() (string, error) {
	sum, err := s.write(io.Discard, true)
	return hex.EncodeToString(sum), err
}

// write writes all but the checksum, which it returns.
func (s *Snapshot) write(w io.Writer, plain bool) (sum []byte, err error) {
	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, hash), bufferBytes)
	// A bufio.Writer keeps its first error, and returns it from every later write.
	_, _ = out.Write(binary.BigEndian.AppendUint32([]byte(snapshotMagic), s.format))
	head := make([]byte, headBytes)
	for i, view := range s.views {
		for record := range view.records {
			if plain && view.plain != nil {
				record = view.plain(record)
			}
			head[0] = byte(i + 1)
			binary.BigEndian.PutUint32(head[1:], uint32(len(record)))
			_, _ = out.Write(head)
			if _, err := out.Write(record); err != nil {
				return nil, err
			}
		}
	}
	err = errors.Join(out.WriteByte(kindEnd), out.Flush())
	return hash.Sum(nil), err
}

// Restore builds a new machine from a saved snapshot, or fails whole.
func Restore(r io.Reader) (Machine, error) {
	m, err := restore(r)
	if err == nil {
		err = m.checkSense()
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// RestoreOwn trusts a snapshot whose checksum matches, so that no check of ours can keep a node from its own state.
//
//go:noinline
func RestoreOwn(r io.Reader) (Machine, error) {
	m, err := restore(r)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func restore(r io.Reader) (*machine, error) {
	m := newMachine()
	// Only a root record may supply them.
	m.root.Limits = nil
	sections := m.sections()
	err := readSnapshot(r, func(kind int, data []byte) (err error) {
		// Records are indexed before the checksum is reached, and a damaged one can hold anything.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("a record of kind %d makes no sense: %v", kind, cause)
			}
		}()
		if m.root.Level > store.Level {
			// It may hold kinds that this build lacks. The checksum tells whether the level is true.
			return nil
		}
		if kind >= len(sections) {
			return fmt.Errorf("a record has the unknown kind %d", kind)
		}
		m.packAbove(maxRecent)
		return sections[kind].load(data)
	})
	if err == nil {
		err = checkLevel(m.root)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Skim checks a saved snapshot without building its state, and returns its root.
func Skim(r io.Reader) (*store.Root, error) {
	root := &store.Root{}
	return root, readSnapshot(r, func(kind int, data []byte) error {
		if kind != kindRoot {
			return nil
		}
		return proto.Unmarshal(data, root)
	})
}

func readSnapshot(r io.Reader, load func(kind int, data []byte) error) error {
	hash, buffered := sha256.New(), bufio.NewReaderSize(r, bufferBytes)
	in := io.TeeReader(buffered, hash)
	start := make([]byte, startBytes)
	if _, err := io.ReadFull(in, start); err != nil && !isShort(err) {
		return err
	} else if err != nil || !bytes.HasPrefix(start, []byte(snapshotMagic)) {
		return errors.New("it is not a Ruche backup or snapshot")
	}
	if format := binary.BigEndian.Uint32(start[len(snapshotMagic):]); !store.CanRead(format) {
		return fmt.Errorf("it has format %d, and this build reads up to format %d; %w", format, store.Format, ErrTooNew)
	}
	if err := readRecords(in, load); isShort(err) {
		return errors.New("it is damaged: it ends too soon")
	} else if err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	if rest, err := io.ReadAll(io.LimitReader(buffered, sha256.Size+1)); err != nil || !bytes.Equal(rest, hash.Sum(nil)) {
		return errors.Join(errors.New("it is damaged: its checksum does not match"), err)
	}
	return nil
}

func isShort(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func readRecords(in io.Reader, load func(kind int, data []byte) error) error {
	var (
		head [headBytes]byte
		data bytes.Buffer
	)
	for {
		if _, err := io.ReadFull(in, head[:1]); err != nil || head[0] == kindEnd {
			return err
		}
		if _, err := io.ReadFull(in, head[1:]); err != nil {
			return err
		}
		// No cap on size, or a snapshot could be saved and never restored. The
		// buffer grows only as bytes arrive, so a damaged size costs little.
		data.Reset()
		if _, err := io.CopyN(&data, in, int64(binary.BigEndian.Uint32(head[1:]))); err != nil {
			return err
		}
		if err := load(int(head[0]), data.Bytes()); err != nil {
			return err
		}
	}
}
