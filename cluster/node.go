// Package cluster runs one node: hashicorp/raft and its storage, the state
// machine on top, and, while the node leads, the epoch, the cluster clock and
// the proposer.
//
// It opens no socket; it is handed its network.
//
// Later releases keep its exported names, but not the internal types that some
// of them use. It serves Ruche's own commands; programs use package client.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	defaultElectionTimeout = 500 * time.Millisecond
	// Raft counts these in entries, and ours hold up to maxBatchBytes each.
	maxAppendEntries = 16
	cachedEntries    = 64
	// closeGrace is how long a failed node waits for goroutines that may be stuck on its disk.
	closeGrace = 2 * time.Second
	// closeLimit is how long any other waits. It may have a snapshot to finish.
	closeLimit = time.Minute
	pollEvery  = 5 * time.Millisecond
)

// Config is what a node needs to run. None of it affects a command's result.
type Config struct {
	// Dir is a folder made by Found or Prepare.
	Dir string
	// Self is the node that the folder was made for, with its present addresses and build.
	Self    *store.Node
	Network Network
	// Seeds are peer addresses at which to look for members that have moved.
	Seeds  []string
	Logger hclog.Logger
	// ElectionTimeout is how long a follower waits for its leader. The default is 500 ms.
	ElectionTimeout time.Duration
	// SnapshotBytes is the least log growth that triggers a snapshot. The default is 64 MiB.
	SnapshotBytes int64
	// MinFreeBytes is the room that the disk must have beyond that for a snapshot. 0 turns the check off.
	MinFreeBytes uint64
	// Memory, if set, lets the node have new data refused when it nears its memory limit.
	Memory Memory
	// VerifyEvery is how often the nodes compare their states while this one leads. 0 means never.
	VerifyEvery time.Duration
}

// Network connects the nodes. Its addresses have the form id@host:port.
type Network interface {
	raft.StreamLayer
	// Exchange gives a report to a member and returns that member's. With no id, any member will do.
	Exchange(ctx context.Context, to wire.Peer, own *store.Report) (*store.Report, error)
}

