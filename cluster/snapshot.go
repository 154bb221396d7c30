package cluster

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	defaultSnapshotBytes = 64 << 20
	// catchUpFactor times the log growth that triggers a snapshot is the most log that a leader keeps for its followers.
	catchUpFactor = 4
	// minTrailingEntries stays far above the one entry in flight, which Raft must find in the log.
	minTrailingEntries = 32
	snapshotRetry      = 5 * time.Second
	// A snapshot pauses for as long as it has worked, so it takes at most half a core.
	snapshotBurst    = 10 * time.Millisecond
	maxSnapshotPause = 100 * time.Millisecond
)

// logGrowth measures the log since the last snapshot. The next is due once that
// is larger than the snapshot, so snapshots at most double what is written.
type logGrowth struct {
	minBytes int64
	due      chan struct{}

	mu                           sync.Mutex
	bytes, entries, snapshotSize int64
}

func (g *logGrowth) add(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bytes += raftstore.EntryOverhead + int64(bytes)
	g.entries++
	if g.bytes >= max(g.minBytes, g.snapshotSize) {
		sleep.Wake(g.due)
	}
}

func (g *logGrowth) setSnapshotSize(bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshotSize = bytes
}

func (g *logGrowth) lastSnapshotSize() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.snapshotSize
}

// restart begins a new count if a snapshot is still due. It returns how many
// entries to keep for followers that are a little behind: about half of minBytes.
func (g *logGrowth) restart() (trailing uint64, due bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bytes < max(g.minBytes, g.snapshotSize) {
		return 0, false
	}
	trailing = uint64(max(minTrailingEntries, g.minBytes/2/(g.bytes/g.entries)))
	g.bytes, g.entries = 0, 0
	return trailing, true
}

// snapshotLoop replaces Raft's own trigger, which counts entries and looks only every few minutes.
func (n *Node) snapshotLoop() {
	for sleep.Until(n.ctx, n.replica.growth.due) {
		trailing, due := n.replica.growth.restart()
		for due && n.ctx.Err() == nil {
			err := n.takeSnapshot(trailing)
			if err == nil || n.ctx.Err() != nil {
				break
			}
			n.log.Error("cannot take a snapshot, so the log keeps growing", "error", err)
			sleep.For(n.ctx, snapshotRetry)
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

// catchUpBytes returns how much of the log a leader may keep for followers that are behind.
func (n *Node) catchUpBytes() int64 {
	if n.diskLow.Load() {
		return 0
	}
	trigger := max(defaultSnapshotBytes, n.config.SnapshotBytes, n.replica.growth.lastSnapshotSize())
	return cmp.Or(n.catchUpLimit.Load(), catchUpFactor*trigger)
}

type snapshot struct {
	state  *fsm.Snapshot
	growth *logGrowth
}

// Persist returns the error from closing the sink. Raft closes it again, but a second Close reports nothing,
// and the log would be compacted behind a snapshot that does not exist.
func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	counted := &byteCounter{}
	if err := s.state.Save(io.MultiWriter(sink, counted, &pacer{resumed: time.Now()})); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.growth.setSnapshotSize(counted.bytes)
	return sink.Close()
}

func (*snapshot) Release() {}

// pacer makes whoever writes to it pause between bursts of work. Every node takes its snapshot at about the
// same entry, so at full speed they would slow every quorum at once.
type pacer struct {
	resumed time.Time
}

func (p *pacer) Write(data []byte) (int, error) {
	if worked := time.Since(p.resumed); worked >= snapshotBurst {
		time.Sleep(min(worked, maxSnapshotPause))
		p.resumed = time.Now()
	}
	return len(data), nil
}

type byteCounter struct {
	bytes int64
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return len(p), nil
}
