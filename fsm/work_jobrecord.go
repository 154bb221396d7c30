package fsm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A job's record says whether it is open, and since when it has been finished. Retention uses the record to drop the
// job as a whole. So retention never changes a job's counts, and a job cannot look successful because its failures were
// dropped.

// maxSubmissions bounds the open submissions of one job.
const maxSubmissions = 100

func nameOfJob(job *store.Job) name {
	return name{job.Swarm, job.Name}
}

// job returns a job's record, or nil.
func (m *machine) job(job name) *store.Job {
	return m.jobRecords.Peek(m.serialOfJob.Get(job))
}

// isDropping reports whether a job has been dropped, and a cleanup is still removing its messages.
func (m *machine) isDropping(job name) bool {
	return m.cleanupOf[cleanupName{cleanupDropJob, job}] != nil
}

func (t *tx) checkNotDropping(job name) *api.Error {
	if !t.isDropping(job) {
		return nil
	}
	_, bare, _ := strings.Cut(job.local, "/")
	return cleanupPending("an earlier job %s is still being dropped", refuse.Quote(bare))
}

// copyJob returns a copy of a job's record, or a new record if it has none.
func (t *tx) copyJob(job name) *store.Job {
	if record := t.job(job); record != nil {
		return proto.CloneOf(record)
	}
	// A job that has deliveries and no record dates from feature level 1, and may have steps.
	return &store.Job{Swarm: job.swarm, Name: job.local, HasSteps: t.all.Has(job)}
}

// isJobOpen reports whether more is expected from a job's sender.
func isJobOpen(record *store.Job) bool {
	return len(record.GetSubmissions()) > 0 || record.GetUnsent()
}

func (t *tx) isJobFinished(record *store.Job) bool {
	return len(record.Submissions) == 0 && t.unfinished.Count(nameOfJob(record)) == 0
}

func (t *tx) saveJob(record *store.Job) {
	if record.Serial == 0 {
		record.Serial = t.nextSerial()
	}
	finished := t.isJobFinished(record)
	if finished && !record.Finished {
		record.FinishedNs = t.now()
	}
	record.Finished = finished
	t.jobRecords.Put(record)
}

// trackJob updates a job's record after one of its deliveries has changed.
func (t *tx) trackJob(job name) {
	if record := t.job(job); record == nil || record.Finished != t.isJobFinished(record) {
		t.saveJob(t.copyJob(job))
	}
}

// addToJob creates or updates the record of a message's job, before the message is sent.
func (t *tx) addToJob(message *store.Message) *api.Error {
	if message.Job == "" {
		return nil
	}
	job := jobOfMessage(message)
	if err := t.checkNotDropping(job); err != nil {
		return err
	}
	record := t.job(job)
	startsTrace := len(record.GetTrace()) == 0 && hasTrace(message.Headers)
	if record == nil || record.Unsent || message.Step != "" && !record.HasSteps || startsTrace {
		record = t.copyJob(job)
		if startsTrace {
			record.Trace = traceHeaders(message.Headers)
		}
		record.Unsent = false
		record.HasSteps = record.HasSteps || message.Step != ""
		t.saveJob(record)
	}
	return nil
}

// recordSubmission begins, continues or ends a submission.
func (t *tx) recordSubmission(s *api.Submission) *api.Error {
	if s.Job == "" || s.Name == "" || strings.Contains(s.Job, separator) {
		return refuse.Invalid("a submission needs a name, and a job that holds no NUL character")
	}
	job := name{t.swarm, jobName(t.actor, s.Job)}
	if err := cmp.Or(t.checkSize("the job", s.Job), t.checkSize("the submission's name", s.Name), t.checkNotDropping(job)); err != nil {
		return err
	}
	open := t.job(job).GetSubmissions()
	i := slices.Index(open, s.Name)
	switch {
	case s.Last && (i >= 0 || t.job(job).GetCutShort()):
		t.setSubmissions(job, slices.DeleteFunc(slices.Clone(open), func(other string) bool { return other == s.Name }))
	case s.Last || i >= 0:
	case len(open) >= maxSubmissions:
		return refuse.With(api.ReasonQuotaExceeded, "job %s has %d submissions that have not ended; finish them, or close the job",
			refuse.Quote(s.Job), len(open))
	default:
		t.addsData = t.addsData || t.job(job) == nil
		t.setSubmissions(job, append(slices.Clone(open), s.Name))
	}
	return nil
}

func (t *tx) setSubmissions(job name, open []string) {
	record := t.copyJob(job)
	record.Submissions, record.CutShort, record.Unsent = open, false, false
	t.saveJob(record)
	t.wake(Topic{kind: topicJob, name: job})
}

// cutShort ends the submissions of a job that is being cancelled. It cannot count as completed until it is submitted again.
func (t *tx) cutShort(job name) {
	if !isJobOpen(t.job(job)) {
		return
	}
	t.setSubmissions(job, nil)
	record := t.copyJob(job)
	record.CutShort = true
	t.saveJob(record)
}

func (t *tx) closeJob(req *api.CloseJobRequest) (*api.CloseJobResponse, *api.Error) {
	job, err := t.findJob(req.Sender, req.Job)
	if err != nil {
		return nil, err
	}
	if isJobOpen(t.job(job)) {
		t.setSubmissions(job, nil)
	}
	return &api.CloseJobResponse{Job: t.showJob(job)}, nil
}

// dropJob drops a finished job. It disappears at once, and a cleanup removes its messages.
func (t *tx) dropJob(serial uint64) (items int) {
	record := t.jobRecords.Get(serial)
	t.jobRecords.Remove(record)
	t.wake(Topic{kind: topicJob, name: nameOfJob(record)})
	t.startCleanup(&store.Cleanup{Kind: cleanupDropJob, Target: record.Name})
	return 1
}

func (t *tx) dropNextOfJob(c *store.Cleanup) (done bool) {
	job := name{t.swarm, c.Target}
	if d := t.deliveries.Get(t.all.First(job).ID); d != nil {
		t.dropMessage(t.messages.Get(d.MessageId))
	}
	return !t.all.Has(job)
}
