package raftstore

import (
	"cmp"
	"encoding/binary"
	"sync"

	"github.com/hashicorp/raft"
)

// Position names a log entry.
type Position struct {
	Term, Index uint64
}

// PositionOf returns an entry's position.
func PositionOf(entry *raft.Log) Position {
	return Position{entry.Term, entry.Index}
}

// Compare orders the ends of two logs as Raft does when it votes.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Term, other.Term), cmp.Compare(p.Index, other.Index))
}

// Before reports whether a log that ends at p is less up to date than one that ends at other.
func (p Position) Before(other Position) bool {
	return p.Compare(other) < 0
}

func later(a, b Position) Position {
	if a.Before(b) {
		return b
	}
	return a
}

// Mark is a node's high-water mark: the highest term, vote and log position that it has synced.
// No part of it ever falls, unless the node loses data.
type Mark struct {
	Term, VoteTerm uint64
	// Log is the furthest that the log has reached, even if Raft has since truncated that entry.
	Log Position
}

func (m Mark) merge(other Mark) Mark {
	return Mark{max(m.Term, other.Term), max(m.VoteTerm, other.VoteTerm), later(m.Log, other.Log)}
}

// Covers reports whether a node at m has all that it had at the other mark. An entry makes up for a lost vote of
// the same term: a candidate of that term cannot have the entry, so the node refuses every one.
func (m Mark) Covers(other Mark) bool {
	return m.Term >= other.Term && max(m.VoteTerm, m.Log.Term) >= other.VoteTerm && !m.Log.Before(other.Log)
}

// durable is a copy in memory of what this node has synced, for readers that must not wait for the disk.
type durable struct {
	mu   sync.Mutex
	mark Mark
	last Position
}

// OwnMark returns this node's mark, according to its own disk.
func (s *Store) OwnMark() Mark {
	s.durable.mu.Lock()
	defer s.durable.mu.Unlock()
	return s.durable.mark
}

// LastSynced returns the position of the last entry that was synced, or of the snapshot if that is further.
func (s *Store) LastSynced() Position {
	s.durable.mu.Lock()
	defer s.durable.mu.Unlock()
	return s.durable.last
}

func (d *durable) raise(m Mark) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark = d.mark.merge(m)
}

func (d *durable) appended(end Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last, d.mark.Log = end, later(d.mark.Log, end)
}

func (d *durable) snapshotted(end Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark.Log = later(d.mark.Log, end)
	if end.Index > d.last.Index {
		d.last = end
	}
}

// saveFurthest stores how far the log has reached, if a deletion is about to take its last entry.
// After a restart, the shorter log would otherwise look like lost data.
func (s *Store) saveFurthest(deleteTo uint64) error {
	last, err := s.LastIndex()
	if err != nil || last == 0 || deleteTo < last {
		return err
	}
	furthest := s.OwnMark().Log
	return s.Stable.set(keyFurthest, binary.BigEndian.AppendUint64(encodeUint64(furthest.Term), furthest.Index))
}

// markOf returns the part of this node's mark that is in the stable store's values.
func markOf(values map[string][]byte) Mark {
	read := func(key string, offset int) uint64 {
		if len(values[key]) < offset+8 {
			return 0
		}
		return binary.BigEndian.Uint64(values[key][offset:])
	}
	return Mark{read(keyTerm, 0), read(keyVoteTerm, 0), Position{read(keyFurthest, 0), read(keyFurthest, 8)}}
}
