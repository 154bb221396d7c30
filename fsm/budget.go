package fsm

import (
	"cmp"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The tables and indexes charge the meter for all that they do, so a handler cannot forget to. Work is
// counted, never timed, and so is the same on every replica. The counts decide results: changing a
// cost or a budget, or what a handler reads, needs a new feature level.

// The costs, in units of about 10 ns on a small server.
const (
	// stepCost is for an element of an index or a list.
	stepCost    = 2
	readCost    = 40
	eventCost   = 60
	commandCost = 200
	writeCost   = 200
	// partCost is added to a write for each part of the record that has index entries of its own.
	partCost = 100
	// overlapCost is for comparing two resources, apart from the steps of the match.
	overlapCost       = 120
	matchStepsPerUnit = 2
	bytesPerUnit      = 8
)

const (
	// EntryBudget is the work after which an entry starts no more commands.
	EntryBudget = 4_000_000
	// requestBudget is the most that one request may need. It fits a message with 10,000 recipients and as many prerequisites.
	requestBudget = 8_500_000
	// largeBudget is for the few operations that need more, such as a takeover of the 10,000 tasks that a lease can hold.
	largeBudget = 12_000_000
	// commandShare is the work after which a command leaves its cleanup to later entries.
	commandShare = 1_500_000
	// readShare is the work after which a list ends its page.
	readShare = 1_000_000
	noLimit   = math.MaxInt / 2
)

// meter counts the work of one request, or of one kind of timer.
type meter struct {
	used int
	// Past limit, the request is refused. Past share, work that can be done later stops.
	limit, share int
}

var unlimited = meter{limit: noLimit, share: noLimit}

// overBudget unwinds a handler, as far as withinBudget.
type overBudget struct{}

func (m *meter) start(share int) {
	*m = meter{limit: noLimit, share: share}
}

// charge may not return, so it must come before the change that it is for, and never from a table's hook.
func (m *meter) charge(cost int) {
	m.used += cost
	if m.used > m.limit {
		panic(overBudget{})
	}
}

func (m *meter) hasShare() bool {
	return m.used < m.share
}

// requestBudget grows with the limit on recipients, so that a Send to that many fits.
func (t *tx) requestBudget() int {
	return cmp.Or(t.op.budget, requestBudget) * int(max(t.limits().Recipients, defaultRecipients)) / defaultRecipients
}

// withinBudget refuses a request at the moment that it passes its budget.
func (t *tx) withinBudget(budget int, run func() (proto.Message, *api.Error)) (response proto.Message, err *api.Error) {
	t.meter.limit = t.meter.used + budget
	defer func() {
		t.meter.limit = noLimit
		switch cause := recover().(type) {
		case nil:
		case overBudget:
			t.losers, t.waitOn, t.blocked = nil, nil, nil
			err = refuse.With(api.ReasonTooLarge, "this %s needs more work than one request may take; %s", t.op.name,
				cmp.Or(t.op.ifTooLarge, "split it, or use fewer and simpler recipients, prerequisites and patterns"))
		default:
			panic(cause)
		}
	}()
	return run()
}

// exempt does work that must not get its request refused. That work has to bound itself: it goes in steps
// which the limits on a message keep small, and stops once hasShare is false.
func (t *tx) exempt(work func()) {
	before := t.meter
	t.meter.limit = noLimit
	work()
	t.meter.limit = min(before.limit+t.meter.used-before.used, noLimit)
}
