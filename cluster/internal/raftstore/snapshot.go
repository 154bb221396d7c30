package raftstore

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/internal/disk"
)

const (
	snapshotsFolder   = "snapshots"
	stateFile         = "state.bin"
	snapshotSyncBytes = 2 << 20
)

// SnapshotStore is Raft's file snapshot store, kept consistent with the log.
type SnapshotStore struct {
	raft.SnapshotStore
	store *Store
	// closeMu lets one snapshot at a time become the latest.
	closeMu sync.Mutex
	latest  atomic.Pointer[raft.SnapshotMeta]
}

func (s *Store) openSnapshots(log hclog.Logger) error {
	// Raft would create the folder readable by everyone.
	if err := os.MkdirAll(filepath.Join(s.dir, snapshotsFolder), 0o700); err != nil {
		return err
	}
	// This comes first, because it may free the space for the test file that Raft writes.
	if err := removeUnfinished(s.dir); err != nil {
		return err
	}
	files, err := raft.NewFileSnapshotStoreWithLogger(s.dir, 1, quietlog.New(log.Named("snapshot")))
	if err != nil {
		return cannotOpen(s.dir, err)
	}
	s.Snapshots = &SnapshotStore{SnapshotStore: files, store: s}
	latest := s.Snapshots.readLatest()
	s.Snapshots.latest.Store(&latest)
	if covered, _ := s.Stable.GetUint64([]byte(keyCovered)); latest.Index < covered {
		return Damaged(s.dir, errors.New("its snapshot is missing or cannot be read"))
	}
	if latest.Index != 0 && !bytes.Contains(s.Stable.get(keySnapshots), metaChecksum(latest)) {
		return Damaged(s.dir, fmt.Errorf("the description of snapshot %s fails its checksum", latest.ID))
	}
	if err := s.checkLastEntry(); err != nil {
		return Damaged(s.dir, err)
	}
	end := Position{latest.Term, latest.Index}
	s.durable.snapshotted(end)
	// A crash may have come between storing a snapshot and this step.
	return s.deleteUnlessMatching(end)
}

// metaChecksum covers the parts of a snapshot's description that Raft does not check.
func metaChecksum(meta raft.SnapshotMeta) []byte {
	sum := fnv.New64a()
	fmt.Fprintln(sum, meta.Version, meta.Index, meta.Term, meta.ConfigurationIndex)
	for _, server := range meta.Configuration.Servers {
		fmt.Fprintln(sum, int(server.Suffrage), server.ID, server.Address)
	}
	return sum.Sum(nil)
}

// removeUnfinished removes the snapshots that a crash left half written. Raft never does.
func removeUnfinished(dir string) error {
	entries, err := os.ReadDir(filepath.Join(dir, snapshotsFolder))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tmp" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, snapshotsFolder, entry.Name())))
		}
	}
	return errors.Join(err, disk.SyncDir(dir))
}

// RemoveReplaced removes what a crash left of the snapshots before the latest. Raft overlooks one that has lost its
// description, and that would keep a whole archive on the disk for ever. Call it once the latest has been loaded.
func (ss *SnapshotStore) RemoveReplaced() error {
	latest, folder := ss.Latest(), filepath.Join(ss.store.dir, snapshotsFolder)
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if end, isSnapshot := endOf(entry.Name()); isSnapshot && end.Index <= latest.Index && entry.Name() != latest.ID {
			err = errors.Join(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
		}
	}
	return err
}

// endOf reads the name of a complete snapshot's folder.
func endOf(name string) (end Position, isSnapshot bool) {
	_, err := fmt.Sscanf(name, "%d-%d-", &end.Term, &end.Index)
	return end, err == nil && filepath.Ext(name) != ".tmp"
}

// Latest describes the latest snapshot without reading the disk. Its index is 0 if there is none.
func (ss *SnapshotStore) Latest() raft.SnapshotMeta {
	return *ss.latest.Load()
}

func (ss *SnapshotStore) readLatest() raft.SnapshotMeta {
	if list, _ := ss.List(); len(list) > 0 {
		return *list[0]
	}
	return raft.SnapshotMeta{}
}

// deleteUnlessMatching deletes the log up to a snapshot's end, unless the log has that very entry. Raft keeps
// those entries, though some may never have committed, and as leader would send them to others.
func (s *Store) deleteUnlessMatching(end Position) error {
	if end.Index == 0 {
		return nil
	}
	var entry raft.Log
	switch err := s.read(end.Index, &entry); {
	case err == nil && entry.Term == end.Term:
		return nil
	case err != nil && !errors.Is(err, raft.ErrLogNotFound):
		return Damaged(s.dir, err)
	}
	if covered, _ := s.Stable.GetUint64([]byte(keyCovered)); covered < end.Index {
		if err := s.Stable.set(keyCovered, encodeUint64(end.Index)); err != nil {
			return err
		}
	}
	return s.cache.DeleteRange(0, end.Index)
}

