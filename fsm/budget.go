package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The meter bounds the work of each request and each log entry. Tables and indexes charge it themselves, so a handler
// cannot forget to. The counts decide results: changing a cost, a budget, or what a handler reads needs a new feature level.

// These are the costs that package table does not charge, in its units.
const (
	eventCost   = 60
	commandCost = 200
	// overlapCost is for comparing two resources, in addition to the steps of the match.
	overlapCost       = 120
	matchStepsPerUnit = 2
)

const (
	// EntryBudget is the cost after which a log entry starts no more commands.
	EntryBudget = 4_000_000
	// requestBudget is the most that one request may cost. It fits a message with 10,000 recipients and as many prerequisites.
	requestBudget = 8_500_000
	// largeBudget is for the few operations that need more, such as a takeover of the 10,000 tasks that a lease can hold.
	largeBudget = 12_000_000
	// commandSoftLimit is the cost after which a command leaves the rest of its cleanup to later entries.
	commandSoftLimit = 1_500_000
	// readSoftLimit is the cost after which a list ends its page.
	readSoftLimit = 1_000_000
)

// requestBudget grows with the limit on recipients, so that a Send to that many fits.
func (t *tx) requestBudget() int {
	return cmp.Or(t.op.budget, requestBudget) * int(max(t.limits().Recipients, defaultRecipients)) / defaultRecipients
}

// runWithBudget runs a request, and refuses it as soon as it passes its budget.
func (t *tx) runWithBudget(budget int, message request) (response proto.Message, err *api.Error) {
	aborted := t.meter.WithBudget(budget, func() { response, err = t.runGuarded(message) })
	if !aborted {
		return response, err
	}
	t.pendingConflicts, t.lateUsage, t.waitOn, t.blocked = nil, nil, nil, nil
	return nil, refuse.With(api.ReasonTooLarge, "this %s needs more work than one request may take; %s", t.op.name,
		cmp.Or(t.op.ifTooLarge, "split it, or use fewer and simpler recipients, prerequisites and patterns"))
}
