package cluster

import (
	"errors"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/fsm"
)

// Digest covers the whole state, the applied index included.
func (n *Node) Digest() string {
	view, _ := n.replica.view()
	digest, _ := view.Digest()
	return digest
}

// Log returns the first and last index that the node keeps.
func (n *Node) Log() (first, last uint64) {
	first, _ = n.storage.FirstIndex()
	return first, n.raft.LastIndex()
}

// Term is Raft's own.
func (n *Node) Term() uint64 {
	return n.raft.CurrentTerm()
}

// HoldingState runs f while nothing can be sealed or applied.
func (n *Node) HoldingState(f func()) {
	n.replica.mu.Lock()
	defer n.replica.mu.Unlock()
	f()
}

// Diverge changes this replica's state alone, as a fault in its memory would.
func (n *Node) Diverge() {
	n.HoldingState(func() { n.replica.machine.Root().Serial += 1000 })
}

// Servers counts those in the node's own Raft configuration.
func (n *Node) Servers() int {
	return len(n.servers())
}

// SendSnapshot makes a leader send its latest to a node that may not need it.
func (n *Node) SendSnapshot(id string) (accepted bool, err error) {
	meta, state, err := n.storage.snapshots.Open(n.storage.snapshots.latest().ID)
	if err != nil {
		return false, err
	}
	defer state.Close()
	to, self, response := n.servers()[id], []byte(addressOf(n.config.Self)), &raft.InstallSnapshotResponse{}
	err = n.peers.InstallSnapshot(to.ID, to.Address, &raft.InstallSnapshotRequest{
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

// HoldingSnapshots runs f while no snapshot can be completed, as on a slow disk.
func (n *Node) HoldingSnapshots(f func()) {
	n.storage.snapshots.closing.Lock()
	defer n.storage.snapshots.closing.Unlock()
	f()
}

// KeepForFollowers bounds the bytes of log that the node keeps for them.
func (n *Node) KeepForFollowers(bytes int64) {
	n.peers.followers.limit.Store(bytes)
}

// RememberedIndex is how far the node has been told that its own log had got.
func (n *Node) RememberedIndex() uint64 {
	return n.peers.marks.of(n.id).log.index
}

// LoseEntriesAfter shortens a stopped node's log, as damage to Bolt's page links can.
func LoseEntriesAfter(dir string, index uint64) error {
	s, err := openLog(dir, func(error) {})
	if err != nil {
		return err
	}
	return errors.Join(s.bolt.DeleteRange((index+1)*keysPerEntry, math.MaxUint64), s.Close())
}

// Clock returns the cluster clock as this node has logged it, and as it last read it while it led.
func (n *Node) Clock() (logged, read time.Duration) {
	n.replica.read(func(m fsm.Machine) { logged = time.Duration(m.Root().ClockNs) })
	if reading := n.clockReading.Load(); reading != nil {
		read = reading.stamp
	}
	return logged, read
}