// Open implements raft.SnapshotStore. It gives the stream that another node needs.
func (ss *SnapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	// Raft removes a replaced snapshot file by file. The lock keeps that from leaving the stream with only some of them.
	ss.closeMu.Lock()
	defer ss.closeMu.Unlock()
	meta, state, checkpoint, err := ss.OpenState(id)
	if err != nil || checkpoint == "" {
		return meta, state, err
	}
	stream, err := newBundle(state, meta.Size, checkpoint, func(err error) { ss.failDamaged(id, err) })
	if err != nil {
		return nil, nil, ss.checkDamage(id, err)
	}
	meta.Size = stream.size
	return meta, stream, nil
}

// OpenState opens a snapshot's state file, and returns the folder of its checkpoint, or "" if it has none.
func (ss *SnapshotStore) OpenState(id string) (meta *raft.SnapshotMeta, state io.ReadCloser, checkpoint string, err error) {
	checkpoint = checkpointIn(filepath.Join(ss.store.dir, snapshotsFolder, id))
	meta, state, err = ss.SnapshotStore.Open(id)
	return meta, state, checkpoint, ss.checkDamage(id, err)
}

// checkDamage stops the node if its latest snapshot is damaged. Raft would try it again for ever, and no follower could catch up.
func (ss *SnapshotStore) checkDamage(id string, err error) error {
	// An older snapshot may just have been replaced, which is no damage.
	if err != nil && !IsEnvironmental(err) && ss.readLatest().ID == id {
		ss.failDamaged(id, err)
	}
	return err
}

func (ss *SnapshotStore) failDamaged(id string, err error) {
	ss.store.fail(Damaged(ss.store.dir, fmt.Errorf("snapshot %s cannot be read: %w", id, err)))
}

// Create implements raft.SnapshotStore.
func (ss *SnapshotStore) Create(
	version raft.SnapshotVersion, index, term uint64, config raft.Configuration, configIndex uint64, trans raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := ss.SnapshotStore.Create(version, index, term, config, configIndex, trans)
	if err != nil {
		return nil, err
	}
	in, out := io.Pipe()
	s := &snapshotSink{SnapshotSink: sink, store: ss.store, stream: out, saved: make(chan error, 1), meta: raft.SnapshotMeta{
		Version: version, Index: index, Term: term, Configuration: config, ConfigurationIndex: configIndex,
	}}
	go func() {
		err := unbundle(in, &syncingWriter{to: sink, path: filepath.Join(s.folder(), stateFile)}, s.folder())
		in.CloseWithError(err)
		s.saved <- err
	}()
	return s, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	store *Store
	meta  raft.SnapshotMeta
	ended bool
	// stream takes what is written, and saved gets the result once all of it has been handled.
	stream *io.PipeWriter
	saved  chan error
}

// AddCheckpoint moves a checkpoint of the archive into the snapshot that a sink is writing. Both must be in one data folder.
func AddCheckpoint(sink raft.SnapshotSink, checkpoint string) error {
	folder := sink.(*snapshotSink).folder()
	if err := os.Rename(checkpoint, filepath.Join(folder, archiveFolder)); err != nil {
		return err
	}
	return disk.SyncDir(folder)
}

func (s *snapshotSink) Write(p []byte) (int, error) {
	return s.stream.Write(p)
}

// folder is where Raft writes the snapshot until it is complete. Raft leaves it behind when the disk is full.
func (s *snapshotSink) folder() string {
	return filepath.Join(s.store.dir, snapshotsFolder, s.ID()+".tmp")
}

func (s *snapshotSink) Cancel() error {
	if !s.ended {
		s.ended = true
		s.stream.CloseWithError(errors.New("the snapshot was cancelled"))
		<-s.saved
	}
	return errors.Join(s.SnapshotSink.Cancel(), os.RemoveAll(s.folder()))
}

func (s *snapshotSink) Close() error {
	if s.ended {
		return nil
	}
	s.ended = true
	if err := errors.Join(s.stream.Close(), <-s.saved); err != nil {
		return errors.Join(err, s.Cancel())
	}
	snapshots := s.store.Snapshots
	snapshots.closeMu.Lock()
	defer snapshots.closeMu.Unlock()
	// Both checksums are stored, because a crash may leave either snapshot as the latest.
	checksums := append(metaChecksum(snapshots.Latest()), metaChecksum(s.meta)...)
	if err := s.store.Stable.set(keySnapshots, checksums); err != nil {
		return errors.Join(err, s.Cancel())
	}
	if err := s.SnapshotSink.Close(); err != nil {
		return errors.Join(err, os.RemoveAll(s.folder()))
	}
	end := Position{s.meta.Term, s.meta.Index}
	s.store.durable.snapshotted(end)
	snapshots.latest.Store(new(snapshots.readLatest()))
	err := s.store.deleteUnlessMatching(end)
	if err != nil {
		s.store.fail(err)
	}
	return err
}
