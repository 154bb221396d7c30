// Package cluster runs one node: hashicorp/raft, the state machine on top of it and, while the node leads, the epoch,
// the cluster clock, the proposer and the membership. The nodes also exchange reports, which need no leader.
//
// It opens no socket: it is handed its network. Its files on disk belong to internal/raftstore, and Raft's messages to
// internal/raftnet. docs/design.md says why each safety mechanism holds.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// closeGrace is how long a failed node waits for goroutines that may be stuck on its disk.
	closeGrace = 2 * time.Second
	// closeTimeout is how long a healthy node waits. It may have a snapshot to finish.
	closeTimeout = time.Minute
	pollInterval = 5 * time.Millisecond
)

// Config is what a node needs to run. None of it affects a command's result.
type Config struct {
	// Dir is a folder made by Bootstrap, BootstrapFromState or PrepareJoin.
	Dir string
	// Self is the node that the folder was made for, with its present addresses and build.
	Self    *store.Node
	Network Network
	// Seeds are peer addresses at which to look for members that have moved.
	Seeds  []string
	Logger hclog.Logger
	// ElectionTimeout is how long a follower waits for its leader. The default is 500 ms.
	ElectionTimeout time.Duration
	// SnapshotBytes is the least log growth that triggers a snapshot. The default is 8 MiB.
	SnapshotBytes int64
	// MinFreeBytes is the space that the disk must have beyond what a snapshot and compactions need. 0 turns the check off.
	MinFreeBytes uint64
	// Memory, if set, lets the node have new data refused when it nears its memory limit.
	Memory Memory
	// VerifyEvery is how often the nodes compare their states while this one leads. It also sets how often this node checks
	// its archive. 0 means never.
	VerifyEvery time.Duration
}

// Network connects the nodes. Its addresses have the form id@host:port.
type Network interface {
	raft.StreamLayer
	CAKeys
	// Exchange gives a report to a member and returns that member's. With no id, any member will do.
	Exchange(ctx context.Context, to wire.Peer, own *store.Report) (*store.Report, error)
}

