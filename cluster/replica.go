package cluster

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

// replica adapts the state machine to Raft, and guards it.
type replica struct {
	mu      sync.RWMutex
	machine *fsm.Machine
	growth  growth
	fail    func(error)
}

func newReplica(snapshotBytes int64, fail func(error)) *replica {
	return &replica{
		machine: fsm.New(),
		growth:  growth{least: cmp.Or(snapshotBytes, defaultSnapshotBytes), due: make(chan struct{}, 1)},
		fail:    fail,
	}
}

func (r *replica) read(use func(*fsm.Machine)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	use(r.machine)
}

// Apply returns an fsm.Applied. It does not return from an entry that it
// cannot read, because Raft would go on to the next.
func (r *replica) Apply(entry *raft.Log) any {
	applied, err := r.apply(entry)
	if err != nil {
		r.fail(err)
		runtime.Goexit()
	}
	r.growth.add(len(entry.Data))
	return applied
}

func (r *replica) apply(entry *raft.Log) (fsm.Applied, error) {
	var batch store.Batch
	if err := proto.Unmarshal(entry.Data, &batch); err != nil {
		return fsm.Applied{}, fmt.Errorf("log entry %d cannot be read: %w; upgrade ruche", entry.Index, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machine.Apply(entry.Index, entry.Term, &batch)
}

// Snapshot holds up Apply, so it only captures a view.
func (r *replica) Snapshot() (raft.FSMSnapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &snapshot{r.machine.Snapshot(), &r.growth}, nil
}

// Restore builds the new state aside, so that a failure leaves the old whole.
func (r *replica) Restore(source io.ReadCloser) error {
	counted := &counter{}
	machine, err := fsm.Restore(io.TeeReader(source, counted))
	if err != nil {
		r.fail(fmt.Errorf("cannot load a snapshot: %w", err))
		return err
	}
	r.growth.setSnapshotSize(counted.bytes)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.machine = machine
	return nil
}
