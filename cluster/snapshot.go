package cluster

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	defaultSnapshotBytes = 64 << 20
	// entryBytes is charged for each entry, so that an idle cluster's ticks are compacted too.
	entryBytes = 1 << 10
	// minTrailingEntries stays far above the one entry in flight, which Raft must find in the log.
	minTrailingEntries = 32
	snapshotRetry      = 5 * time.Second
	// A snapshot rests for as long as it has worked, so it takes at most half a core.
	snapshotSpell       = 10 * time.Millisecond
	longestSnapshotRest = 100 * time.Millisecond
)

// growth measures the log since the last snapshot. A snapshot is due once the
// log outweighs it, so snapshots at most double what is written.
type growth struct {
	least int64
	due   chan struct{}

	mu                           sync.Mutex
	bytes, entries, snapshotSize int64
}

func (g *growth) add(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bytes, g.entries = g.bytes+entryBytes+int64(bytes), g.entries+1
	if g.bytes >= max(g.least, g.snapshotSize) {
		signal(g.due)
	}
}

func (g *growth) setSnapshotSize(bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshotSize = bytes
}

func (g *growth) lastSnapshotSize() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.snapshotSize
}

// restart begins a new count if a snapshot is still due. It returns how many
// entries to keep for followers that are a little behind: about half of least.
func (g *growth) restart() (trailing uint64, due bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bytes < max(g.least, g.snapshotSize) {
		return 0, false
	}
	trailing = uint64(max(minTrailingEntries, g.least/2/(g.bytes/g.entries)))
	g.bytes, g.entries = 0, 0
	return trailing, true
}

// takeSnapshots replaces Raft's own trigger, which counts entries and looks only every few minutes.
func (n *Node) takeSnapshots() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.replica.growth.due:
		}
		trailing, due := n.replica.growth.restart()
		for due && n.ctx.Err() == nil {
			err := n.takeSnapshot(trailing)
			if due = err != nil && n.ctx.Err() == nil; due {
				n.log.Error("cannot take a snapshot, so the log keeps growing", "error", err)
				sleep.For(n.ctx, snapshotRetry)
			}
		}
	}
}

func (n *Node) takeSnapshot(trailing uint64) error {
	config := n.raft.ReloadableConfig()
	config.TrailingLogs = trailing
	if err := n.raft.ReloadConfig(config); err != nil {
		return err
	}
	return await(n.ctx, n.raft.Snapshot())
}

type snapshot struct {
	state  *fsm.Snapshot
	growth *growth
}

// Persist returns the sink's own error. Raft's later Close would hide it, and
// the log would be compacted behind a snapshot that does not exist.
func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	counted := &counter{}
	if err := s.state.Save(io.MultiWriter(sink, counted, &pacer{resumed: time.Now()})); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.growth.setSnapshotSize(counted.bytes)
	return sink.Close()
}

func (*snapshot) Release() {}

// pacer makes whoever writes to it rest between spells of work. Every node reaches the point of a snapshot at the
// same entry, so at full speed they would slow every quorum at once.
type pacer struct {
	resumed time.Time
}

func (p *pacer) Write(data []byte) (int, error) {
	if worked := time.Since(p.resumed); worked >= snapshotSpell {
		time.Sleep(min(worked, longestSnapshotRest))
		p.resumed = time.Now()
	}
	return len(data), nil
}

type counter struct {
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return len(p), nil
}
