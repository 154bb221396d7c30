package cluster

import "github.com/hashicorp/raft"

// Raft syncs a leader's entry before it sends it, so a commit would cost two syncs in
// series. Here the leader writes while its followers do, and Raft is told early that the
// entry is stored. Raft may then count it committed too soon, so until the sync is done:
//
//   - the leader does not apply it, and so answers nobody;
//   - no follower is told that it has committed;
//   - every other write waits, a vote included.
//
// A leader that crashes meanwhile has only lost an entry that never committed.

type pendingWrite struct {
	index uint64
	done  chan struct{}
	err   error
}

// isOwn goes by the address of the data, since another leader could send the same bytes.
func (s *storage) isOwn(entries []*raft.Log) bool {
	return len(entries) == 1 && len(entries[0].Data) > 0 && s.own.CompareAndSwap(&entries[0].Data[0], nil)
}

// appendBehind takes over the caller's lock on writing.
func (s *storage) appendBehind(entry *raft.Log) {
	w := &pendingWrite{index: entry.Index, done: make(chan struct{})}
	s.behind.Store(w)
	go func() {
		defer s.writing.Unlock()
		defer close(w.done)
		// One that fails stays, so that nothing from it on counts as written.
		if w.err = s.appendLocked([]*raft.Log{entry}); w.err == nil {
			s.behind.Store(nil)
		}
	}()
}

// awaitWritten returns nil once the entries that Raft has stored, up to an index, are on the disk.
func (s *storage) awaitWritten(index uint64) error {
	if w := s.behind.Load(); w != nil && w.index <= index {
		<-w.done
		return w.err
	}
	return nil
}

// writtenOf lowers an index to the last that is on the disk.
func (s *storage) writtenOf(index uint64) uint64 {
	if w := s.behind.Load(); w != nil {
		return min(index, w.index-1)
	}
	return index
}
