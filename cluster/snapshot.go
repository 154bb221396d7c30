package cluster

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// defaultSnapshotBytes bounds the log that a start must replay.
	defaultSnapshotBytes = 8 << 20
	// costPerByte converts the work of an entry to log growth, for those that do much more than their size suggests.
	costPerByte = 16
	// A leader keeps for its followers at most catchUpFactor times the log growth that triggers a snapshot, or the size
	// of the archive, or minCatchUpBytes, whichever is most.
	catchUpFactor   = 4
	minCatchUpBytes = 256 << 20
	// minTrailingEntries stays far above the one entry in flight, which Raft must find in the log.
	minTrailingEntries = 32
	snapshotRetry      = 5 * time.Second
	firstEntryPoll     = 100 * time.Millisecond
)

// logGrowth measures the log since the last snapshot. The next is due once that
// is larger than the snapshot, so snapshots at most double what is written.
type logGrowth struct {
	minBytes int64
	due      chan struct{}

	mu                           sync.Mutex
	bytes, entries, snapshotSize int64
	forced                       bool
}

// force makes a snapshot due now.
func (g *logGrowth) force() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forced = true
	sleep.Wake(g.due)
}

func (g *logGrowth) add(bytes, cost int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bytes += raftstore.EntryOverhead + int64(max(bytes, cost/costPerByte))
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
	if g.bytes < max(g.minBytes, g.snapshotSize) && !g.forced {
		return 0, false
	}
	entryBytes := max(g.bytes/max(g.entries, 1), raftstore.EntryOverhead)
	trailing = uint64(max(minTrailingEntries, g.minBytes/2/entryBytes))
	g.bytes, g.entries, g.forced = 0, 0, false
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
			// After a start, Raft takes none until it has had an entry to apply.
			if errors.Is(err, raft.ErrNothingNewToSnapshot) {
				sleep.For(n.ctx, firstEntryPoll)
				continue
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
	trigger := max(n.config.SnapshotBytes, n.replica.growth.lastSnapshotSize())
	return cmp.Or(n.catchUpLimit.Load(), max(catchUpFactor*trigger, int64(n.replica.archiveBytes()), minCatchUpBytes))
}

type snapshot struct {
	state  *fsm.Snapshot
	growth *logGrowth
	// checkpoint, if set, waits for the checkpoint of the archive that goes with the state.
	checkpoint func() (dir string, err error)
}

// Persist returns the error from closing the sink. Raft closes it again, but a second Close reports nothing,
// and the log would be compacted behind a snapshot that does not exist.
func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	counted := &byteCounter{}
	if err := s.save(sink, io.MultiWriter(sink, counted, newPacer(1))); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.growth.setSnapshotSize(counted.bytes)
	return sink.Close()
}

func (s *snapshot) save(sink raft.SnapshotSink, state io.Writer) error {
	if s.checkpoint == nil {
		return s.state.Save(state)
	}
	if err := s.state.SaveLive(state); err != nil {
		return err
	}
	dir, err := s.checkpoint()
	if err != nil {
		return err
	}
	return raftstore.AddCheckpoint(sink, dir)
}

// Release removes the checkpoint, unless Persist has moved it.
func (s *snapshot) Release() {
	s.state.Close()
	if s.checkpoint != nil {
		dir, _ := s.checkpoint()
		// If this fails, the folder goes with the rest of the working folder.
		_ = os.RemoveAll(dir)
	}
}

type byteCounter struct {
	bytes int64
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return len(p), nil
}
