package cluster

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/archivedb"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

// replica is the state machine as Raft's FSM, with the lock that guards it.
type replica struct {
	mu    sync.Mutex
	state *State
	// previousEpoch is the one that the present epoch followed. mu guards it too.
	previousEpoch uint64
	// calendarMs is the calendar time of the last entry.
	calendarMs atomic.Int64
	header     atomic.Pointer[api.Header]
	growth     logGrowth
	fail       func(error)
	// authority is the root's record of that name. authorityChanged gets a signal when it is replaced.
	authority        atomic.Pointer[store.Authority]
	authorityChanged chan struct{}
	// openArchive opens a working copy of a checkpoint, or an empty archive for "". It may return nil, for one in memory.
	openArchive func(checkpoint string) (*archivedb.DB, archive.Disk, error)
	// snapshots is where Raft has stored a snapshot when it calls Restore. installed then gets a signal.
	snapshots *raftstore.SnapshotStore
	installed chan struct{}
	// closing counts the replaced states that have yet to close.
	closing sync.WaitGroup
	// proposed is the entry that this node waits for, if it leads.
	proposed atomic.Pointer[proposal]
	// awaitSynced blocks until this node's own disk has an entry.
	awaitSynced func(index uint64) error
	// onApply, if set, sees the state just after each entry that Raft applies.
	onApply func(fsm.Machine, *store.Batch, fsm.Applied)
}

// proposal is an entry's data with the decoded requests of its commands, so that the leader need not decode them again.
type proposal struct {
	data     []byte
	requests []*fsm.Request
}

func newReplica(snapshotBytes int64, fail func(error)) *replica {
	r := &replica{
		state: emptyState(), installed: make(chan struct{}, 1), authorityChanged: make(chan struct{}, 1),
		openArchive: func(string) (*archivedb.DB, archive.Disk, error) { return nil, nil, nil },
		growth:      logGrowth{minBytes: cmp.Or(snapshotBytes, defaultSnapshotBytes), due: make(chan struct{}, 1)},
		fail:        fail, awaitSynced: func(uint64) error { return nil },
	}
	r.header.Store(r.state.Header())
	return r
}

func emptyState() *State {
	return &State{Machine: fsm.New(nil)}
}

// read ends the calling goroutine if the archive cannot be read. That failure has stopped the node.
func (r *replica) read(use func(fsm.Machine)) {
	if r.tryRead(use) != nil {
		runtime.Goexit()
	}
}

func (r *replica) tryRead(use func(fsm.Machine)) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer archive.Recover(&err)
	use(r.state.Machine)
	return nil
}

// Apply returns a *fsm.Applied. If it cannot apply an entry, it stops the node and ends the calling goroutine,
// because Raft would go on to the next entry.
func (r *replica) Apply(entry *raft.Log) any {
	var applied fsm.Applied
	err := r.awaitSynced(entry.Index)
	if err == nil {
		applied, err = r.apply(entry)
	}
	if err != nil {
		r.fail(err)
		runtime.Goexit()
	}
	r.growth.add(len(entry.Data), applied.Cost)
	return &applied
}

// decode returns a batch that shares the entry's memory.
func decode(entry *raft.Log) (*store.Batch, error) {
	batch := &store.Batch{}
	if err := batch.UnmarshalVTUnsafe(entry.Data); err != nil {
		return nil, fmt.Errorf("log entry %d cannot be read: %w; %w", entry.Index, err, fsm.ErrTooNew)
	}
	return batch, nil
}

