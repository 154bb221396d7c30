package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

// replica is the state machine as Raft's FSM, with the lock that guards it.
type replica struct {
	mu      sync.Mutex
	machine fsm.Machine
	// previousEpoch is the one that the present epoch followed. mu guards it too.
	previousEpoch uint64
	// calendarMs is the calendar time of the last entry.
	calendarMs atomic.Int64
	header     atomic.Pointer[api.Header]
	growth     logGrowth
	fail       func(error)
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
		machine: fsm.New(),
		growth:  logGrowth{minBytes: cmp.Or(snapshotBytes, defaultSnapshotBytes), due: make(chan struct{}, 1)},
		fail:    fail, awaitSynced: func(uint64) error { return nil },
	}
	r.header.Store(r.machine.Header())
	return r
}

func (r *replica) read(use func(fsm.Machine)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(r.machine)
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
	r.growth.add(len(entry.Data))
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
	if entry.Index <= r.machine.Index() {
		return fsm.Applied{Rejected: true}, nil
	}
	var applied fsm.Applied
	if own := r.proposed.Load(); own != nil && bytes.Equal(own.data, entry.Data) {
		applied, err = r.machine.Apply(entry.Index, entry.Term, batch, own.requests...)
	} else {
		applied, err = r.machine.ApplyAsFollower(entry.Index, entry.Term, batch)
	}
	r.publish()
	if err == nil && r.onApply != nil {
		r.onApply(r.machine, batch, applied)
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
	header := r.machine.Header()
	before := r.header.Swap(header)
	if before.Epoch != header.Epoch {
		r.previousEpoch = before.Epoch
	}
	r.calendarMs.Store(r.machine.Root().WallMs)
}

func (r *replica) view() (state *fsm.Snapshot, index uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machine.Snapshot(), r.machine.Index()
}

// Snapshot only captures a view of the state, because Raft applies nothing while it runs.
func (r *replica) Snapshot() (raft.FSMSnapshot, error) {
	state, _ := r.view()
	return &snapshot{state, &r.growth}, nil
}

func (r *replica) Restore(source io.ReadCloser) error {
	err := r.load(source)
	if err != nil {
		r.fail(err)
	}
	return err
}

// load replaces the state with a snapshot. A failure leaves the old state as it was.
func (r *replica) load(source io.Reader) error {
	counted := &byteCounter{}
	machine, err := fsm.RestoreTrusted(io.TeeReader(source, counted))
	if err != nil {
		return fmt.Errorf("cannot load a snapshot: %w", err)
	}
	r.growth.setSnapshotSize(counted.bytes)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.machine = machine
	r.publish()
	return nil
}
