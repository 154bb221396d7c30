package fsm

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Tasks report what they have used, such as tokens, and the amounts are added up for each task and each job.
// What an attempt has used is spent even if the attempt has been fenced off, so a late report is refused, and counted.

const (
	maxReportedNames = 16
	// maxUsageNames bounds a task's or a job's sums. A report is never refused for it: further names share otherUsage.
	maxUsageNames = 32
	otherUsage    = "other"
	maxAmountName = 64
)

// lateUsage is what a report from an ended attempt adds, once its request has been rolled back.
type lateUsage struct {
	delivery, fence uint64
	amounts         map[string]uint64
	// finishes is set for a Finish, and memo for a Progress that has one. Either may be repeated under another call.
	finishes bool
	memo     string
}

// sortedNames returns a map's keys in order, so that ranging over them is deterministic.
func sortedNames[V any](of map[string]V) []string {
	names := make([]string, 0, len(of))
	for name := range of {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func checkAmounts(field string, amounts map[string]uint64) *api.Error {
	if len(amounts) > maxReportedNames {
		return refuse.With(api.ReasonTooLarge, "%s has %d names, and the limit is %d", field, len(amounts), maxReportedNames)
	}
	for _, name := range sortedNames(amounts) {
		if len(name) > maxAmountName || !wire.IsName(name) {
			return refuse.Invalid("%s has the name %s; use up to %d lower-case letters, digits and, after the first, . _ or -",
				field, refuse.Quote(name), maxAmountName)
		}
	}
	return nil
}

func findAmount(amounts []*store.Amount, name string) (index int, found bool) {
	return slices.BinarySearchFunc(amounts, name, func(a *store.Amount, name string) int { return strings.Compare(a.Name, name) })
}

func amountOf(amounts []*store.Amount, name string) uint64 {
	if i, found := findAmount(amounts, name); found {
		return amounts[i].Amount
	}
	return 0
}

// withAmount returns a copy of a list in which a name has this amount. An amount of 0 is left out.
func withAmount(amounts []*store.Amount, name string, amount uint64) []*store.Amount {
	i, found := findAmount(amounts, name)
	amounts = slices.Clone(amounts)
	if found {
		amounts = slices.Delete(amounts, i, i+1)
	}
	if amount == 0 {
		return amounts
	}
	return slices.Insert(amounts, i, &store.Amount{Name: name, Amount: amount})
}

// addAmounts returns the sums with a report added. A name that has a budget always gets a sum of its own.
func addAmounts(sums, budget []*store.Amount, report map[string]uint64) []*store.Amount {
	for _, reported := range sortedNames(report) {
		name := reported
		if len(sums) >= maxUsageNames && amountOf(sums, name) == 0 && amountOf(budget, name) == 0 {
			name = otherUsage
		}
		sum := amountOf(sums, name)
		sums = withAmount(sums, name, sum+min(report[reported], math.MaxUint64-sum))
	}
	return sums
}

func showAmounts(amounts []*store.Amount) map[string]uint64 {
	if len(amounts) == 0 {
		return nil
	}
	shown := make(map[string]uint64, len(amounts))
	for _, a := range amounts {
		shown[a.Name] = a.Amount
	}
	return shown
}

// addUsage adds a report to a task and its job, and returns the task as it is then.
func (t *tx) addUsage(d *store.Delivery, report map[string]uint64) *store.Delivery {
	if len(report) == 0 {
		return d
	}
	d = copyDelivery(d)
	d.Usage = addAmounts(d.Usage, nil, report)
	t.deliveries.Put(d)
	t.countReported(d, report)
	if d.Job == "" || t.isDropping(jobOf(d)) {
		return d
	}
	record := t.copyJob(jobOf(d))
	wasPaused := isPaused(record)
	record.Usage = addAmounts(record.Usage, record.Budget, report)
	t.saveJob(record)
	if isPaused(record) && !wasPaused {
		t.emitJob(record, "it has reached its budget")
		t.parkBooked(jobOf(d))
	}
	return d
}

// noteLateUsage remembers the usage of a report that is about to be refused, if the caller once held that fence.
func (t *tx) noteLateUsage(d *store.Delivery, late lateUsage) {
	// An attempt whose end the sweep has yet to record is not in the history.
	unswept := d.State == stateAccepted && d.Fence == late.fence && d.Holder == t.actor && !t.holdsFence(late.fence)
	if len(late.amounts) > 0 && (unswept || t.finishedUnder(d, late.fence) || t.attemptOf(d, late.fence) != nil) {
		t.lateUsage = append(t.lateUsage, late)
	}
}

// finishedUnder reports whether the caller completed or failed a task under this fence. That attempt is not in the history.
func (t *tx) finishedUnder(d *store.Delivery, fence uint64) bool {
	return d.Fence == fence && d.Holder == t.actor && (d.State == stateCompleted || d.State == stateFailed)
}

// countLateUsage runs after a refused request has been rolled back.
func (t *tx) countLateUsage() {
	for _, late := range t.lateUsage {
		d := t.deliveries.Get(late.delivery)
		if d == nil {
			continue
		}
		// Only a running attempt needs this. Ending a suspension can be costly, and no budget applies here.
		if d.State == stateAccepted {
			d = t.applyDueTimers(d)
		}
		switch attempt := t.attemptOf(d, late.fence); {
		case attempt == nil:
			// A task that has completed has lost its memos, so a report with one may be a repeat.
			if t.finishedUnder(d, late.fence) && !late.finishes && late.memo == "" {
				t.addUsage(d, late.amounts)
			}
		case !isRepeat(late, attempt):
			t.addUsage(withLateReport(d, attempt, late), late.amounts)
		}
	}
}

// isRepeat reports whether a late report has been counted already. An attempt that its holder ended has had its Finish counted.
func isRepeat(late lateUsage, attempt *store.Attempt) bool {
	if late.finishes {
		return attempt.LateUsageCounted || attempt.Outcome != api.Outcome_OUTCOME_UNSPECIFIED
	}
	return late.memo != "" && late.memo == attempt.LateMemo
}

// withLateReport returns a copy of a task, whose history remembers that a late report has been counted.
func withLateReport(d *store.Delivery, attempt *store.Attempt, late lateUsage) *store.Delivery {
	counted := proto.CloneOf(attempt)
	counted.LateUsageCounted, counted.LateMemo = attempt.LateUsageCounted || late.finishes, cmp.Or(late.memo, attempt.LateMemo)
	d = copyDelivery(d)
	d.History = slices.Clone(d.History)
	d.History[slices.Index(d.History, attempt)] = counted
	return d
}
