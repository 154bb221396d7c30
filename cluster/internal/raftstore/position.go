package cluster

import (
	"cmp"
	"encoding/binary"
	"sync"

	"github.com/hashicorp/raft"
)

// position names a log entry.
type position struct {
	term, index uint64
}

func positionOf(entry *raft.Log) position {
	return position{entry.Term, entry.Index}
}

// compare orders the ends of two logs as Raft does when it votes.
func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.term, other.term), cmp.Compare(p.index, other.index))
}

func (p position) before(other position) bool {
	return p.compare(other) < 0
}

func later(a, b position) position {
	if a.before(b) {
		return b
	}
	return a
}

// mark is how far a node has got on its disk. No part of it ever falls, unless the node loses data.
type mark struct {
	term, voteTerm uint64
	// log is the furthest that its log has reached, even if Raft has since truncated that entry.
	log position
}

func (m mark) merge(other mark) mark {
	return mark{max(m.term, other.term), max(m.voteTerm, other.voteTerm), later(m.log, other.log)}
}

// covers reports whether a node at m has made up for all that it did to reach the other mark. An entry
// stands in for a vote of the same term: with it, the node refuses every candidate of that term.
func (m mark) covers(other mark) bool {
	return m.term >= other.term && max(m.voteTerm, m.log.term) >= other.voteTerm && !m.log.before(other.log)
}

// durable follows what this node has synced, for readers that must not wait for the disk.
type durable struct {
	mu   sync.Mutex
	mark mark
	// last is the present end of the log, or of the snapshot if that is further.
	last position
}

func (d *durable) get() (m mark, last position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mark, d.last
}

func (d *durable) raise(m mark) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark = d.mark.merge(m)
}

func (d *durable) appended(end position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last, d.mark.log = end, later(d.mark.log, end)
}

func (d *durable) snapshotted(end position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark.log = later(d.mark.log, end)
	if end.index > d.last.index {
		d.last = end
	}
}

// keepFurthest stores how far the log has reached if a deletion is about to take its last entry.
// After a restart, the shorter log would otherwise look like lost data.
func (s *storage) keepFurthest(deleteTo uint64) error {
	last, err := s.LastIndex()
	if err != nil || last == 0 || deleteTo < last {
		return err
	}
	m, _ := s.durable.get()
	return s.facts.set(factFurthest, binary.BigEndian.AppendUint64(number(m.log.term), m.log.index))
}

// markOf returns what the stable store's values say of this node's mark.
func markOf(values map[string][]byte) mark {
	read := func(key string, offset int) uint64 {
		if len(values[key]) < offset+8 {
			return 0
		}
		return binary.BigEndian.Uint64(values[key][offset:])
	}
	return mark{read(factTerm, 0), read(factVoteTerm, 0), position{read(factFurthest, 0), read(factFurthest, 8)}}
}
