package client

import (
	"context"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const queuePrefix = "queue:"

// Queue returns the name of the queue that the task came from, without "queue:". It is empty for a task from the inbox.
func (t *Task) Queue() string {
	if queue, found := strings.CutPrefix(t.Recipient, queuePrefix); found {
		return queue
	}
	return ""
}

// queuesOf returns the distinct queues that a worker serves, spelled as the cluster spells them.
func (c *Client) queuesOf(ctx context.Context, w Worker) ([]string, error) {
	named := w.Queues
	if w.Queue != "" {
		named = slices.Concat([]string{w.Queue}, named)
	}
	var queues []string
	for _, name := range named {
		queue := strings.TrimPrefix(wire.Fold(name), queuePrefix)
		if queue == "" {
			return nil, refuse.Invalid("one of the worker's queues has no name")
		}
		if !slices.Contains(queues, queue) {
			queues = append(queues, queue)
		}
	}
	if len(queues) < 2 {
		return queues, nil
	}
	// A worker outlasts an outage. If the cluster cannot say what it supports, it will answer the first Take.
	if err := c.require(ctx, api.FeatureTakeQueues, "serving several queues with one worker"); err != nil && !isTransient(err) {
		return nil, err
	}
	return queues, nil
}

// nextTake returns a Take for the worker's queues. The cluster takes from the first that has work, so the list starts
// after the queue that was served last, and a busy queue cannot starve the others.
func (loop *workerLoop) nextTake() *api.TakeRequest {
	switch len(loop.queues) {
	case 0:
		return &api.TakeRequest{}
	case 1:
		return &api.TakeRequest{Queue: loop.queues[0]}
	}
	first := loop.nextQueue.Load()
	return &api.TakeRequest{Queues: slices.Concat(loop.queues[first:], loop.queues[:first])}
}

// passTurn gives the next turn to the queue after this task's.
func (loop *workerLoop) passTurn(task *Task) {
	if len(loop.queues) > 1 {
		loop.nextQueue.Store(int64((slices.Index(loop.queues, task.Queue()) + 1) % len(loop.queues)))
	}
}
