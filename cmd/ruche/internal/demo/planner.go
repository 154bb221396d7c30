package demo

import (
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// planner is the agent that sends the tasks, in order.
type planner struct {
	client *client.Client
	// sent holds task t's request at t-1.
	sent  []*api.SendRequest
	tasks map[uint64]task
}

// sendNext gives a worker the next task, if there is one.
func (p *planner) sendNext(ctx context.Context, worker string) error {
	t := task(len(p.sent) + 1)
	if t > taskCount {
		return nil
	}
	if t == interruptedTask {
		worker = killedWorker
	}
	request := &api.SendRequest{
		Meta: &api.Meta{IdempotencyKey: t.subject()},
		To:   []string{worker}, Subject: t.subject(), Body: t.body(), Work: true,
	}
	reply, err := p.client.Send(ctx, request)
	if err != nil {
		return fmt.Errorf("send %s: %w", t.subject(), err)
	}
	p.sent, p.tasks[reply.MessageId] = append(p.sent, request), t
	return nil
}

// sendAgain repeats every send, as a planner that had lost its place would, and counts the replays.
func (p *planner) sendAgain(ctx context.Context) (replayed int, err error) {
	for _, request := range p.sent {
		reply, err := p.client.Send(ctx, request)
		if err != nil {
			return 0, fmt.Errorf("send %s again: %w", request.Subject, err)
		}
		if reply.Header.GetReplayed() {
			replayed++
		}
	}
	return replayed, nil
}
