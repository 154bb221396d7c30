package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func (r *ruche) job(ctx context.Context, work, tag string, callers int) (job, error) {
	a, err := r.newAgent(ctx, tag)
	if err != nil {
		return job{}, err
	}
	switch work {
	case workRead:
		return readJob(ctx, a, tag, callers)
	case workHTTP:
		return swapJob(newJSONKeys(r.urls[r.leader], a, callers), tag, callers), nil
	case workSend:
		recipient, err := r.newAgent(ctx, tag+"-recipient")
		return a.sendJob(recipient), err
	case workTask:
		return a.taskJob(ctx, callers, taskOptions{})
	}
	return swapJob(a, tag, callers), nil
}

func (a *agent) swap(ctx context.Context, key, value string, parent uint64) (uint64, error) {
	reply, err := a.Put(ctx, &api.PutRequest{Key: key, Value: value, Parent: &parent})
	return reply.GetEntry().GetRevision(), err
}

func (a *agent) get(ctx context.Context, key string) (string, uint64, error) {
	reply, err := a.Get(ctx, &api.GetRequest{Key: key})
	return reply.GetEntry().GetValue(), reply.GetEntry().GetRevision(), err
}

func (a *agent) keyed(caller, n int) *api.Meta {
	return &api.Meta{IdempotencyKey: a.name + "/" + labelOf(caller, n)}
}

func (a *agent) sendJob(recipient *agent) job {
	to := []string{recipient.name}
	send := func(ctx context.Context, caller, n int) (*api.SendResponse, error) {
		return a.Send(ctx, &api.SendRequest{Meta: a.keyed(caller, n), To: to, Body: valueOf(caller, n)})
	}
	return job{
		call: func(ctx context.Context, caller, n int) error {
			_, err := send(ctx, caller, n)
			return err
		},
		verify: func(ctx context.Context, made []int) error {
			again, err := send(ctx, 0, 1)
			if err != nil {
				return err
			}
			// An inbox numbers its deliveries from 1, so there must be one after this and no more.
			last, err := recipient.Fetch(ctx, &api.FetchRequest{AfterSequence: new(uint64(sum(made) - 1))})
			err = cmp.Or(err, expect("the count from the last on", len(last.GetDeliveries()), 1))
			if err != nil {
				return err
			}
			return cmp.Or(checkBody(last.Deliveries[0].Body), expect("a repeat's replayed", again.Header.Replayed, true))
		},
	}
}

type taskOptions struct {
	// backlog is how many tasks the agent's queue already holds.
	backlog int
	keyed   bool
	// dropsFinished is set if retention drops finished tasks during the run.
	dropsFinished bool
}

// taskJob has each caller send a task, then finish its last and take its next in one commit, as [client.Client.Work] does.
func (a *agent) taskJob(ctx context.Context, callers int, o taskOptions) (job, error) {
	lease, err := a.Lease(ctx, nil)
	if err != nil {
		return job{}, err
	}
	to, held := []string{"queue:" + a.name}, make([]*api.Delivery, callers)
	return job{
		call: func(ctx context.Context, caller, n int) (err error) {
			send := &api.SendRequest{To: to, Body: valueOf(caller, n)}
			if o.keyed {
				send.Meta = a.keyed(caller, n)
			}
			_, err = a.Send(ctx, send)
			if err == nil {
				held[caller], err = a.next(ctx, lease, held[caller])
			}
			return err
		},
		verify: func(ctx context.Context, made []int) error {
			if err := forEach(ctx, callers, callers, func(ctx context.Context, caller int) error {
				_, err := a.Finish(ctx, completion(held[caller]))
				return cmp.Or(err, checkBody(held[caller].Body))
			}); err != nil {
				return err
			}
			counts, err := a.counts(ctx, a.name)
			if !o.dropsFinished {
				err = cmp.Or(err, expect("the count completed", int(counts.GetCompleted()), sum(made)))
			}
			return cmp.Or(err, expect("the count unfinished", int(counts.GetTotal()-counts.GetCompleted()), o.backlog))
		},
	}, nil
}

// takeOne fails unless it gets exactly one task.
func (a *agent) takeOne(ctx context.Context, req *api.TakeRequest) (*api.Delivery, error) {
	taken, err := a.Take(ctx, req)
	if err != nil || len(taken.Deliveries) != 1 {
		return nil, cmp.Or(err, expect("the count taken", len(taken.GetDeliveries()), 1))
	}
	return taken.Deliveries[0], nil
}

func completion(d *api.Delivery) *api.FinishRequest {
	return &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
}

func (a *agent) next(ctx context.Context, lease *client.Lease, done *api.Delivery) (*api.Delivery, error) {
	steps := make([]*api.Step, 0, 2)
	if done != nil {
		steps = append(steps, &api.Step{Step: &api.Step_Finish{Finish: completion(done)}})
	}
	steps = append(steps, &api.Step{Step: &api.Step_Take{Take: &api.TakeRequest{Queue: a.name}}})
	reply, err := a.Commit(ctx, &api.CommitRequest{Meta: lease.Meta(), Steps: steps})
	if err != nil {
		return nil, err
	}
	taken := reply.Results[len(steps)-1].GetTake().GetDeliveries()
	if len(taken) != 1 {
		return nil, fmt.Errorf("queue %s gave %d tasks, just after one was sent", a.name, len(taken))
	}
	return taken[0], expect("a task's size", len(taken[0].Body), valueBytes)
}

func (a *agent) counts(ctx context.Context, queue string) (*api.Counts, error) {
	listed, err := a.ListQueues(ctx, &api.ListQueuesRequest{Prefix: queue})
	if err != nil || len(listed.Queues) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("there is no queue %s", queue))
	}
	return listed.Queues[0].Counts, nil
}