// Node is one running member of a cluster.
type Node struct {
	id       string
	config   Config
	log      hclog.Logger
	raft     *raft.Raft
	storage  *storage
	replica  *replica
	peers    *peers
	roll     roll
	holdback holdback
	auditor  auditor
	metrics  *metrics
	callers  callers
	memory   memoryState
	// replies counts what callers have yet to be sent.
	replies    *fair.Budget
	staleReads *queue
	// changing is held over each change to Raft's configuration.
	changing sync.Mutex
	// diskLow is about this node's disk. While cramped is set, too few have room for new data.
	diskLow, cramped atomic.Bool
	// refusedIn is the term whose leader has refused this node a connection, and not answered since.
	refusedIn atomic.Uint64
	wallClock wallClock
	// clockReading is from the last epoch that this node led.
	clockReading atomic.Pointer[clockReading]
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
	n := &Node{id: config.Self.Id, config: config, log: config.Logger, metrics: newMetrics()}
	n.replies = fair.NewBudget(maxReplyBytes)
	n.staleReads = newQueue(n.replies)
	if n.log == nil {
		n.log = hclog.NewNullLogger()
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	var err error
	if n.storage, err = openStorage(config.Dir, n.id, n.log, n.stop); err != nil {
		return nil, err
	}
	n.replica = newReplica(config.SnapshotBytes, n.stop)
	if err := n.recall(); err != nil {
		return nil, errors.Join(err, n.storage.Close())
	}
	n.auditor.init()
	n.storage.appended, n.replica.watch = n.metrics.appended, n.applied
	n.holdback.asked = make(chan struct{})
	n.peers = newPeers(n.ctx, redirected{config.Network, n.locate}, n.log)
	n.peers.self, n.peers.rules = n.id, n
	n.replica.awaitWritten, n.peers.writtenOf = n.storage.awaitWritten, n.storage.writtenOf
	n.peers.nameOf = func(id raft.ServerID) string { return cmp.Or(n.roll.of(string(id)).GetNode().GetName(), string(id)) }
	if err := n.startRaft(); err != nil {
		n.stop(err)
		return nil, errors.Join(err, n.peers.Close(), n.storage.Close())
	}
	n.running.Go(func() {
		// Raft gets no request until then.
		n.askPeers()
		n.peers.screen(n.storage)
	})
	n.running.Go(func() { n.peers.marks.keepSaved(n.ctx, &n.storage.facts, n.IsRemoved) })
	n.running.Go(n.lead)
	n.running.Go(n.serveStaleReads)
	n.running.Go(n.watchMemory)
	n.running.Go(n.takeSnapshots)
	n.running.Go(n.callRoll)
	n.running.Go(n.watchLeader)
	n.running.Go(n.takeDigests)
	n.running.Go(func() { n.storage.watch(n.ctx) })
	return n, nil
}

func (n *Node) applied(m fsm.Machine, batch *store.Batch, applied fsm.Applied) {
	n.metrics.applied(batch, applied)
	if batch.Audit {
		n.auditor.request(m.Index(), m.Snapshot())
	}
}

func (n *Node) electionTimeout() time.Duration {
	return cmp.Or(n.config.ElectionTimeout, defaultElectionTimeout)
}

func (n *Node) startRaft() error {
	if err := n.peers.marks.load(&n.storage.facts); err != nil {
		return n.storage.damaged(err)
	}
	logs := retainingLog{n.storage.cached, n.limitCompaction}
	stable := runningFacts{&n.storage.facts, n.peers.LocalAddr(), n.isHeldBack}
	config, timeout := raft.DefaultConfig(), n.electionTimeout()
	config.LocalID = raft.ServerID(n.id)
	config.Logger = quiet(n.log.Named("raft"))
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	config.MaxAppendEntries = maxAppendEntries
	// takeSnapshots decides, by bytes.
	config.SnapshotThreshold = 1 << 62
	// recall has done it.
	config.NoSnapshotRestoreOnStart = true
	config.NoLegacyTelemetry = true
	// NewRaft panics, or our storage ends its goroutine, if the log is damaged.
	started := make(chan struct{})
	go func() {
		defer close(started)
		defer func() {
			if cause := recover(); cause != nil {
				n.stop(n.storage.damaged(fmt.Errorf("its log and snapshot do not meet: %v", cause)))
			}
		}()
		var err error
		n.raft, err = raft.NewRaft(config, n.replica, logs, stable, n.storage.snapshots, n.peers)
		if err != nil {
			n.stop(n.storage.damaged(err))
		}
	}()
	<-started
	if n.raft == nil {
		return context.Cause(n.ctx)
	}
	n.peers.raft.Store(n.raft)
	return nil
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
		err := errors.Join(n.peers.Close(), stopped.Error())
		n.running.Wait()
		closed <- errors.Join(err, n.storage.Close())
	}()
	return awaitClosed(closed, context.Cause(n.ctx))
}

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
	case <-time.After(closeLimit):
		return fmt.Errorf("the node has not stopped after %v; check its disk", closeLimit)
	}
}

// Header describes the state that this node has applied. It does not wait for an entry that is being applied.
// The caller must not change it.
func (n *Node) Header() *api.Header {
	return n.replica.header.Load()
}

// Knows reports whether this node's state has a working token with this hash.
func (n *Node) Knows(credential []byte) (known bool) {
	now := fsm.Time{WallMs: n.wallMs()}
	n.replica.read(func(m fsm.Machine) { known = m.Knows(credential, now) })
	return known
}

// StateFrom returns this node's state, once that includes a log entry. It returns nil if ctx ends first.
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

// poll reports whether a condition came to hold before ctx ended or the node stopped.
func (n *Node) poll(ctx context.Context, holds func() bool) bool {
	for !holds() {
		if !sleep.For(ctx, pollEvery) || n.ctx.Err() != nil {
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

// await returns a future's error. A future can hang for ever once Raft has shut down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
