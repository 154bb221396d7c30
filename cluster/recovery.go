package cluster

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
)

// recoverState rebuilds the state from the snapshot and from the entries that the log itself shows to have committed.
// Raft would wait for a leader before it applied any, and until then the node could not even check a token.
func (n *Node) recoverState() error {
	latest := n.store.Snapshots.Latest()
	err := n.loadSnapshot(latest)
	if err == nil {
		err = n.replayCommitted(raftstore.Position{Term: latest.Term, Index: latest.Index})
	}
	// A folder that a later build wrote is not damaged.
	if err == nil || errors.Is(err, fsm.ErrTooNew) {
		return err
	}
	return raftstore.Explain(n.config.Dir, err)
}

func (n *Node) loadSnapshot(meta raft.SnapshotMeta) error {
	if meta.Index == 0 {
		return nil
	}
	_, file, err := n.store.Snapshots.Open(meta.ID)
	if err != nil {
		return fmt.Errorf("snapshot %s cannot be read: %w", meta.ID, err)
	}
	defer file.Close()
	if err := n.replica.load(file); err != nil {
		return err
	}
	// Raft sends a follower the size in the description, and the follower would wait for ever for the rest.
	if n.replica.growth.lastSnapshotSize() != meta.Size {
		return fmt.Errorf("snapshot %s is not of the size that its description gives", meta.ID)
	}
	return nil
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
