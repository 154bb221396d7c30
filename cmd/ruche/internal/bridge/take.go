package bridge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

// maxHeld bounds the tasks that are looked up one by one. A model holds one or two.
const maxHeld = 100

type takeArgs struct {
	ID    uint64 `arg:"id" doc:"A ready task."`
	Queue string `arg:"queue" doc:"Take from this queue instead of the usual one."`
}

func (t *toolCall) take(args takeArgs) error {
	if args.ID != 0 {
		return t.takeNamed(args.ID)
	}
	// A repeat must not take a second task.
	held, err := t.held()
	if err != nil {
		return err
	}
	if len(held) > 0 {
		t.out.line("You already hold this task. %s", howToTakeAnother(held))
		return t.showTaken(held[0])
	}
	queues := []string{"", Queue}
	if args.Queue != "" {
		queues = []string{strings.TrimPrefix(strings.ToLower(args.Queue), grant.Queue)}
		if !slices.Contains(t.queues, queues[0]) {
			t.queues = append(t.queues, queues[0])
		}
	}
	for _, queue := range queues {
		taken, err := do(t, t.c.Take, &api.TakeRequest{Meta: t.meta(), Queue: queue})
		if len(taken.GetDeliveries()) > 0 {
			return t.reportTaken(taken.Deliveries[0])
		}
		// An agent may be allowed its queue and not its inbox.
		if err != nil && (queue != "" || api.ReasonOf(err) != api.ReasonForbidden) {
			return err
		}
	}
	if why := t.whyQueueIsHeld(queues[len(queues)-1]); why != "" {
		t.out.line("No task can start: %s. Try again later, or tell the user.", why)
		return nil
	}
	t.out.line("No task is ready. Call wait to hear of the next.")
	return nil
}

// howToTakeAnother explains the cluster's limit on what runs beside a task that may have crashed its holder.
// No Take of the bridge's is refused for that limit: one with no id is sent only while no task is held.
func howToTakeAnother(held []*api.Delivery) string {
	for _, d := range held {
		if d.MaxConcurrency != 0 && len(held) >= int(d.MaxConcurrency) {
			return fmt.Sprintf("Task %d was lost together with other tasks when its holder stopped, and may have been the cause. "+
				"End it with update_task before you take another.", d.MessageId)
		}
	}
	return "End it with update_task, or give an id to take another as well."
}

func (t *toolCall) takeNamed(id uint64) error {
	m, err := t.findTask(id)
	if err != nil {
		return err
	}
	taken, err := do(t, t.c.Take, &api.TakeRequest{Meta: t.meta(), DeliveryId: m.delivery.Id})
	if len(taken.GetDeliveries()) > 0 {
		return t.reportTaken(taken.Deliveries[0])
	}
	if err != nil && api.ReasonOf(err) != api.ReasonAlreadyFinished && api.ReasonOf(err) != api.ReasonNotRecipient {
		return err
	}
	reason := cmp.Or(api.ReasonOf(err), reasonNotAvailable)
	m, err = t.find(id)
	if err != nil {
		return err
	}
	why := taskStatus(m.delivery)
	if len(m.BlockedBy) > 0 {
		why += " by " + ids(m.BlockedBy)
	}
	if reason == reasonNotAvailable && isReady(m.delivery) {
		why = "held back: " + t.whyHeldBack(m)
	}
	return refuse.With(reason, "task %d is for %s, and is %s. Take another (list what=ready), or ask %s, who assigned it.",
		id, m.delivery.Recipient, why, m.Sender)
}

const reasonNotAvailable = "NOT_AVAILABLE"

func (t *toolCall) findTask(id uint64) (*message, error) {
	m, err := t.find(id)
	if err == nil && !m.Work {
		return nil, refuse.Invalid("%d is a plain message, not a task; see: read id=%[1]d", id)
	}
	return m, err
}

func (t *toolCall) reportTaken(d *api.Delivery) error {
	// The model did not decline the other ready work, so that may end a later wait again.
	clear(t.offered)
	t.out.line("Task %d is yours. Claim the paths that you will edit, and end it with update_task.", d.MessageId)
	return t.showTaken(d)
}

func (t *toolCall) showTaken(d *api.Delivery) error {
	t.names[d.Fence] = taskName(d.MessageId, d.Subject)
	t.startSpan(d)
	m, err := t.find(d.MessageId)
	if err != nil {
		return err
	}
	return t.showTask(m, 0)
}

// held returns the tasks under the lease. Taking what a lease holds changes nothing.
func (t *toolCall) held() (tasks []*api.Delivery, err error) {
	for _, h := range t.holdings {
		if h.DeliveryId == 0 || len(tasks) == maxHeld {
			continue
		}
		taken, err := do(t, t.c.Take, &api.TakeRequest{Meta: t.meta(), DeliveryId: h.DeliveryId})
		if err != nil && api.ReasonOf(err) != api.ReasonAlreadyFinished {
			return nil, err
		}
		for _, d := range taken.GetDeliveries() {
			t.names[d.Fence] = taskName(d.MessageId, d.Subject)
			tasks = append(tasks, d)
		}
	}
	return tasks, nil
}

func (t *toolCall) holdsTask() bool {
	return slices.ContainsFunc(t.holdings, func(h *api.Holding) bool { return h.DeliveryId != 0 })
}

// queued returns the ready tasks of the usual queue that the agent may see, and by queue how many others are ready.
func (t *toolCall) queued() (seen []*api.Delivery, others map[string]uint64, err error) {
	queues, err := doList(t, t.c.ListQueues, &api.ListQueuesRequest{Limit: pageSize})
	others = map[string]uint64{}
	for _, q := range queues.GetQueues() {
		if q.Counts.Ready > 0 {
			others[q.Name] = q.Counts.Ready
		}
	}
	if err != nil || others[Queue] == 0 {
		return nil, others, err
	}
	res, err := do(t, t.c.ListDeliveries, &api.ListDeliveriesRequest{Queue: Queue, State: pending, Limit: pageSize})
	seen = slices.DeleteFunc(res.GetDeliveries(), func(d *api.Delivery) bool { return !isReady(d) })
	others[Queue] -= min(others[Queue], uint64(len(seen)))
	if others[Queue] == 0 {
		delete(others, Queue)
	}
	return seen, others, err
}

func taskName(id uint64, subject string) string {
	return fmt.Sprintf("task %d %s", id, subjectOf(subject))
}

// taskStatus says where a task is, in words that follow "it is".
func taskStatus(d *api.Delivery) string {
	switch {
	case d.State == accepted:
		moved := d.ProgressTime
		if moved == nil {
			moved = d.Stamps[len(d.Stamps)-1].Time
		}
		return fmt.Sprintf("held by %s, last progress %s", d.Holder, ago(moved))
	case d.State == dead:
		return "dead, with its attempts used up"
	case d.State == suspended && d.AvailableIn != nil:
		return "suspended for up to " + duration.Rough(d.AvailableIn.AsDuration())
	case d.State == suspended:
		return "suspended until the tasks that it waits for have ended"
	case d.State > accepted && d.Holder != "" && d.State < dead:
		return output.Enum(d.State) + " by " + d.Holder
	case d.AvailableIn != nil:
		return "delayed for " + duration.Rough(d.AvailableIn.AsDuration())
	case isReady(d):
		return "ready"
	}
	return output.Enum(d.State)
}
