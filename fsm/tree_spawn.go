package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A task spawns a child by sending a message under its fence. The child joins the task's job, so whatever covers a job
// covers its whole tree. A message that is sent in the commit that finishes a task, and names that task's job, is a
// follow-up: it joins the job beside the task, and not below it.

const (
	defaultMaxDepth = 8
	// highestMaxDepth bounds the walk from a task up to the top of its tree.
	highestMaxDepth = 64
	defaultMaxTasks = 100_000

	causeParentCancelled = "a task that it descends from was cancelled"
)

func jobOfMessage(message *store.Message) name {
	return name{message.Swarm, jobName(cmp.Or(message.JobSender, message.Sender), message.Job)}
}

// stepName identifies a step of a message's job. A child's steps are named within its parent.
func stepName(message *store.Message, step string) name {
	if message.Parent != 0 && !message.FollowUp {
		step = join(formatID(message.Parent), step)
	}
	return stepOfJob(jobOfMessage(message), step)
}

func stepOfJob(job name, step string) name {
	return name{job.swarm, join(job.local, step)}
}

// placeInTree gives a new message its job, its parent and its headers. It returns the task that it inherits from, or nil.
func (t *tx) placeInTree(message *store.Message, req *api.SendRequest) (*store.Delivery, *api.Error) {
	origin, err := t.originOf(req)
	if err != nil {
		return nil, err
	}
	var inherited []*store.Header
	if origin != nil {
		from := t.messages.Get(origin.MessageId)
		message.Job, message.Parent, message.Depth, message.FollowUp = from.Job, from.Parent, from.Depth, req.ParentFence == 0
		if !message.FollowUp {
			message.Parent, message.Depth = origin.Id, from.Depth+1
		}
		if sender := cmp.Or(from.JobSender, from.Sender); sender != t.actor {
			message.JobSender = sender
		}
		inherited = from.Headers
	}
	message.Headers, err = mergeHeaders(inherited, req.Headers)
	return origin, err
}

// originOf returns the task that a Send is a child or a follow-up of, or nil.
func (t *tx) originOf(req *api.SendRequest) (*store.Delivery, *api.Error) {
	if req.ParentFence == 0 {
		return t.rules().followedUp(t, req), nil
	}
	if !t.holdsFence(req.ParentFence) {
		return nil, staleFence(req.ParentFence)
	}
	parent := t.deliveries.Get(t.byFence[req.ParentFence])
	if parent == nil {
		return nil, refuse.Invalid("parentFence %d is a claim's fence; give the fence of a task", req.ParentFence)
	}
	message := t.messages.Get(parent.MessageId)
	if req.Job != "" && req.Job != message.Job {
		return nil, refuse.Invalid("a child joins its parent's job, and cannot be in job %s; leave job out", refuse.Quote(req.Job))
	}
	if message.Job == "" {
		return parent, t.moveToNewJob(message)
	}
	return parent, nil
}

// followedUp returns the task that this commit finished last, if a Send names its job.
func (t *tx) followedUp(req *api.SendRequest) *store.Delivery {
	if req.Job == "" || t.finished == nil {
		return nil
	}
	message := t.messages.Get(t.finished.MessageId)
	if message.Job != req.Job {
		return nil
	}
	// A repeated Finish only finds the steps that are already there. Otherwise a past holder could add to the job for ever.
	if t.finishedAgain && t.stepOf.Get(stepOfJob(jobOfMessage(message), req.Step)) == 0 {
		return nil
	}
	return t.finished
}

// moveToNewJob gives a job to a message that has none. Its records are removed and added, since hooks assume that
// a record's job never changes.
func (t *tx) moveToNewJob(message *store.Message) *api.Error {
	next := copyMessage(message)
	next.Job = "task-" + formatID(message.Id)
	if err := t.addToJob(next); err != nil {
		return err
	}
	t.messages.Remove(message)
	t.messages.Put(next)
	job := jobOfMessage(next)
	record := t.copyJob(job)
	t.eachDelivery(next, 0, func(d *store.Delivery) bool {
		t.deliveries.Remove(d)
		d = copyDelivery(d)
		d.Job, d.WakesAlone = job.local, d.Suspended
		t.deliveries.Put(d)
		record.Usage = addAmounts(record.Usage, record.Budget, showAmounts(d.Usage))
		return true
	})
	t.saveJob(record)
	return nil
}

