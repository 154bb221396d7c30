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

// replica adapts the state machine to Raft, and guards it.
type replica struct {
	mu      sync.Mutex
	machine fsm.Machine
	// previousEpoch is the one that the present epoch followed. mu guards it too.
	previousEpoch uint64
	// wallMs is that of the last entry.
	wallMs atomic.Int64
	header atomic.Pointer[api.Header]
	growth growth
	fail   func(error)
	// proposed is the entry that this node waits for, if it leads.
	proposed atomic.Pointer[proposal]
	// awaitWritten holds back an entry until this node's own disk has it.
	awaitWritten func(index uint64) error
	// watch, if set, sees the state just after each entry that Raft applies.
	watch func(fsm.Machine, *store.Batch, fsm.Applied)
}

// proposal is an entry's data, and the requests of its commands.
type proposal struct {
	data     []byte
	requests []*fsm.Request
}

func newReplica(snapshotBytes int64, fail func(error)) *replica {
	r := &replica{
		machine: fsm.New(),
		growth:  growth{least: cmp.Or(snapshotBytes, defaultSnapshotBytes), due: make(chan struct{}, 1)},
		fail:    fail, awaitWritten: func(uint64) error { return nil },
	}
	r.header.Store(r.machine.Header())
	return r
}

func (r *replica) read(use func(fsm.Machine)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(r.machine)
}

// Apply returns a *fsm.Applied. It does not return from an entry that it
// cannot read, because Raft would go on to the next.
func (r *replica) Apply(entry *raft.Log) any {
	var applied fsm.Applied
	err := r.awaitWritten(entry.Index)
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
		applied, err = r.machine.Follow(entry.Index, entry.Term, batch)
	}
	r.publish()
	if err == nil && r.watch != nil {
		r.watch(r.machine, batch, applied)
	}
	return applied, err
}

// publish copies out what others need without waiting for the lock.
func (r *replica) publish() {
	header := r.machine.Header()
	if before := r.header.Swap(header); before.Epoch != header.Epoch {
		r.previousEpoch = before.Epoch
	}
	r.wallMs.Store(r.machine.Root().WallMs)
}

func (r *replica) view() (state *fsm.Snapshot, index uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machine.Snapshot(), r.machine.Index()
}

// Snapshot holds up Apply, so it only captures a view.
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

// load builds the new state aside, so that a failure leaves the old whole.
func (r *replica) load(source io.Reader) error {
	counted := &counter{}
	machine, err := fsm.RestoreOwn(io.TeeReader(source, counted))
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
