package cluster

import (
	"errors"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
)

// ReadFolder returns the state in a stopped node's folder, and changes nothing there. It applies
// the whole log, because the last entry may have been acknowledged without this node knowing.
// If it meets damage, it returns an error together with the state up to the damage, if there is any.
func ReadFolder(dir string) (*fsm.Snapshot, error) {
	r := newReplica(0, nil)
	snapshot, err := raftstore.ReadSnapshot(dir, r.load)
	if err != nil {
		return nil, err
	}
	err = raftstore.ReadLog(dir, snapshot, r.replay)
	if errors.Is(err, fsm.ErrTooNew) || raftstore.IsEnvironmental(err) {
		return nil, err
	}
	if r.machine.Header().ClusterId == "" {
		return nil, errors.Join(errors.New("it holds none of the cluster's state"), err)
	}
	return r.machine.Snapshot(), err
}