// countSpawned refuses a child or a follow-up that would take its job past a limit, so that a runaway agent stops.
func (t *tx) countSpawned(message *store.Message) *api.Error {
	record := t.copyJob(jobOfMessage(message))
	record.Spawned += uint64(message.Deliveries)
	if limit := cmp.Or(record.MaxDepth, defaultMaxDepth); message.Depth > limit && !message.FollowUp {
		return refuse.With(api.ReasonTooLarge, "job %s may have %d levels of children; its sender can raise maxDepth with SetJob",
			refuse.Quote(message.Job), limit)
	}
	if limit := cmp.Or(record.MaxTasks, defaultMaxTasks); record.Spawned > limit {
		return refuse.With(api.ReasonTooLarge, "the tasks of job %s may spawn %d others; its sender can raise maxTasks with SetJob",
			refuse.Quote(message.Job), limit)
	}
	t.saveJob(record)
	return nil
}

// overseesMessage reports whether the caller sent a message, its job or its parent, or reviews someone who did.
func (t *tx) overseesMessage(message *store.Message) bool {
	if t.isOrReviews(message.Sender) || message.JobSender != "" && t.isOrReviews(message.JobSender) {
		return true
	}
	if message.Parent == 0 {
		return false
	}
	parent := t.deliveries.Get(message.Parent)
	return parent != nil && t.receives(parent)
}

// cancelChildren starts to cancel all that descends from a delivery. The cleanup's record alone makes it take effect.
func (t *tx) cancelChildren(id uint64) {
	if t.childrenOf.Has(id) {
		c := &store.Cleanup{Kind: cleanupCancelChildren, Target: formatID(id), LastId: t.root.Revision}
		t.supersedeCleanup(c)
		t.postpone(c)
	}
}

func (m *machine) isCancellingChildren(d *store.Delivery) bool {
	return m.childrenOf.Has(d.Id) && m.cleanupOf[cleanupName{cleanupCancelChildren, name{d.Swarm, formatID(d.Id)}}] != nil
}

func (t *tx) cancelNextChild(c *store.Cleanup) (done bool) {
	// Finish any earlier Requeue first, or it would bring work back after the cancellation had finished.
	if t.isRestoring() {
		t.propagate(1)
		return false
	}
	parent, _ := parseID(c.Target)
	d := t.deliveries.Get(t.childrenOf.AtOrAfter(parent, c.NextId).ID)
	if d == nil || d.Id > c.LastId {
		return true
	}
	c.NextId = d.Id + 1
	if isFinished(d) {
		t.cancelChildren(d.Id)
	} else {
		t.endDelivery(d, stateCancelled, causeParentCancelled)
	}
	return false
}

// cancellationAbove returns a cancellation that has yet to finish, and covers a delivery because it covers an ancestor.
func (m *machine) cancellationAbove(d *store.Delivery) *store.Cleanup {
	for child := d; child.GetParent() != 0; {
		c := m.cleanupOf[cleanupName{cleanupCancelChildren, name{d.Swarm, formatID(child.Parent)}}]
		if c != nil && child.Id > c.LastId {
			c = nil
		}
		child = m.deliveries.Get(child.Parent)
		if c == nil && child != nil && !isFinished(child) {
			c = m.directCancellationOf(child)
		}
		if c != nil {
			return &store.Cleanup{Actor: c.Actor, Cause: causeParentCancelled}
		}
	}
	return nil
}

// isNeededByTree reports whether a finished message must stay while its job runs. A later task may be given its result,
// a parent that has yet to finish would spawn it again, and a cancellation from above reaches its children only through it.
func (t *tx) isNeededByTree(message *store.Message) bool {
	if t.needingInputs.AtOrAfter(jobOfMessage(message), message.Id).ID != 0 {
		return true
	}
	parent := t.deliveries.Get(message.Parent)
	if parent == nil {
		return false
	}
	if !isFinished(parent) && !message.FollowUp {
		return true
	}
	return !t.eachDelivery(message, 0, func(d *store.Delivery) bool { return !t.childrenOf.Has(d.Id) })
}

// restoreChild requeues a child that was cancelled with its parent, now that the parent runs again and has sent it again.
func (t *tx) restoreChild(child *store.Message) *api.Error {
	if !child.Spoiled {
		return nil
	}
	r := &requeuePass{
		wanted: func(d *store.Delivery) bool { return d.State == stateCancelled && d.Result == causeParentCancelled },
		cause:  "its parent spawned it again",
	}
	t.requeueMessage(child, r)
	if r.cancelling {
		return cleanupPending("this task's children are still being cancelled")
	}
	t.propagateNow()
	return nil
}
