package raftstore

import "github.com/hashicorp/raft"

// Raft syncs a leader's entry before it sends it, so a commit would cost two syncs in series. Here the leader writes
// while its followers do: StoreLogs returns before the write has ended. Raft may then count the entry as committed
// too soon, so until the sync has ended:
//
//   - the leader does not apply the entry, and so answers nobody (AwaitSynced);
//   - no follower is told that it has committed (SyncedIndex);
//   - every other write waits, a vote included (writeMu).
//
// A leader that crashes meanwhile loses only an entry that nobody has acted on.

type pendingWrite struct {
	index uint64
	done  chan struct{}
	err   error
}

// ExpectOwn names the data that this node is about to propose. Only that entry is appended asynchronously.
func (s *Store) ExpectOwn(data []byte) {
	s.own.Store(&data[0])
}

// takeOwn compares the address of the data, because another leader could send the same bytes.
func (s *Store) takeOwn(entries []*raft.Log) bool {
	return len(entries) == 1 && len(entries[0].Data) > 0 && s.own.CompareAndSwap(&entries[0].Data[0], nil)
}

// appendAsync takes over writeMu from its caller, and unlocks it when the write has ended.
func (s *Store) appendAsync(entry *raft.Log) {
	w := &pendingWrite{index: entry.Index, done: make(chan struct{})}
	s.pending.Store(w)
	go func() {
		defer s.writeMu.Unlock()
		defer close(w.done)
		w.err = s.appendLocked([]*raft.Log{entry})
		// A failed write stays pending, so that no entry from it on ever counts as synced.
		if w.err == nil {
			s.pending.Store(nil)
		}
	}()
}

// AwaitSynced returns nil once the entries that Raft has stored, up to an index, are on the disk.
func (s *Store) AwaitSynced(index uint64) error {
	if w := s.pending.Load(); w != nil && w.index <= index {
		<-w.done
		return w.err
	}
	return nil
}

// SyncedIndex lowers an index that Raft has stored to the last that is on the disk.
func (s *Store) SyncedIndex(index uint64) uint64 {
	if w := s.pending.Load(); w != nil {
		return min(index, w.index-1)
	}
	return index
}
