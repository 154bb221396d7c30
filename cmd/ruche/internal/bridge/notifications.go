package bridge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

const (
	// maxNotifications bounds each kind of notification in one reply.
	maxNotifications = 4
	// lossRetention is how long status repeats a loss, for a model that has forgotten it.
	lossRetention = time.Hour
)

// notifications is what has happened between tool calls, which the next reply reports.
type notifications struct {
	losses []*loss
	// names says what each fence held, since a loss names only a delivery, or a claim's first path.
	names map[uint64]string
	// revision is how far the events have been read.
	revision uint64
	// updates holds the latest unreported line about each task, request or conflict.
	updates map[uint64]string
	// offered holds the ready work that has already ended a wait.
	offered map[workOffer]bool
	// queues lists the queues that take has been given. Work in them ends a wait too.
	queues []string
	// lossesPending is set while the cluster would go on repeating a loss.
	lossesPending bool
}

// eachEvent visits the events after a revision, and returns the last revision. It skips events that
// were compacted or are beyond maxPages.
func (t *toolCall) eachEvent(after uint64, visit func(*api.Event)) (uint64, error) {
	for page := 1; ; page++ {
		res, err := do(t, t.c.ListEvents, &api.ListEventsRequest{AfterRevision: &after, Limit: pageSize})
		if api.ReasonOf(err) == api.ReasonCompacted {
			return refusalIn(err).GetHeader().GetRevision(), nil
		} else if err != nil {
			return after, err
		}
		for _, e := range res.Events {
			visit(e)
		}
		after = res.Revision
		if after >= res.Header.Revision || page == maxPages {
			return max(after, res.Header.Revision), nil
		}
	}
}

// readUpdates notes what others have done to the agent's tasks, requests and conflicts.
func (t *toolCall) readUpdates() (err error) {
	t.revision, err = t.eachEvent(t.revision, func(e *api.Event) {
		switch {
		case e.Actor == t.agent:
			delete(t.updates, e.MessageId)
		case e.Type == api.EventType_EVENT_TYPE_DELIVERY_CHANGED && e.Sender == t.agent:
			t.updates[e.MessageId] = taskUpdate(e)
			if t.updates[e.MessageId] == "" {
				delete(t.updates, e.MessageId)
			}
		case e.Type == api.EventType_EVENT_TYPE_AUTHORITY_DECIDED && e.Agent == t.agent:
			t.updates[e.RequestId] = fmt.Sprintf("An operator has decided your request %d; see: list what=requests", e.RequestId)
		case e.Type == api.EventType_EVENT_TYPE_CONFLICT_RECORDED && e.DeliveryId != 0:
			t.updates[e.ConflictId] = fmt.Sprintf("%s gave a result after it had lost the task; see: read id=%d", e.Agent, e.ConflictId)
		case e.Type == api.EventType_EVENT_TYPE_CONFLICT_RESOLVED && e.Agent == t.agent:
			t.updates[e.ConflictId] = fmt.Sprintf("%s has resolved your conflict; see: read id=%d", e.Actor, e.ConflictId)
		}
	})
	return err
}

func taskUpdate(e *api.Event) string {
	switch {
	case e.State == pending && e.Attempt > 1:
		return fmt.Sprintf("Task %d, which you assigned, will be offered again: %s left it (%s).", e.MessageId, e.Agent, preview(e.Cause))
	case e.State.HasEnded():
		return fmt.Sprintf("Task %d, which you assigned, is %s; see: read id=%[1]d", e.MessageId, output.Enum(e.State))
	}
	return ""
}

// withNotifications puts losses before the reply, and all other notifications after it.
func (t *toolCall) withNotifications(refusal *api.Error) string {
	var after reply
	unanswered := []string{api.ReasonNoCoordinator, api.ReasonOutcomeUnknown, reasonReplaced}
	answering := t.c != nil && !slices.Contains(unanswered, refusal.GetReason())
	if answering {
		t.reportUpdates(&after)
		t.acknowledgeLosses()
	}
	var all reply
	// A host drops the reply to a call that it cancelled.
	if t.ctx.Err() == nil {
		for _, l := range t.listedLosses {
			l.reported = l.reported || refusal == nil
		}
		t.reportLosses(&all)
	}
	if answering {
		t.pruneLosses()
	}
	if refusal != nil {
		all.line("%v", refusal)
	}
	return strings.TrimSuffix(all.String()+t.out.String()+after.String(), "\n")
}

func (t *toolCall) reportUpdates(out *reply) {
	if t.readUpdates() != nil {
		return
	}
	inbox := ""
	if !t.showedInbox {
		if in, err := t.inbox(); err == nil {
			inbox = in.summary()
		}
	}
	if t.ctx.Err() != nil {
		return
	}
	for i, id := range slices.Sorted(maps.Keys(t.updates)) {
		if i < maxNotifications {
			out.line("%s", t.updates[id])
		} else if i == maxNotifications {
			out.line("%d more changes; see: list what=assigned", len(t.updates)-i)
		}
	}
	clear(t.updates)
	if inbox != "" {
		out.line("%s", inbox)
	}
}
