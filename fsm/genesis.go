package fsm

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// GenesisIndex is where a cluster's state begins in its log, after Raft's first configuration.
	GenesisIndex = 2
	// restoreGap is more revisions than a cluster can have used since its backup.
	restoreGap = 1 << 40
)

// Genesis returns a cluster's first batch, which belongs to epoch 1. Any other founders must have the first one's level.
func Genesis(clusterID, caHash string, operator []byte, first *store.Node, others ...*store.Node) *store.Batch {
	limits := defaultLimits()
	if first.GetLevel() < 2 {
		limits = level1Limits()
	}
	return &store.Batch{
		Format: store.FormatAt(first.GetLevel()), Epoch: 1, Begin: first.GetId(), Committed: GenesisIndex,
		Genesis: &store.Genesis{ClusterId: clusterID, CaHash: caHash, Operator: operator, Node: first, Others: others, Limits: limits},
	}
}

func (m *machine) initCluster(genesis *store.Genesis) {
	m.root.Limits, m.root.Level = genesis.Limits, genesis.Node.Level
	m.takeIdentity(genesis)
	m.swarms.Put(&store.Swarm{Name: defaultSwarm})
}

func (m *machine) takeIdentity(genesis *store.Genesis) {
	m.root.ClusterId, m.root.CaHash, m.root.Operator = genesis.ClusterId, genesis.CaHash, genesis.Operator
	m.nodes.Put(genesis.Node)
	for _, other := range genesis.Others {
		m.nodes.Put(other)
	}
}

func (m *machine) ResetForNewCluster(genesis *store.Genesis, now time.Time, keepTokens bool) {
	m.meter = table.NewMeter(table.NoLimit)
	m.nodes.Clear()
	m.removed.Clear()
	m.invites.Clear()
	m.signIns.Clear()
	m.calls.Clear()
	m.clients.Clear()
	m.waiters.Clear()
	m.eventChunks.Clear()
	m.takeIdentity(genesis)
	m.root.Authority = nil

	root := m.root
	age := uint64(max(now.Sub(time.UnixMilli(root.WallMs)), 0).Microseconds())
	// A backup of feature level 1 has no calendar time, so none has passed for it.
	m.moveClocks(Time{WallMs: now.UnixMilli()})
	m.beginAsCluster("").setLevel(genesis.Node.Level)
	m.dropLevel1Indexes()
	root.Index, root.Coordinator, root.RestoredNs, root.TokensHeld = GenesisIndex, genesis.Node.Name, m.now(), !keepTokens
	m.retention.limits = nil
	root.Epoch = max(root.Epoch+1+age/1e6, uint64(max(now.Unix(), 0)))
	root.Revision = max(root.Revision+restoreGap+age, uint64(max(now.UnixMicro(), 0)))
	root.Horizon = root.Revision
	for _, swarm := range m.swarms.Keys() {
		m.eventLogs[swarm] = &eventlog.Log{Compacted: root.Revision}
	}
	for _, lease := range m.leases.Values() {
		t := m.beginAsCluster(lease.Swarm)
		t.endLease(lease, ending{cause: "the cluster was restored from a backup", imposed: true})
		t.commitChanges()
	}
	m.markRestored()
	m.undo.Commit()
}

func (m *machine) markRestored() {
	for _, agent := range m.agents.Values() {
		agent = proto.CloneOf(agent)
		agent.Restored = true
		m.agents.Put(agent)
	}
	for _, enrolment := range m.enrolments.Values() {
		enrolment = proto.CloneOf(enrolment)
		enrolment.Restored = true
		m.enrolments.Put(enrolment)
	}
}
