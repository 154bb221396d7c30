package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/store"
)

// rules holds the behaviour that differs between feature levels. Until a cluster's level is raised, each entry must do
// exactly what it does on the earlier build. Level 1's versions are in the files named level1.
type rules struct {
	// handlers replace the operations of the same names.
	handlers map[string]*operation
	admit    func(*Request) *api.Error

	budget                 func(*tx) int
	entryBudget, softLimit int

	calendarAt func(*machine, Time) int64
	beginEpoch func(*machine)
	timers     []timer
	makeRoom   func(*tx)

	beforeSend func(*tx, *store.Message) *api.Error
	followedUp func(*tx, *api.SendRequest) *store.Delivery
	trackJob   func(*tx, name)
	checkClaim func(*tx, *api.ClaimRequest, []*store.Resource) *api.Error
	// namesFile reports whether a claim's path is a file by its name alone.
	namesFile func(pattern string) bool
	// isSenderOf reports whether the caller may review a delivery's late results, as the sender of the work.
	isSenderOf       func(t *tx, delivery uint64) bool
	checkpointAuthor func(*tx) string

	checkOutcome func(*api.FinishRequest) *api.Error
	isolate      func(*tx, *store.Delivery) int

	checkQuota    func(t *tx, before usage) *api.Error
	maxInlineBody int
	recordWrite   func(t *tx, w write, revision uint64, replaced *store.Entry)
	trimEvents    func(*tx, *eventlog.Log)
	watchWall     func(*machine)
	// conflictNotKept returns the refusal for a conflicting write when there is no room to store the conflict.
	conflictNotKept func(lost, full *api.Error) *api.Error
}

var currentRules, level1Rules rules

// The functions refer to the rules, so plain initialisers would be an initialisation cycle.
func init() {
	currentRules = rules{
		admit:            func(*Request) *api.Error { return nil },
		budget:           (*tx).requestBudget,
		entryBudget:      EntryBudget,
		softLimit:        commandSoftLimit,
		calendarAt:       (*machine).calendarAt,
		beginEpoch:       func(m *machine) { m.root.EpochBeganNs = m.now() },
		timers:           allTimers(),
		makeRoom:         (*tx).makeRoom,
		beforeSend:       (*tx).addToJob,
		followedUp:       (*tx).followedUp,
		trackJob:         (*tx).trackJob,
		checkClaim:       (*tx).checkClaim,
		namesFile:        glob.NamesFile,
		isSenderOf:       (*tx).isSenderOf,
		checkpointAuthor: func(t *tx) string { return t.actor },
		checkOutcome:     checkOutcome,
		isolate:          (*tx).isolate,
		checkQuota:       (*tx).checkQuotas,
		maxInlineBody:    maxInlineBody,
		recordWrite:      (*tx).recordWrite,
		trimEvents:       (*tx).trimEvents,
		watchWall:        (*machine).watchWall,
		conflictNotKept:  conflictNotKept,
	}
	level1Rules = newLevel1Rules()
}

func (m *machine) rules() *rules {
	if m.root.Level < 2 {
		return &level1Rules
	}
	return &currentRules
}
