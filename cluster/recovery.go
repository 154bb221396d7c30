package cluster

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/fsm"
)

// recall brings the replica up to what its own log proves to have committed. Raft
// would wait for a leader, and until then the node could not even check a token.
func (n *Node) recall() error {
	s, from := n.storage, *n.storage.snapshots.end.Load()
	if from.Index != 0 {
		_, file, err := s.snapshots.SnapshotStore.Open(from.ID)
		if err != nil {
			return explain(s.dir, fmt.Errorf("snapshot %s cannot be read: %w", from.ID, err))
		}
		defer file.Close()
		if err := n.replica.load(file); err != nil {
			return explain(s.dir, err)
		}
		// A follower would wait for ever for the rest.
		if n.replica.growth.lastSnapshotSize() != from.Size {
			return s.damaged(fmt.Errorf("snapshot %s is not of the size that its description gives", from.ID))
		}
	}
	committed, err := s.committed(from.Index)
	if err == nil {
		err = s.replay(n.replica, from, committed)
	}
	return explain(s.dir, err)
}

// explain keeps a folder that is only too new, or out of reach, from being called damaged.
func explain(dir string, err error) error {
	switch {
	case err == nil, errors.Is(err, fsm.ErrTooNew):
		return err
	case isNoDamage(err):
		return cannotOpen(dir, err)
	}
	return Damaged(dir, err)
}

// committed returns what the last batch after an index knew to have committed.
func (s *storage) committed(after uint64) (uint64, error) {
	index, err := s.LastIndex()
	for ; err == nil && index > after; index-- {
		var entry raft.Log
		if err = s.need(index, &entry); err == nil && entry.Type == raft.LogCommand {
			batch, err := decode(&entry)
			return batch.GetCommitted(), err
		}
	}
	return 0, err
}

// checkEnd reads the last entry, and notes its position.
// If that is not where it should be, no other can be trusted to be, or dropped.
func (s *storage) checkEnd() error {
	key, err := s.bolt.LastIndex()
	if err != nil || key == 0 {
		return err
	}
	var last raft.Log
	if err := s.need(key/keysPerEntry, &last); err != nil {
		return err
	}
	s.durable.appended(positionOf(&last))
	return nil
}

func (s *storage) need(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return fmt.Errorf("log entry %d is missing, and no snapshot has it", index)
	}
	return err
}

// replay applies the entries after a snapshot, up to an index.
func (s *storage) replay(r *replica, from raft.SnapshotMeta, to uint64) error {
	for index := from.Index + 1; index <= to; index++ {
		var entry raft.Log
		if err := s.need(index, &entry); err != nil {
			return err
		}
		// One of an earlier term was left by a deposed leader, before the snapshot came.
		if entry.Type == raft.LogCommand && entry.Term >= from.Term {
			if _, err := r.apply(&entry); err != nil {
				return err
			}
		}
	}
	return nil
}
