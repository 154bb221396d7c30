package cluster

import (
	"errors"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/archivedb"
)

// ReadFolder returns the state in a stopped node's folder, and changes nothing there. It applies
// the whole log, because the last entry may have been acknowledged without this node knowing.
// If it meets damage in the log, it returns an error together with the state up to the damage, if there is any.
// The caller must close the state.
func ReadFolder(dir string) (*State, error) {
	r := newReplica(0, nil)
	r.openArchive = func(checkpoint string) (*archivedb.DB, archive.Disk, error) {
		if checkpoint == "" {
			return nil, nil, nil
		}
		db, err := archivedb.OpenReadOnly(checkpoint)
		return db, readOnlyDisk{db}, err
	}
	snapshot, err := raftstore.ReadSnapshot(dir, r.load)
	if err != nil {
		return nil, err
	}
	err = raftstore.ReadLog(dir, snapshot, r.replay)
	switch {
	case errors.Is(err, fsm.ErrTooNew) || raftstore.IsEnvironmental(err):
		return nil, errors.Join(err, r.state.Close())
	case r.state.Header().ClusterId == "":
		return nil, errors.Join(errors.New("it holds none of the cluster's state"), err, r.state.Close())
	}
	return r.state, err
}

// readOnlyDisk never writes a layer, so what the log adds to the archive stays in memory.
type readOnlyDisk struct {
	*archivedb.DB
}

func (readOnlyDisk) Write(*archive.Layer)      {}
func (readOnlyDisk) Written(bool) archive.Base { return nil }