// apply skips the entries that the node replayed before Raft started.
func (r *replica) apply(entry *raft.Log) (fsm.Applied, error) {
	batch, err := decode(entry)
	if err != nil {
		return fsm.Applied{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry.Index <= r.state.Index() {
		return fsm.Applied{Rejected: true}, nil
	}
	applied, err := r.applyBatch(entry, batch)
	if err != nil && !errors.Is(err, fsm.ErrTooNew) {
		// The archive failed part of the way through the entry, so nothing may read this state again.
		r.replace(emptyState())
	}
	return applied, err
}

func (r *replica) applyBatch(entry *raft.Log, batch *store.Batch) (applied fsm.Applied, err error) {
	defer archive.Recover(&err)
	level := r.state.Root().Level
	if own := r.proposed.Load(); own != nil && bytes.Equal(own.data, entry.Data) {
		applied, err = r.state.Apply(entry.Index, entry.Term, batch, own.requests...)
	} else {
		applied, err = r.state.ApplyAsFollower(entry.Index, entry.Term, batch)
	}
	r.publish()
	if level != 0 && level != r.state.Root().Level {
		// This migrates the folder. Until the new snapshot is complete, the old one and the log still hold everything.
		r.growth.force()
	}
	if err == nil && r.onApply != nil {
		r.onApply(r.state.Machine, batch, applied)
	}
	return applied, err
}

// replay is apply for an entry that is read from the disk.
func (r *replica) replay(entry *raft.Log) error {
	_, err := r.apply(entry)
	return err
}

// publish copies out the values that are read without the lock.
func (r *replica) publish() {
	header := r.state.Header()
	before := r.header.Swap(header)
	if before.Epoch != header.Epoch {
		r.previousEpoch = before.Epoch
	}
	r.calendarMs.Store(r.state.Root().WallMs)
	if authority := r.state.Root().Authority; authority != r.authority.Load() {
		r.authority.Store(authority)
		sleep.Wake(r.authorityChanged)
	}
}

// view returns a snapshot that the caller must close.
func (r *replica) view() (state *fsm.Snapshot, index uint64) {
	r.read(func(m fsm.Machine) { state, index = m.Snapshot(), m.Index() })
	return state, index
}

// archiveBytes returns how much of the disk the archive takes.
func (r *replica) archiveBytes() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.db == nil {
		return 0
	}
	return r.state.db.Size()
}

// Snapshot only captures a view of the state, because Raft applies nothing while it runs.
func (r *replica) Snapshot() (raft.FSMSnapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.capture(&r.growth)
}

// Restore loads the snapshot that Raft has just received. It reads that from the store, since it needs its folder too.
func (r *replica) Restore(io.ReadCloser) error {
	if err := r.loadLatest(); err != nil {
		r.fail(err)
		return err
	}
	sleep.Wake(r.installed)
	return nil
}

// loadLatest replaces the state with the store's latest snapshot, or with an empty one if there is none.
func (r *replica) loadLatest() error {
	latest := r.snapshots.Latest()
	if latest.Index == 0 {
		return r.load(nil, "")
	}
	_, file, checkpoint, err := r.snapshots.OpenState(latest.ID)
	if err != nil {
		return fmt.Errorf("snapshot %s cannot be read: %w", latest.ID, err)
	}
	defer file.Close()
	counted := &byteCounter{}
	if err := r.load(io.TeeReader(file, counted), checkpoint); err != nil {
		return err
	}
	r.growth.setSnapshotSize(counted.bytes)
	// Raft sends a follower the size in the description, and the follower would wait for ever for the rest.
	if counted.bytes != latest.Size {
		return fmt.Errorf("snapshot %s is not of the size that its description gives", latest.ID)
	}
	return nil
}

// load replaces the state with a snapshot and its checkpoint, either of which may be missing. A failure leaves the old
// state as it was.
func (r *replica) load(source io.Reader, checkpoint string) error {
	db, disk, err := r.openArchive(checkpoint)
	if err != nil {
		return err
	}
	loaded := &State{db: db}
	if source == nil {
		loaded.Machine = fsm.New(disk)
	} else {
		loaded.Machine, err = fsm.RestoreTrusted(source, disk)
	}
	if err != nil {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
		return fmt.Errorf("cannot load a snapshot: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(loaded)
	r.publish()
	return nil
}

// replace closes the old state in the background, since a backup may still be reading it. The caller must hold the lock.
func (r *replica) replace(next *State) {
	old := r.state
	r.state = next
	// Nothing needs the old archive any more. If its folder cannot be removed, the next start tries again.
	r.closing.Go(func() { _ = old.Close() })
}

// close leaves an empty state for any call that comes late.
func (r *replica) close() {
	r.mu.Lock()
	r.replace(emptyState())
	r.mu.Unlock()
	r.closing.Wait()
}
