package bridge

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/hold"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

// whyHeldBack says why a ready task was not given. The agent may be allowed to see neither the job nor the queue's
// settings, so errors only make the answer less exact.
func (t *toolCall) whyHeldBack(m *message) string {
	why := ""
	if m.Job != "" {
		res, _ := do(t, t.c.GetJob, &api.GetJobRequest{Job: m.Job, Sender: cmp.Or(m.JobSender, m.Sender)})
		if job := res.GetJob(); job != nil {
			// A job's name is another agent's text.
			job.Name = refuse.Quote(job.Name)
			why = hold.OfJob(job)
		}
	}
	if queue, found := strings.CutPrefix(m.delivery.Recipient, grant.Queue); found && why == "" {
		why = t.whyQueueIsHeld(queue)
	}
	return cmp.Or(why, "its job or its queue is paused, or a throttle has no room for it")
}

// whyQueueIsHeld returns "" unless the agent can see a pause or a throttle that keeps the queue's tasks from starting.
func (t *toolCall) whyQueueIsHeld(queue string) string {
	queues, _ := do(t, t.c.ListQueues, &api.ListQueuesRequest{Prefix: queue, Limit: 1})
	throttles, _ := doList(t, t.c.ListThrottles, &api.ListThrottlesRequest{Limit: pageSize})
	return hold.OfQueue(queue, queues.GetQueues(), throttles.GetThrottles())
}
