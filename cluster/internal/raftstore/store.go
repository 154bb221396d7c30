// Package raftstore keeps a node's Raft state on disk: the log store and the stable store in one Bolt file, and the
// snapshot store in a folder beside it.
//
// It adds what hashicorp/raft and Bolt lack: checksums, a leader's sync in parallel with its followers', a record of how
// far each node has got, and a node that stops when its disk fails. docs/design.md lists each workaround with its test.
//
// It does not read what entries and snapshots hold, and it does not use the network.
package raftstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// cachedEntries is small, because one entry can hold megabytes.
	cachedEntries = 64
	// A write that spans stallTicks checks has hung. Counting checks rather than time
	// keeps a process that was only paused from looking hung.
	stallTick  = 250 * time.Millisecond
	stallTicks = 40
)

// Store is an open data folder. It is itself Raft's log store.
type Store struct {
	Stable    StableStore
	Snapshots *SnapshotStore
	Marks     Marks
	// OnAppend, if set, is told how long each append took.
	OnAppend func(time.Duration)

	dir string
	// fail stops the node.
	fail func(error)
	bolt *raftboltdb.BoltStore
	// cache wraps this store. Raft reads and writes the log through it.
	cache    raft.LogStore
	durable  durable
	activity activity

	// own points to the data of the entry that this node is proposing. pending is set while that entry is being written.
	own     atomic.Pointer[byte]
	pending atomic.Pointer[pendingWrite]

	// writeMu is held during each write. It guards writeErr, which is the error of the first write that failed.
	writeMu  sync.Mutex
	writeErr error
	// writes counts the start and the end of each write, so it is odd during one.
	writes atomic.Uint64
	// writeBegan wakes WatchWrites.
	writeBegan chan struct{}
}

// Open checks and opens the folder of the node with this id. fail is called if the disk later fails or shows damage.
func Open(dir, id string, log hclog.Logger, fail func(error)) (*Store, error) {
	if _, err := os.Stat(filepath.Join(dir, logFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged(dir, fmt.Errorf("%s is missing", logFile))
	}
	s, err := openLog(dir, fail)
	switch {
	case errors.Is(err, errLocked):
		return nil, err
	case err != nil:
		return nil, Explain(dir, err)
	case string(s.Stable.get(keyOwner)) != id:
		err = Damaged(dir, fmt.Errorf("%s has been emptied, or is another node's", logFile))
	case s.Stable.get(keyRemoved) != nil:
		err = removedError(dir)
	default:
		err = s.openSnapshots(log)
		if IsEnvironmental(err) {
			err = cannotOpen(dir, err)
		}
	}
	if err == nil {
		err = s.loadMarks()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// openLog opens the log store and the stable store, and creates their file if it is missing.
func openLog(dir string, fail func(error)) (*Store, error) {
	bolt, err := openBolt(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, fail: fail, bolt: bolt, writeBegan: make(chan struct{}, 1)}
	s.Stable.store = s
	s.cache, err = raft.NewLogCache(cachedEntries, s)
	if err == nil {
		err = s.Stable.load()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// NewRaft starts Raft on the stores. limitCompaction may shorten each range that Raft deletes from the log, by
// returning an earlier end. While isHeldBack is true, the node cannot vote for itself.
func (s *Store) NewRaft(
	config *raft.Config, fsm raft.FSM, transport raft.Transport, limitCompaction func(from, to uint64) uint64, isHeldBack func() bool,
) (*raft.Raft, error) {
	logs := retainingLog{s.cache, limitCompaction}
	stable := guardedStableStore{&s.Stable, transport.LocalAddr(), isHeldBack}
	var r *raft.Raft
	// If the log is damaged, raft.NewRaft panics or GetLog ends its goroutine. This error stands in the second case.
	err := errors.New("its log cannot be read")
	var starting sync.WaitGroup
	starting.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("there is a gap between its snapshot and its log: %v", cause)
			}
		}()
		r, err = raft.NewRaft(config, fsm, logs, stable, s.Snapshots, transport)
	})
	starting.Wait()
	if err != nil {
		return nil, Damaged(s.dir, err)
	}
	return r, nil
}

// MarkRemoved makes every later Open fail with ErrRemoved, and stops the node.
func (s *Store) MarkRemoved() {
	// If this write fails, the other nodes tell this one again when it next starts.
	_ = s.Stable.set(keyRemoved, []byte{1})
	s.fail(removedError(s.dir))
}

// Close waits for a write that is under way, and frees the folder.
func (s *Store) Close() error {
	// A failed write has already stopped the node.
	_ = s.AwaitSynced(math.MaxUint64)
	return s.bolt.Close()
}

// write runs one Bolt transaction. A failure stops the node: a leader that cannot write would go on winning elections.
func (s *Store) write(transaction func() error) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.writeLocked(transaction)
}

func (s *Store) writeLocked(transaction func() error) error {
	// A write that succeeded after a failed one would leave a gap in the log.
	if s.writeErr != nil {
		return s.writeErr
	}
	s.writes.Add(1)
	defer s.writes.Add(1)
	sleep.Wake(s.writeBegan)
	err := transaction()
	if err != nil {
		s.writeErr = err
		s.fail(fmt.Errorf("cannot write the log in %s: %w; free or repair the disk, and start the node again", s.dir, err))
	}
	return err
}

// WatchWrites stops the node if a write hangs. Its heartbeats would otherwise keep it leader.
func (s *Store) WatchWrites(ctx context.Context) {
	for sleep.Until(ctx, s.writeBegan) {
		if s.awaitHungWrite(ctx) {
			s.fail(fmt.Errorf("a write to the log in %s has hung for %v; repair the disk, and start the node again",
				s.dir, stallTick*stallTicks))
			return
		}
	}
}

// awaitHungWrite returns true once a write has hung, or false at the first check that finds none under way.
func (s *Store) awaitHungWrite(ctx context.Context) bool {
	for last, ticks := uint64(0), 0; ticks < stallTicks; {
		if !sleep.For(ctx, stallTick) {
			return false
		}
		switch now := s.writes.Load(); {
		case now%2 == 0:
			return false
		case now == last:
			ticks++
		default:
			last, ticks = now, 0
		}
	}
	return true
}
