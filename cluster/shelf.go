package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/disk"
)

// coveredKey holds the index up to which only a snapshot has the data. With an
// empty log, nothing else would show that the snapshot has gone.
var coveredKey = []byte("RucheSnapshot")

// shelf is Raft's snapshot store, kept in step with the log.
type shelf struct {
	raft.SnapshotStore
	storage *storage
}

func openShelf(s *storage, log hclog.Logger) (*shelf, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(s.dir, 1, log.Named("snapshot"))
	if err != nil {
		return nil, err
	}
	if err := sweepSnapshots(s.dir); err != nil {
		return nil, err
	}
	sh := &shelf{files, s}
	latest := sh.latest()
	if covered, _ := s.GetUint64(coveredKey); latest.Index < covered {
		return nil, s.damaged(errors.New("its snapshot is missing or cannot be read"))
	}
	// A crash may have come between a snapshot and this step.
	return sh, sh.dropUnproven(latest.Index, latest.Term)
}

// sweepSnapshots removes what a crash left half written. Raft never does.
func sweepSnapshots(dir string) error {
	entries, err := os.ReadDir(filepath.Join(dir, "snapshots"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tmp" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, "snapshots", entry.Name())))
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
	if covered, _ := s.GetUint64(coveredKey); covered < index {
		if err := s.SetUint64(coveredKey, index); err != nil {
			return err
		}
	}
	return s.cached.DeleteRange(0, index)
}

// Open stops the node if its snapshot is damaged. Raft would try it again for ever, and no follower could catch up.
func (sh *shelf) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := sh.SnapshotStore.Open(id)
	// An older one may just have been replaced.
	if err != nil && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && sh.latest().ID == id {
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
	return &shelved{SnapshotSink: sink, shelf: sh, index: index, term: term}, nil
}

type shelved struct {
	raft.SnapshotSink
	shelf       *shelf
	index, term uint64
	ended       bool
}

func (s *shelved) Cancel() error {
	s.ended = true
	return s.SnapshotSink.Cancel()
}

func (s *shelved) Close() error {
	if s.ended {
		return nil
	}
	s.ended = true
	if err := s.SnapshotSink.Close(); err != nil {
		return err
	}
	err := s.shelf.dropUnproven(s.index, s.term)
	if err != nil {
		s.shelf.storage.fail(err)
	}
	return err
}
