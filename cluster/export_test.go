package cluster

import (
	"errors"
	"math"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/ruchehq/ruche/fsm"
)

// Digest covers the whole state, the applied index included.
func (n *Node) Digest() string {
	view, _ := n.replica.view()
	defer view.Close()
	digest, _ := view.Digest()
	return digest
}

// Log returns the first and last index that the node keeps.
func (n *Node) Log() (first, last uint64) {
	first, _ = n.store.FirstIndex()
	return first, n.raft.LastIndex()
}

// Term is Raft's own.
func (n *Node) Term() uint64 {
	return n.raft.CurrentTerm()
}

// HoldingState runs f while nothing can be proposed or applied.
func (n *Node) HoldingState(f func()) {
	n.replica.mu.Lock()
	defer n.replica.mu.Unlock()
	f()
}

// Diverge changes this replica's state alone, as a fault in its memory would.
func (n *Node) Diverge() {
	n.HoldingState(func() { n.replica.state.Root().Serial += 1000 })
}

// Servers counts those in the node's own Raft configuration.
func (n *Node) Servers() int {
	return len(n.transport.Servers())
}

// SendSnapshot makes a leader send its latest to a node that may not need it.
func (n *Node) SendSnapshot(id string) (accepted bool, err error) {
	meta, state, err := n.store.Snapshots.Open(n.store.Snapshots.Latest().ID)
	if err != nil {
		return false, err
	}
	defer state.Close()
	to, self, response := n.transport.Servers()[id], []byte(serverOf(n.config.Self).Address), &raft.InstallSnapshotResponse{}
	err = n.transport.InstallSnapshot(to.ID, to.Address, &raft.InstallSnapshotRequest{
		RPCHeader:       raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(n.id), Addr: self},
		SnapshotVersion: meta.Version, Term: n.Term(), LastLogIndex: meta.Index, LastLogTerm: meta.Term, Size: meta.Size,
		Configuration: raft.EncodeConfiguration(meta.Configuration), ConfigurationIndex: meta.ConfigurationIndex,
	}, response, state)
	return response.Success, err
}

// TakeSnapshot takes one now.
func (n *Node) TakeSnapshot() error {
	return n.takeSnapshot(minTrailingEntries)
}

// HoldingSnapshots runs f while no snapshot can finish loading, as on a slow disk.
func (n *Node) HoldingSnapshots(f func()) {
	n.replica.growth.mu.Lock()
	defer n.replica.growth.mu.Unlock()
	f()
}

// KeepForFollowers bounds the bytes of log that the node keeps for them.
func (n *Node) KeepForFollowers(bytes int64) {
	n.catchUpLimit.Store(bytes)
}

// RememberedIndex is how far the node has been told that its own log had got.
func (n *Node) RememberedIndex() uint64 {
	return n.store.Marks.Of(n.id).Log.Index
}

// LoseEntriesAfter shortens a stopped node's log, as damage to Bolt's page links can.
func LoseEntriesAfter(dir string, index uint64) error {
	const keysPerEntry = 8
	bolt, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	if err != nil {
		return err
	}
	return errors.Join(bolt.DeleteRange((index+1)*keysPerEntry, math.MaxUint64), bolt.Close())
}

// Clock returns the cluster clock as this node has logged it, and as it last read it while it led.
func (n *Node) Clock() (logged, read time.Duration) {
	n.replica.read(func(m fsm.Machine) { logged = time.Duration(m.Root().ClockNs) })
	if reading := n.clockReading.Load(); reading != nil {
		read = reading.stamp
	}
	return logged, read
}

// HasPriority reports whether a request from a caller whose swarm is not known may use the renewals' lane.
func (n *Node) HasPriority(request *fsm.Request) bool {
	return n.hasPriority("", request)
}

// CheckArchive does this node's part of a verify.
func (n *Node) CheckArchive() error {
	return n.checkArchive(0, func(int64, int64) error { return nil })
}
