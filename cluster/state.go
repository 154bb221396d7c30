package cluster

import (
	"errors"
	"io"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/archivedb"
)

// State is a state machine together with the database that holds its archive.
type State struct {
	fsm.Machine
	// db is nil if the archive is in memory.
	db *archivedb.DB
}

// LoadBackup builds the state that a backup holds, and validates it. It keeps the archive in workDir, which it makes, and
// which Close removes. That needs about as much disk space as the backup.
func LoadBackup(backup io.Reader, workDir string) (*State, error) {
	db, err := archivedb.Open(archivedb.Options{Dir: workDir})
	if err != nil {
		return nil, err
	}
	machine, err := fsm.Restore(backup, db)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &State{machine, db}, nil
}

// Save writes the whole state, as a backup.
func (s *State) Save(w io.Writer) (err error) {
	defer archive.Recover(&err)
	snapshot := s.Snapshot()
	defer snapshot.Close()
	return snapshot.Save(w)
}

// Close waits until every snapshot of the state has been closed.
func (s *State) Close() error {
	s.Machine.Close()
	if s.db == nil {
		return nil
	}
	return s.db.Close()
}

// capture returns a snapshot for Raft to store. From feature level 2 on, that is the live state and a checkpoint of the
// archive. Neither takes long to capture, however large it is.
func (s *State) capture(growth *logGrowth) (captured *snapshot, err error) {
	defer archive.Recover(&err)
	captured = &snapshot{state: s.Snapshot(), growth: growth}
	if s.db != nil && captured.state.CanLeaveOutArchive() {
		s.FreezeArchive()
		captured.checkpoint = s.db.Checkpoint()
	}
	return captured, nil
}
