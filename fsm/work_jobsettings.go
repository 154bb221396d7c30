package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A job is paused by SetJob, or by reaching a budget. Pausing parks only the tasks that have booked room under a
// throttle. A Take parks the others as it meets them, and a cleanup brings them all back when the job is resumed.

func overBudget(record *store.Job) (names []string) {
	for _, budget := range record.GetBudget() {
		if amountOf(record.Usage, budget.Name) >= budget.Amount {
			names = append(names, budget.Name)
		}
	}
	return names
}

func isPaused(record *store.Job) bool {
	return record.GetPaused() || len(overBudget(record)) > 0
}

func (t *tx) emitJob(record *store.Job, cause string) {
	sender, job, _ := strings.Cut(record.Name, "/")
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_JOB_CHANGED, Sender: sender, Name: job, Cause: cause})
}

func (t *tx) checkSetJob(req *api.SetJobRequest) *api.Error {
	switch {
	case req.Job == "" || strings.Contains(req.Job, separator):
		return refuse.Invalid("job is missing, or holds a NUL character")
	case req.MaxDepth > highestMaxDepth:
		return refuse.Invalid("maxDepth is %d, and the most is %d", req.MaxDepth, highestMaxDepth)
	case len(req.Budget) == 0 && req.MaxDepth == 0 && req.MaxTasks == 0 && req.Paused == nil:
		return refuse.Invalid("give at least one of budget, maxDepth, maxTasks and paused")
	}
	return cmp.Or(t.checkSize("the job", req.Job), checkAmounts("budget", req.Budget))
}

func (t *tx) setJob(req *api.SetJobRequest) (*api.SetJobResponse, *api.Error) {
	sender, err := t.findReviewed(req.Sender)
	job := name{t.swarm, jobName(sender.local, req.Job)}
	if err := cmp.Or(t.checkSetJob(req), err, t.checkNotDropping(job)); err != nil {
		return nil, err
	}
	exists := t.jobs.has(job)
	record := t.copyJob(job)
	wasPaused := isPaused(record)
	for _, name := range sortedNames(req.Budget) {
		record.Budget = withAmount(record.Budget, name, req.Budget[name])
	}
	if len(record.Budget) > maxReportedNames {
		return nil, refuse.With(api.ReasonTooLarge, "a job has at most %d budgets; set one to 0 to remove it", maxReportedNames)
	}
	record.MaxDepth, record.MaxTasks = cmp.Or(req.MaxDepth, record.MaxDepth), cmp.Or(req.MaxTasks, record.MaxTasks)
	if req.Paused != nil {
		record.Paused = req.GetPaused()
	}
	if !exists {
		record.Unsent, t.addsData = true, true
	}
	// More is likely to be sent under these settings, so the retention of a job that has finished starts again.
	record.Finished = false
	t.saveJob(record)
	t.emitJob(record, "")
	if isPaused(record) {
		t.parkBooked(job)
	} else if wasPaused {
		t.wake(Topic{kind: topicJob, name: job})
		t.startCleanup(&store.Cleanup{Kind: cleanupUnpark, Target: job.local})
	}
	return &api.SetJobResponse{Job: t.showJob(job)}, nil
}

func (t *tx) park(d *store.Delivery) {
	d = copyDelivery(d)
	d.Parked, d.ThrottledBy = true, ""
	t.putDelivery(d)
}

// parkBooked must be called when a job has been paused, so that it holds up no other.
func (t *tx) parkBooked(job name) {
	t.startCleanup(&store.Cleanup{Kind: cleanupParkBooked, Target: job.local})
}

func (t *tx) parkNextBooked(c *store.Cleanup) (done bool) {
	job := name{t.swarm, c.Target}
	if t.bookedIn.Count(job) == 0 || !isPaused(t.job(job)) {
		return true
	}
	t.park(t.booked[t.bookedIn.First(job).ID])
	return false
}

// unparkNext brings back a resumed job's tasks, in the order in which they were offered.
func (t *tx) unparkNext(c *store.Cleanup) (done bool) {
	job := name{t.swarm, c.Target}
	if t.parked.Count(job) == 0 || isPaused(t.job(job)) {
		return true
	}
	d := copyDelivery(t.deliveries.Get(t.parked.First(job).ID))
	d.Parked = false
	t.putDelivery(d)
	t.wakeTakers(recipientOf(d))
	return false
}
