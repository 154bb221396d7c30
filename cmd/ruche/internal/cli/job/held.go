package job

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tasklist"
	"github.com/ruchehq/ruche/cmd/ruche/internal/hold"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

// lookEvery is how often a verb that waits for a job looks for a queue or a throttle that holds it up.
const lookEvery = 5 * time.Second

// whyPaused says why a job is paused, and gives the command that resumes it.
func whyPaused(cfg *settings.Settings, job *api.Job, suggest func(*settings.Settings, ...any) string) string {
	if len(job.OverBudget) == 0 {
		return sentence(hold.OfJob(job)) + " To go on: " + suggest(cfg, "job", "resume", job.Name)
	}
	raise := []any{"job", "set", job.Name}
	for _, name := range job.OverBudget {
		raise = append(raise, "--budget", name+"=AMOUNT")
	}
	return sentence(hold.OfJob(job)) + " To go on, raise it: " + suggest(cfg, raise...)
}

// sentence capitalises a clause that begins with an ASCII letter, and ends it.
func sentence(clause string) string {
	return strings.ToUpper(clause[:1]) + clause[1:] + "."
}

// stoppage is a paused queue or a closed throttle. A throttle that is only full is working as it should.
type stoppage struct {
	name   string
	queues []string
	advice string
}

func stoppagesOf(cfg *settings.Settings, queues []*api.Queue, throttles []*api.Throttle) (found []stoppage) {
	for _, q := range queues {
		if q.Paused {
			advice := fmt.Sprintf("Queue %s is paused. To go on: %s", q.Name, cfg.SuggestToOperator("queue", "resume", q.Name))
			found = append(found, stoppage{"queue:" + q.Name, []string{q.Name}, advice})
		}
	}
	for _, t := range throttles {
		if hold.IsClosed(t) {
			advice := sentence(hold.OfThrottle(t)) + " It reopens by itself, or now with: " + cfg.SuggestToOperator("throttle", "reopen", t.Name)
			found = append(found, stoppage{"throttle:" + t.Name, t.Queues, advice})
		}
	}
	return found
}

// holdNotes tells someone who waits for a job why it is not moving, once each time that it stops.
type holdNotes struct {
	s      *session.Session
	c      *client.Client
	sender string

	toldOpen, toldPaused bool
	toldStoppages        map[string]bool
	nextLook             time.Time
}

func (n *holdNotes) update(ctx context.Context, job *api.Job, bar *output.Bar) {
	if job.Open && !n.toldOpen {
		n.toldOpen = true
		bar.Clear()
		noteJob(n.s.Streams, job, whyOpen(n.s.Settings, job))
	}
	if job.Paused && !n.toldPaused {
		bar.Clear()
		noteJob(n.s.Streams, job, whyPaused(n.s.Settings, job, suggestForJob))
	}
	n.toldPaused = job.Paused
	if n.s.JSON || job.Counts.GetReady() == 0 || time.Now().Before(n.nextLook) {
		return
	}
	start, told := time.Now(), map[string]bool{}
	for _, each := range n.stoppages(ctx, job) {
		told[each.name] = true
		if !n.toldStoppages[each.name] {
			bar.Clear()
			n.s.Note("%s", each.advice)
		}
	}
	// Looking through a large job is costly, so it gets at most a twentieth of the time.
	n.toldStoppages, n.nextLook = told, time.Now().Add(max(lookEvery, 20*time.Since(start)))
}

// stoppages returns those that hold up a task of the job. It is only advice, so errors are ignored.
func (n *holdNotes) stoppages(ctx context.Context, job *api.Job) []stoppage {
	const mostPages = 100
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	queues, _ := pages.All(ctx, n.c.ListQueues, &api.ListQueuesRequest{Limit: 1000})
	throttles, _ := tasklist.Throttles(ctx, n.c)
	all := stoppagesOf(n.s.Settings, queues.GetQueues(), throttles)
	if !slices.ContainsFunc(all, func(each stoppage) bool { return !n.toldStoppages[each.name] }) {
		return all
	}
	ready, _ := pages.First(ctx, mostPages, n.c.ListDeliveries, &api.ListDeliveriesRequest{
		Job: job.Name, Agent: n.sender, State: api.DeliveryState_DELIVERY_STATE_PENDING, Limit: 1000,
	})
	return holdingUp(ready.GetDeliveries(), all)
}

// holdingUp keeps the stoppages of the queues in which some of the tasks are pending.
func holdingUp(tasks []*api.Delivery, all []stoppage) []stoppage {
	waiting := map[string]bool{}
	for _, d := range tasks {
		if d.State == api.DeliveryState_DELIVERY_STATE_PENDING {
			waiting[d.Recipient] = true
		}
	}
	return slices.DeleteFunc(all, func(each stoppage) bool {
		return !slices.ContainsFunc(each.queues, func(queue string) bool { return waiting["queue:"+queue] })
	})
}

// obstaclesTo returns the stoppages and the queues with no worker that hold up some tasks. It is only advice, so errors are ignored.
func obstaclesTo(ctx context.Context, s *session.Session, c *client.Client, tasks []*api.Delivery) []stoppage {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	queues, _ := pages.All(ctx, c.ListQueues, &api.ListQueuesRequest{Limit: 1000})
	throttles, _ := tasklist.Throttles(ctx, c)
	all := stoppagesOf(s.Settings, queues.GetQueues(), throttles)
	for _, q := range queues.GetQueues() {
		if isUnserved(q) {
			all = append(all, stoppage{queues: []string{q.Name}, advice: fmt.Sprintf("No live worker serves queue:%s.", q.Name)})
		}
	}
	return holdingUp(tasks, all)
}
