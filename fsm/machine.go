package fsm

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// machine is hidden behind the Machine interface, and exported functions that mention it are marked noinline. Otherwise
// every importer could see its generic tables, and would compile them again.
type machine struct {
	root *store.Root
	tables
	indexes
	archive *archive.Archive
	usage   map[string]usage
	// archivedUsage holds the part of each swarm's usage that is not live.
	archivedUsage *table.Tally[string]
	eventLogs     map[string]*eventlog.Log
	retention     retentionSchedule
	// reported sums the usage that each queue's tasks have reported, for metrics.
	reported map[name][]*store.Amount
	// level1 is nil from feature level 2 on.
	level1 *level1Indexes
	meter  table.Meter
	// wantedSum is the sum of the archive that the machine's snapshot left out, if it left one out.
	wantedSum uint64
	// eventTime caches root.WallMs as a message, which saves an allocation for each event.
	eventTime *timestamppb.Timestamp

	// The remaining fields describe the batch being applied. events holds those of the uncommitted transaction.
	undo     table.UndoLog
	events   eventlog.Buffer
	topics   []Topic
	expiries Expiries
	// noReplies is set on a follower, where nobody waits for the results.
	noReplies bool
}

func newMachine(disk archive.Disk) *machine {
	m := &machine{
		archive:   archive.New(disk, HashArchived),
		root:      &store.Root{Limits: &store.Limits{}},
		usage:     map[string]usage{},
		eventLogs: map[string]*eventlog.Log{},
		meter:     table.NewMeter(table.NoLimit),
	}
	m.initTables()
	m.initArchive()
	m.initIndexes()
	m.initQuotas()
	m.initReported()
	m.initLevel1()
	return m
}

func (m *machine) Apply(index, term uint64, batch *store.Batch, prepared ...*Request) (Applied, error) {
	if !store.CanRead(batch.GetFormat()) {
		return Applied{}, fmt.Errorf("log entry %d has format %d, and this build reads up to format %d; %w",
			index, batch.GetFormat(), store.Format, ErrTooNew)
	}
	if err := checkLevel(m.root); err != nil {
		return Applied{}, err
	}
	// Decode every command first, so that a batch which cannot be read changes nothing.
	ops, messages := make([]*operation, len(batch.GetCommands())), make([]request, len(batch.GetCommands()))
	for i, command := range batch.GetCommands() {
		if len(prepared) > 0 {
			ops[i], messages[i] = operations[prepared[i].Operation], prepared[i].message
			continue
		}
		var err error
		ops[i], messages[i], err = decode(command)
		if err != nil {
			return Applied{}, fmt.Errorf("log entry %d: %w; %w", index, err, ErrTooNew)
		}
	}
	m.root.Index = index
	if !m.enterEpoch(term, batch) {
		return m.reject(batch), nil
	}
	m.moveClocks(timeOf(batch))
	m.rules().watchWall(m)
	if batch.GetBegin() != "" {
		m.rules().beginEpoch(m)
	}
	m.topics, m.expiries = make([]Topic, 0, len(m.topics)), Expiries{}
	cost := m.sweep(len(batch.GetCommands()))

	results := make([]Result, len(batch.GetCommands()))
	t, spent := &tx{}, 0
	for i, command := range batch.GetCommands() {
		if spent >= m.rules().entryBudget {
			results[i].Deferred = true
			continue
		}
		*t = *m.begin(ops[i], messages[i])
		m.meter = table.NewMeter(m.rules().softLimit)
		results[i] = t.runCommand(command, messages[i])
		results[i].Cost = m.meter.Used
		spent += m.meter.Used
	}
	m.dropLevel1Indexes()
	m.tidy()
	return Applied{Results: results, Changed: m.topics, Expiries: m.expiries, Cost: cost + spent}, nil
}

func (m *machine) ApplyAsFollower(index, term uint64, batch *store.Batch) (Applied, error) {
	m.noReplies = true
	defer func() { m.noReplies = false }()
	return m.Apply(index, term, batch)
}

func checkLevel(root *store.Root) error {
	if root.Level > store.Level {
		return fmt.Errorf("the cluster is at feature level %d, and this build has only %d; %w", root.Level, store.Level, ErrTooNew)
	}
	return nil
}

func (m *machine) Root() *store.Root {
	return m.root
}

func (m *machine) Index() uint64 {
	return m.root.Index
}

// enterEpoch reports whether the batch's epoch is the Raft term that it was stored under. Without this check, a deposed
// leader that is elected again could commit a batch that it built in its earlier term.
func (m *machine) enterEpoch(term uint64, batch *store.Batch) bool {
	if batch.GetEpoch() != term || term < m.root.Epoch {
		return false
	}
	if genesis := batch.GetGenesis(); genesis != nil && m.root.ClusterId == "" {
		m.initCluster(genesis)
	}
	if node := m.nodes.Get(batch.GetBegin()); node != nil {
		m.root.Epoch, m.root.Coordinator = term, node.Name
	}
	return m.root.Epoch == term
}

func (m *machine) reject(batch *store.Batch) Applied {
	results := make([]Result, len(batch.GetCommands()))
	for i := range results {
		results[i].Err = refuse.With(api.ReasonNoCoordinator,
			"the coordinator of epoch %d was replaced before this committed; try again", batch.GetEpoch())
	}
	return Applied{Rejected: true, Results: results}
}

func (m *machine) Header() *api.Header {
	return &api.Header{
		ClusterId:   m.root.ClusterId,
		Coordinator: m.root.Coordinator,
		Epoch:       m.root.Epoch,
		Revision:    m.root.Revision,
		Membership:  m.root.Membership,
	}
}
