// Package hold explains why work that is ready does not start: its job or its queue is paused, or a throttle has no room.
// It only words what the caller has read, and calls no cluster.
package hold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
)

// OfJob says why a job is paused, or returns "" if it is not.
func OfJob(job *api.Job) string {
	if !job.GetPaused() {
		return ""
	}
	if len(job.OverBudget) == 0 {
		return fmt.Sprintf("job %s is paused", job.Name)
	}
	spent := make([]string, len(job.OverBudget))
	for i, name := range job.OverBudget {
		spent[i] = fmt.Sprintf("%s %d of %d", name, job.Usage[name], job.Budget[name])
	}
	return fmt.Sprintf("job %s is paused, because it has reached its budget (%s)", job.Name, strings.Join(spent, ", "))
}

// OfThrottle says why a throttle lets no task start, or returns "" if it may have room. Whether a throttle with limits
// for each key has room cannot be told from outside.
func OfThrottle(t *api.Throttle) string {
	switch {
	case IsClosed(t):
		return fmt.Sprintf("throttle %s is closed for another %s", t.Name, duration.Rough(t.ClosedFor.AsDuration()))
	case t.Reopening:
		return fmt.Sprintf("throttle %s is reopening gradually after a cool-down", t.Name)
	case t.PerKey:
		return ""
	case t.Concurrency > 0 && t.Running >= uint64(t.Concurrency):
		return fmt.Sprintf("throttle %s is at its limit of %d at once", t.Name, t.Concurrency)
	case t.Rate > 0 && t.Used >= t.Rate:
		return fmt.Sprintf("throttle %s has used its rate of %d per %s", t.Name, t.Rate, duration.Exact(t.Per.AsDuration()))
	}
	return ""
}

// IsClosed reports whether a cool-down is under way.
func IsClosed(t *api.Throttle) bool {
	return t.ClosedFor.AsDuration() > 0
}

// OfQueue says why no task of the named queue starts, or returns "" if the lists show no reason.
func OfQueue(name string, queues []*api.Queue, throttles []*api.Throttle) string {
	if slices.ContainsFunc(queues, func(q *api.Queue) bool { return q.Name == name && q.Paused }) {
		return fmt.Sprintf("queue %s is paused", name)
	}
	for _, t := range throttles {
		if why := OfThrottle(t); why != "" && slices.Contains(t.Queues, name) {
			return why
		}
	}
	return ""
}