// Node is one running member of a cluster.
type Node struct {
	id          string
	config      Config
	log         hclog.Logger
	raft        *raft.Raft
	store       *raftstore.Store
	transport   *raftnet.Transport
	replica     *replica
	reports     peerReports
	sentReports sentReports
	holdback    holdback
	auditor     auditor
	metrics     *metrics
	callers     callers
	memory      memoryState
	// replies counts the replies that have yet to be sent to their callers.
	replies    *fair.Budget
	staleReads *queue
	// These wake watchMemory, reconcileLoop and watchLeader, which sleep while nothing happens.
	memoryDue, reconcileDue, leaderSuspect chan struct{}
	// configMu is held during each change to Raft's configuration.
	configMu sync.Mutex
	// diskLow is about this node's disk. quorumDiskLow is set while the voters with disk space are fewer than a quorum.
	diskLow, quorumDiskLow atomic.Bool
	// lastReclaim is when a low disk last forced a snapshot, or was last not low. Only reportLoop uses it.
	lastReclaim time.Time
	// catchUpLimit, if a test sets it, replaces the bound that catchUpBytes works out.
	catchUpLimit atomic.Int64
	// refusedIn is the term whose leader has refused this node a connection, and not answered since.
	refusedIn     atomic.Uint64
	calendarClock calendarClock
	// clockReading is the latest reading of the cluster clock, from the last epoch that this node led.
	clockReading atomic.Pointer[clockReading]
	// confirmed is set once this node has coordinated, or a coordinator has reported to it as to a member.
	confirmed atomic.Bool
	// contested maps the id of a member that has never been heard from to when another node first asked for its name.
	contested sync.Map
	// proposer is set while this node coordinates an epoch.
	proposer atomic.Pointer[proposer]

	// ctx ends when the node is closed or has failed; its cause says which.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

var errClosed = errors.New("the node is closed")

// Open starts a node on its folder. It never creates a cluster.
func Open(config Config) (*Node, error) {
	n := &Node{id: config.Self.Id, config: config, log: cmp.Or(config.Logger, hclog.NewNullLogger()), metrics: newMetrics()}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.replies = fair.NewBudget(maxReplyBytes)
	n.staleReads = newQueue(n.replies)
	n.auditor.notify = make(chan struct{}, 1)
	n.memoryDue, n.reconcileDue, n.leaderSuspect = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	n.holdback.exchanged = make(chan struct{})
	var err error
	n.store, err = raftstore.Open(config.Dir, n.id, n.log, n.stop)
	if err != nil {
		return nil, err
	}
	n.store.OnAppend = func(took time.Duration) { n.metrics.fsync.Observe(took.Seconds()) }
	n.replica = newReplica(config.SnapshotBytes, n.stop)
	n.replica.snapshots = n.store.Snapshots
	if err := n.recoverState(); err != nil {
		return nil, errors.Join(err, n.closeStores())
	}
	n.auditor.requestedAt = time.Now()
	n.replica.awaitSynced, n.replica.onApply = n.store.AwaitSynced, n.applied
	if err := n.startRaft(); err != nil {
		// The store may already have stopped the node, with a more exact cause.
		n.stop(err)
		return nil, errors.Join(context.Cause(n.ctx), n.transport.Close(), n.closeStores())
	}
	n.running.Go(func() {
		// Raft gets no request until this node has had the chance to learn that it has lost data.
		n.exchangeAtStart()
		n.transport.Serve()
	})
	n.running.Go(func() { n.store.SaveMarksUntil(n.ctx, n.IsRemoved) })
	n.running.Go(func() { n.store.WatchWrites(n.ctx) })
	n.running.Go(n.leaderLoop)
	n.running.Go(n.serveStaleReads)
	n.running.Go(n.watchMemory)
	n.running.Go(n.snapshotLoop)
	n.running.Go(n.reportLoop)
	n.running.Go(n.watchLeader)
	n.running.Go(n.digestLoop)
	n.running.Go(n.checkLoop)
	n.running.Go(n.rotationLoop)
	return n, nil
}

func (n *Node) applied(m fsm.Machine, batch *store.Batch, applied fsm.Applied) {
	n.metrics.applied(batch, applied)
	n.wakeChecks()
	if batch.Audit {
		n.auditor.request(m.Index(), m.Snapshot(), batch.CheckArchive)
	}
}

// wakeChecks has the memory and the membership checked again. It is called at each entry, at news in a report,
// and at each round of reports, which covers whatever changes with neither.
func (n *Node) wakeChecks() {
	sleep.Wake(n.memoryDue)
	sleep.Wake(n.reconcileDue)
}

// Done is closed when the node has failed or been closed.
func (n *Node) Done() <-chan struct{} {
	return n.ctx.Done()
}

// Close stops the node. If it had failed, Close returns why, and what to do.
func (n *Node) Close() error {
	n.stop(errClosed)
	closed := make(chan error, 1)
	go func() {
		// Closing the transport first frees the goroutines that wait on peers.
		stopped := n.raft.Shutdown()
		err := errors.Join(n.transport.Close(), stopped.Error())
		n.running.Wait()
		closed <- errors.Join(err, n.closeStores())
	}()
	return awaitClosed(closed, context.Cause(n.ctx))
}

// closeStores closes the archive first, because closing the log lets another process have the folder.
func (n *Node) closeStores() error {
	n.auditor.close()
	n.replica.close()
	return errors.Join(os.RemoveAll(filepath.Join(n.config.Dir, WorkFolder)), n.store.Close())
}

// awaitClosed bounds the wait for a node to close, because a hung disk would make it endless.
func awaitClosed(closed <-chan error, cause error) error {
	if !errors.Is(cause, errClosed) {
		select {
		case <-closed:
		case <-time.After(closeGrace):
		}
		return cause
	}
	select {
	case err := <-closed:
		return err
	case <-time.After(closeTimeout):
		return fmt.Errorf("the node has not stopped after %v; check its disk", closeTimeout)
	}
}

// Header describes the state that this node has applied. It does not wait for an entry that is being applied.
// The caller must not change it.
func (n *Node) Header() *api.Header {
	return n.replica.header.Load()
}

// Knows reports whether this node's state has a working token with this hash.
func (n *Node) Knows(credential []byte) (known bool) {
	now := fsm.Time{WallMs: n.calendarMs()}
	n.replica.read(func(m fsm.Machine) { known = m.IsValidCredential(credential, now) })
	return known
}

// StateFrom returns this node's state, once that includes a log entry. It returns nil if ctx ends first.
// The caller must close it.
func (n *Node) StateFrom(ctx context.Context, index uint64) (*fsm.Snapshot, uint64) {
	if !n.poll(ctx, func() bool { return n.index() >= index }) {
		return nil, 0
	}
	return n.replica.view()
}

func (n *Node) index() (index uint64) {
	n.replica.read(func(m fsm.Machine) { index = m.Index() })
	return index
}

// poll reports whether a condition became true before ctx ended or the node stopped.
func (n *Node) poll(ctx context.Context, holds func() bool) bool {
	for !holds() {
		if !sleep.For(ctx, pollInterval) || n.ctx.Err() != nil {
			return false
		}
	}
	return true
}

// Leader returns the other node that this one takes for the leader, or false if there is none.
func (n *Node) Leader() (wire.Peer, bool) {
	address, id := n.raft.LeaderWithID()
	return wire.ParsePeer(string(address)), id != "" && string(id) != n.id
}

// LeaderChanges returns a channel that gets a signal after each change of Leader, for as long as the node runs.
func (n *Node) LeaderChanges() <-chan struct{} {
	changed := make(chan struct{}, 1)
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			sleep.Wake(changed)
		}
		return false
	}))
	return changed
}
