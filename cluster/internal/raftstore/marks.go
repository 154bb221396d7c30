package raftstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

// saveMarksInterval bounds the cost of storing the marks, and how much of them a crash loses.
const saveMarksInterval = time.Second

// Marks holds the highest mark that each node is known to have reached, by its id. It learns from Raft's messages
// and from the nodes' reports. This node's own element is what the others know of it, which its disk may have lost.
type Marks struct {
	mu    sync.Mutex
	known map[string]Mark
	// saved is what the disk has. Only one goroutine at a time saves.
	saved map[string]Mark
}

// Of returns the zero mark for a node that is not known.
func (m *Marks) Of(id string) Mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known[id]
}

// All returns a copy.
func (m *Marks) All() map[string]Mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.known)
}

// Raise records that a node has reached a mark.
func (m *Marks) Raise(id string, reached Mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known[id] = m.known[id].merge(reached)
}

func (m *Marks) forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.known, id)
}

// Learn raises the marks to those in a report.
func (m *Marks) Learn(encoded []*store.Mark) {
	for _, e := range encoded {
		m.Raise(e.NodeId, Mark{e.Term, e.VoteTerm, Position{e.LogTerm, e.LogIndex}})
	}
}

// ReportMarks returns all the marks that this node knows, with its own present one under the id self.
func (s *Store) ReportMarks(self string) []*store.Mark {
	known := s.Marks.All()
	known[self] = known[self].merge(s.OwnMark())
	return encodeMarks(known)
}

func encodeMarks(known map[string]Mark) (encoded []*store.Mark) {
	for _, id := range slices.Sorted(maps.Keys(known)) {
		m := known[id]
		encoded = append(encoded, &store.Mark{
			NodeId: id, Term: m.Term, VoteTerm: m.VoteTerm, LogTerm: m.Log.Term, LogIndex: m.Log.Index,
		})
	}
	return encoded
}

func (s *Store) loadMarks() error {
	var stored store.Marks
	if err := proto.Unmarshal(s.Stable.get(keyMarks), &stored); err != nil {
		return Damaged(s.dir, fmt.Errorf("its record of how far the nodes had got cannot be read: %w", err))
	}
	s.Marks.known = map[string]Mark{}
	s.Marks.Learn(stored.Marks)
	s.Marks.saved = s.Marks.All()
	return nil
}

// saveMarks writes nothing if nothing has changed, so an idle cluster leaves its disks alone.
func (s *Store) saveMarks() error {
	known := s.Marks.All()
	if maps.Equal(known, s.Marks.saved) {
		return nil
	}
	data, err := proto.Marshal(&store.Marks{Marks: encodeMarks(known)})
	if err != nil {
		return err
	}
	if err := s.Stable.set(keyMarks, data); err != nil {
		return err
	}
	s.Marks.saved = known
	return nil
}

// SaveMarksUntil stores the marks regularly, and once more when ctx ends. It forgets those of removed nodes.
func (s *Store) SaveMarksUntil(ctx context.Context, isRemoved func(id string) bool) {
	for running := true; running; {
		running = sleep.Tick(ctx, saveMarksInterval)
		for id := range s.Marks.All() {
			if isRemoved(id) {
				s.Marks.forget(id)
			}
		}
		// A failed write has stopped the node, and said why.
		_ = s.saveMarks()
	}
}
