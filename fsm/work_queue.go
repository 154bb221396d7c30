package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// checkQueue returns a queue's bare name, given with or without its type.
func (t *tx) checkQueue(text string) (string, *api.Error) {
	queue := strings.TrimPrefix(wire.Fold(text), typeQueue)
	// A queue may date from before the limit on names was lowered.
	if t.queues.has(name{t.swarm, queue}) {
		return queue, nil
	}
	return t.checkName("queue", queue)
}

func (t *tx) seesQueue(queue string) bool {
	return t.may(actionRead, typeQueue, queue) || t.may(actionReview, typeQueue, queue)
}

func (t *tx) showQueue(queue string) *api.Queue {
	c, settings := t.queues.get(name{t.swarm, queue}), t.settingsOf[name{t.swarm, typeQueue + queue}]
	return &api.Queue{
		Name: queue, Counts: c.show(), Workers: uint32(c.workers), Paused: settings.GetPaused(), Throttles: settings.GetThrottles(),
	}
}

func (t *tx) listQueues(req *api.ListQueuesRequest) (*api.ListQueuesResponse, *api.Error) {
	response, page := &api.ListQueuesResponse{}, t.page(req.Limit)
	// A page must not end at a hidden queue, so lift the soft limit. The request's budget still bounds the cost.
	t.meter.SoftLimit = table.NoLimit
	t.queues.ascend(t.swarm, strings.TrimPrefix(wire.Fold(req.Prefix), typeQueue), req.PageToken, func(queue string) bool {
		var shown *api.Queue
		if t.seesQueue(queue) {
			shown = t.showQueue(queue)
		}
		return addToPage(page, &response.Queues, queue, shown)
	})
	// The page token would name a hidden queue.
	if page.endedHidden {
		return nil, refuse.With(api.ReasonTooLarge, "too many queues under %s are not yours to read; give a longer prefix",
			refuse.Quote(req.Prefix))
	}
	response.NextPageToken = page.next
	return response, nil
}
