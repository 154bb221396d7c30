package cluster

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

// saveMarksEvery bounds the cost of storing the marks, and how much of them a crash loses.
const saveMarksEvery = time.Second

// marks holds the highest mark that each node is known to have reached, by its id. It learns from Raft's
// messages and from reports, which pass all of it on. This node's own element is what others know of it.
type marks struct {
	mu    sync.Mutex
	known map[string]mark
	// saved is what the disk has. Only one goroutine at a time saves.
	saved map[string]mark
}

func (m *marks) of(id string) mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known[id]
}

func (m *marks) all() map[string]mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	known := make(map[string]mark, len(m.known)+1)
	maps.Copy(known, m.known)
	return known
}

func (m *marks) raise(id string, reached mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		m.known = map[string]mark{}
	}
	m.known[id] = m.known[id].merge(reached)
}

func (m *marks) forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.known, id)
}

// learnFromLeader notes what an append proves of its sender. Only entries that it calls committed are sure
// to be on its disk; see behind.go.
func (m *marks) learnFromLeader(req *raft.AppendEntriesRequest) {
	reached := mark{term: req.Term, voteTerm: req.Term}
	if req.PrevLogEntry <= req.LeaderCommitIndex {
		reached.log = position{req.PrevLogTerm, req.PrevLogEntry}
	}
	for _, entry := range req.Entries {
		if entry.Index <= req.LeaderCommitIndex {
			reached.log = positionOf(entry)
		}
	}
	m.raise(string(req.ID), reached)
}

func (m *marks) learn(encoded []*store.Mark) {
	for _, e := range encoded {
		m.raise(e.NodeId, mark{e.Term, e.VoteTerm, position{e.LogTerm, e.LogIndex}})
	}
}

func encodeMarks(known map[string]mark) (encoded []*store.Mark) {
	for id, m := range known {
		encoded = append(encoded, &store.Mark{
			NodeId: id, Term: m.term, VoteTerm: m.voteTerm, LogTerm: m.log.term, LogIndex: m.log.index,
		})
	}
	return encoded
}

func (m *marks) load(f *facts) error {
	var stored store.Marks
	if err := proto.Unmarshal(f.get(factMarks), &stored); err != nil {
		return fmt.Errorf("its record of how far the nodes had got cannot be read: %w", err)
	}
	m.learn(stored.Marks)
	m.saved = m.all()
	return nil
}

// save writes nothing if nothing has changed, so an idle cluster leaves its disks alone.
func (m *marks) save(f *facts) error {
	known := m.all()
	if maps.Equal(known, m.saved) {
		return nil
	}
	data, err := proto.Marshal(&store.Marks{Marks: encodeMarks(known)})
	if err != nil {
		return err
	}
	if err := f.set(factMarks, data); err != nil {
		return err
	}
	m.saved = known
	return nil
}

// keepSaved saves once more when ctx ends.
func (m *marks) keepSaved(ctx context.Context, f *facts, isRemoved func(id string) bool) {
	for running := true; running; {
		running = sleep.For(ctx, saveMarksEvery)
		for id := range m.all() {
			if isRemoved(id) {
				m.forget(id)
			}
		}
		// A failed write has stopped the node, and said why.
		_ = m.save(f)
	}
}
