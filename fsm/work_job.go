package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A job is the messages that one sender gave the same job name. Its counts are derived from them.

// jobName is unambiguous because no sender's name has a slash.
func jobName(sender, job string) string {
	return sender + "/" + job
}

func jobOf(d *store.Delivery) name {
	return name{d.Swarm, d.Job}
}

func (t *tx) findJob(sender, job string) (name, *api.Error) {
	if job == "" {
		return name{}, refuse.Invalid("job is missing")
	}
	owner, err := t.findReviewed(sender)
	if err != nil {
		return name{}, err
	}
	found := name{t.swarm, jobName(owner.local, job)}
	if !t.jobs.has(found) || t.isDropping(found) {
		return name{}, refuse.With(api.ReasonNotFound,
			"%s has no job %s, or it has been dropped; list the jobs, and name the sender if it is another's", owner.local, refuse.Quote(job))
	}
	return found, nil
}

func (t *tx) showJob(job name) *api.Job {
	counts, record := t.jobs.get(job), t.job(job)
	var purged uint64
	for state, count := range record.GetPurged() {
		counts.states[state] += int(count)
		purged += count
	}
	shown := &api.Job{Counts: counts.show()}
	shown.Sender, shown.Name, _ = strings.Cut(job.local, "/")
	c := shown.Counts
	// While verdicts are propagating, blocked or suspended work may be about to run.
	stuck := c.Dead > 0 && t.verdictsIn.Count(t.swarm) == 0
	// Likewise, what was cancelled may be about to be restored.
	restoring := c.Cancelled > 0 && t.isRestoring()
	shown.Open = isJobOpen(record)
	active := c.Delayed+c.Ready+c.Accepted > 0 || counts.wakingAlone > 0
	shown.Settled = !active && (c.Blocked+c.Suspended == 0 || stuck) && !restoring && !shown.Open
	shown.Outcome, shown.Purged = outcomeOf(shown, record.GetCutShort()), purged
	shown.Usage, shown.Budget, shown.OverBudget = showAmounts(record.GetUsage()), showAmounts(record.GetBudget()), overBudget(record)
	shown.Paused = isPaused(record) && !shown.Settled
	shown.MaxDepth, shown.MaxTasks, shown.Spawned = record.GetMaxDepth(), record.GetMaxTasks(), record.GetSpawned()
	shown.TraceHeaders = showHeaders(record.GetTrace())
	return shown
}

func outcomeOf(job *api.Job, cutShort bool) api.JobOutcome {
	switch c := job.Counts; {
	case !job.Settled:
		return api.JobOutcome_JOB_OUTCOME_RUNNING
	case c.Completed == c.Total && !cutShort:
		return api.JobOutcome_JOB_OUTCOME_COMPLETED
	case c.Completed+c.Cancelled == c.Total:
		return api.JobOutcome_JOB_OUTCOME_CANCELLED
	}
	return api.JobOutcome_JOB_OUTCOME_FAILED
}

// waitForJob also waits for the swarm's verdicts. A job with dead work is settled only when all have propagated, even
// those of other jobs.
func (t *tx) waitForJob(job name) {
	t.wait(Topic{kind: topicJob, name: job})
	if t.verdictsIn.Count(t.swarm) > 0 {
		t.waitOn = append(t.waitOn, Topic{kind: topicVerdicts, name: name{swarm: t.swarm}})
	}
}

func (t *tx) getJob(req *api.GetJobRequest) (*api.GetJobResponse, *api.Error) {
	job, err := t.findJob(req.Sender, req.Job)
	if err != nil {
		return nil, err
	}
	shown := t.showJob(job)
	if !shown.Settled {
		t.waitForJob(job)
	}
	return &api.GetJobResponse{Job: shown}, nil
}

func (t *tx) listJobs(req *api.ListJobsRequest) (*api.ListJobsResponse, *api.Error) {
	if req.Paused {
		return t.listPausedJobs(req)
	}
	prefix := jobName(t.actor, "")
	if t.mayReview() {
		prefix = ""
	}
	response, page := &api.ListJobsResponse{}, t.page(req.Limit)
	t.jobs.ascend(t.swarm, prefix, req.PageToken, func(job string) bool {
		shown := t.showJob(name{t.swarm, job})
		if !t.isOrReviews(shown.Sender) {
			// A page token must not name a hidden job. This one sorts just after all of its sender's.
			return page.skip(shown.Sender + "0")
		}
		if t.isDropping(name{t.swarm, job}) {
			shown = nil
		}
		return addToPage(page, &response.Jobs, job, shown)
	})
	response.NextPageToken = page.next
	return response, nil
}

func (t *tx) listPausedJobs(req *api.ListJobsRequest) (*api.ListJobsResponse, *api.Error) {
	jobs, next, err := listPage(t, t.pausedJobs, t.swarm, req, func(serial uint64) *api.Job {
		if shown := t.showJob(nameOfJob(t.jobRecords.Get(serial))); shown.Paused && t.isOrReviews(shown.Sender) {
			return shown
		}
		return nil
	})
	return &api.ListJobsResponse{Jobs: jobs, NextPageToken: next}, err
}

func (t *tx) listResults(req *api.ListResultsRequest) (*api.ListResultsResponse, *api.Error) {
	job, err := t.findJob(req.Sender, req.Job)
	if err != nil {
		return nil, err
	}
	if err := t.checkAfterRevision(req.AfterRevision); err != nil {
		return nil, err
	}
	response, page := &api.ListResultsResponse{Job: t.showJob(job), Revision: req.AfterRevision}, t.page(req.Limit)
	t.results.Ascend(job, req.AfterRevision+1, func(r table.Item) bool {
		d := t.deliveries.Get(r.ID)
		result := &api.Result{Revision: r.Rank, Delivery: t.showSummary(d)}
		result.Delivery.Result, result.Delivery.ResultAttachments = t.resultOf(d), showAttachments(d.Attachments, d.MessageId)
		if !addToPage(page, &response.Results, formatID(r.Rank), result) {
			return false
		}
		response.Revision = r.Rank
		return true
	})
	response.Done = response.Job.Settled && page.next == ""
	if len(response.Results) == 0 && !response.Done {
		t.waitForJob(job)
	}
	return response, nil
}
