package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/ruchehq/ruche/fsm"
)

// ReadFolder returns the state in a stopped node's folder, and changes nothing there. It applies
// the whole log, since the last entry may have been acknowledged without this node knowing.
// At damage it returns an error and, if there was one before the damage, that state too.
func ReadFolder(dir string) (*fsm.Snapshot, error) {
	if err := CheckFree(dir); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, logFile)); err != nil && !isFolder(filepath.Join(dir, snapshotsFolder)) {
		return nil, fmt.Errorf("it is no node's folder: %w", err)
	}
	r := newReplica(0, nil)
	from, err := loadNewest(dir, r)
	if err != nil {
		return nil, err
	}
	err = errors.Join(walkBolt(filepath.Join(dir, logFile)), replayAll(dir, r, from))
	if errors.Is(err, fsm.ErrTooNew) || isNoDamage(err) {
		return nil, err
	}
	if r.machine.Header().ClusterId == "" {
		return nil, errors.Join(errors.New("it holds none of the cluster's state"), err)
	}
	return r.machine.Snapshot(), err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// loadNewest does without Raft's snapshot store, which writes to the folder as it opens.
func loadNewest(dir string, r *replica) (newest raft.SnapshotMeta, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, snapshotsFolder))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return newest, err
	}
	for _, entry := range entries {
		meta := raft.SnapshotMeta{ID: entry.Name()}
		if _, err := fmt.Sscanf(meta.ID, "%d-%d-", &meta.Term, &meta.Index); err == nil &&
			filepath.Ext(meta.ID) != ".tmp" && meta.Index > newest.Index {
			newest = meta
		}
	}
	if newest.ID == "" {
		return newest, nil
	}
	file, err := os.Open(filepath.Join(dir, snapshotsFolder, newest.ID, stateFile))
	if err != nil {
		return newest, err
	}
	defer file.Close()
	return newest, r.load(file)
}

func replayAll(dir string, r *replica, from raft.SnapshotMeta) (err error) {
	defer recoverDamage(&err)()
	s := &storage{dir: dir}
	s.bolt, err = raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(dir, logFile), BoltOptions: &bbolt.Options{ReadOnly: true, Timeout: lockTimeout},
	})
	if err != nil {
		return fmt.Errorf("%s cannot be opened: %w", logFile, err)
	}
	defer s.Close()
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	return cmp.Or(s.replay(r, from, last), s.checkEnd())
}
