package cluster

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

	"github.com/ruchehq/ruche/internal/disk"
)

const (
	snapshotsFolder   = "snapshots"
	stateFile         = "state.bin"
	snapshotSyncBytes = 2 << 20
)

// shelf is Raft's snapshot store, kept in step with the log.
type shelf struct {
	raft.SnapshotStore
	storage *storage
	// closing lets one snapshot at a time become the latest.
	closing sync.Mutex
	// end is the latest, for those who cannot wait for the disk.
	end atomic.Pointer[raft.SnapshotMeta]
}

func (s *storage) openShelf(log hclog.Logger) error {
	// Raft would let anyone in.
	if err := os.MkdirAll(filepath.Join(s.dir, snapshotsFolder), 0o700); err != nil {
		return err
	}
	// Sweeping comes first, since it may free the room that Raft tests for.
	if err := sweepSnapshots(s.dir); err != nil {
		return err
	}
	files, err := raft.NewFileSnapshotStoreWithLogger(s.dir, 1, quiet(log.Named("snapshot")))
	if err != nil {
		return cannotOpen(s.dir, err)
	}
	s.snapshots = &shelf{SnapshotStore: files, storage: s}
	latest := s.snapshots.latest()
	s.snapshots.end.Store(&latest)
	if covered, _ := s.facts.GetUint64([]byte(factCovered)); latest.Index < covered {
		return s.damaged(errors.New("its snapshot is missing or cannot be read"))
	}
	if latest.Index != 0 && !bytes.Contains(s.facts.get(factSnapshots), describe(latest)) {
		return s.damaged(fmt.Errorf("the description of snapshot %s fails its checksum", latest.ID))
	}
	if err := s.checkEnd(); err != nil {
		return s.damaged(err)
	}
	s.durable.snapshotted(position{latest.Term, latest.Index})
	// A crash may have come between a snapshot and this step.
	return s.snapshots.dropUnproven(latest.Index, latest.Term)
}

// describe returns a checksum of what Raft takes on trust about a snapshot.
func describe(meta raft.SnapshotMeta) []byte {
	sum := fnv.New64a()
	fmt.Fprintln(sum, meta.Version, meta.Index, meta.Term, meta.ConfigurationIndex)
	for _, server := range meta.Configuration.Servers {
		fmt.Fprintln(sum, int(server.Suffrage), server.ID, server.Address)
	}
	return sum.Sum(nil)
}

// sweepSnapshots removes what a crash left half written. Raft never does.
func sweepSnapshots(dir string) error {
	entries, err := os.ReadDir(filepath.Join(dir, snapshotsFolder))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tmp" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, snapshotsFolder, entry.Name())))
		}
	}
	return errors.Join(err, disk.SyncDir(dir))
}

func (sh *shelf) latest() raft.SnapshotMeta {
	if list, _ := sh.List(); len(list) > 0 {
		return *list[0]
	}
	return raft.SnapshotMeta{}
}

// dropUnproven removes the entries up to a snapshot that the log does not lead to. Raft
// keeps them, though some may never have committed, and as leader would send them on.
func (sh *shelf) dropUnproven(index, term uint64) error {
	if index == 0 {
		return nil
	}
	s := sh.storage
	var entry raft.Log
	switch err := s.read(index, &entry); {
	case err == nil && entry.Term == term:
		return nil
	case err != nil && !errors.Is(err, raft.ErrLogNotFound):
		return s.damaged(err)
	}
	if covered, _ := s.facts.GetUint64([]byte(factCovered)); covered < index {
		if err := s.facts.set(factCovered, number(index)); err != nil {
			return err
		}
	}
	return s.cached.DeleteRange(0, index)
}

// Open stops the node if its snapshot is damaged. Raft would try it again for ever, and no follower could catch up.
func (sh *shelf) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := sh.SnapshotStore.Open(id)
	// An older one may just have been replaced.
	if err != nil && !isNoDamage(err) && sh.latest().ID == id {
		sh.storage.fail(sh.storage.damaged(fmt.Errorf("snapshot %s cannot be read: %w", id, err)))
	}
	return meta, state, err
}

func (sh *shelf) Create(
	version raft.SnapshotVersion, index, term uint64, config raft.Configuration, configIndex uint64, trans raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := sh.SnapshotStore.Create(version, index, term, config, configIndex, trans)
	if err != nil {
		return nil, err
	}
	return &shelved{SnapshotSink: sink, shelf: sh, meta: raft.SnapshotMeta{
		Version: version, Index: index, Term: term, Configuration: config, ConfigurationIndex: configIndex,
	}}, nil
}

type shelved struct {
	raft.SnapshotSink
	shelf    *shelf
	meta     raft.SnapshotMeta
	ended    bool
	unsynced int
}

// Write syncs as it goes. Appends to the log share the disk, and would wait behind one sync of it all.
func (s *shelved) Write(p []byte) (int, error) {
	n, err := s.SnapshotSink.Write(p)
	if s.unsynced += n; s.unsynced < snapshotSyncBytes || err != nil {
		return n, err
	}
	s.unsynced = 0
	file, err := os.Open(filepath.Join(s.folder(), stateFile))
	if err != nil {
		return n, err
	}
	return n, errors.Join(file.Sync(), file.Close())
}

func (s *shelved) folder() string {
	return filepath.Join(s.shelf.storage.dir, snapshotsFolder, s.ID()+".tmp")
}

func (s *shelved) Cancel() error {
	s.ended = true
	return errors.Join(s.SnapshotSink.Cancel(), s.discard())
}

// discard removes what Raft leaves lying when the disk is full.
func (s *shelved) discard() error {
	return os.RemoveAll(s.folder())
}

func (s *shelved) Close() error {
	if s.ended {
		return nil
	}
	s.ended = true
	s.shelf.closing.Lock()
	defer s.shelf.closing.Unlock()
	// A crash may leave either as the latest.
	if err := s.shelf.storage.facts.set(factSnapshots, append(describe(*s.shelf.end.Load()), describe(s.meta)...)); err != nil {
		return errors.Join(err, s.Cancel())
	}
	if err := s.SnapshotSink.Close(); err != nil {
		return errors.Join(err, s.discard())
	}
	s.shelf.storage.durable.snapshotted(position{s.meta.Term, s.meta.Index})
	s.shelf.end.Store(new(s.shelf.latest()))
	err := s.shelf.dropUnproven(s.meta.Index, s.meta.Term)
	if err != nil {
		s.shelf.storage.fail(err)
	}
	return err
}
