package cluster

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
)

// recoverState rebuilds the state from the snapshot and from the entries that the log itself shows to have committed.
// Raft would wait for a leader before it applied any, and until then the node could not even check a token.
func (n *Node) recoverState() error {
	latest := n.store.Snapshots.Latest()
	if err := n.prepareArchive(); err != nil {
		return raftstore.Explain(n.config.Dir, err)
	}
	err := n.replica.loadLatest()
	if err == nil {
		err = n.store.Snapshots.RemoveReplaced()
	}
	if err == nil {
		err = n.replayCommitted(raftstore.Position{Term: latest.Term, Index: latest.Index})
	}
	// A folder that a later build wrote is not damaged.
	if err == nil || errors.Is(err, fsm.ErrTooNew) {
		return err
	}
	return raftstore.Explain(n.config.Dir, err)
}

// replayCommitted applies the log up to the commit index that its last batch carries.
func (n *Node) replayCommitted(snapshot raftstore.Position) error {
	last, err := n.store.LastIndex()
	if err != nil {
		return err
	}
	for index := last; index > snapshot.Index; index-- {
		entry, err := n.store.Entry(index)
		if err != nil {
			return err
		}
		if entry.Type != raft.LogCommand {
			continue
		}
		batch, err := decode(entry)
		if err != nil {
			return err
		}
		return n.store.Replay(snapshot, batch.Committed, n.replica.replay)
	}
	return nil
}
