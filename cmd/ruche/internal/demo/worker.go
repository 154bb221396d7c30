package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	leaseTTL = 3 * time.Second
	// workTime slows each task to a pace that a person can follow.
	workTime = 200 * time.Millisecond
	takeWait = 30 * time.Second
)

// workerConfig is what a worker process reads from its standard input.
type workerConfig struct {
	Endpoints []string
	Token     string
	Instance  string
	// StallOn is a task that this process never finishes, so that it is sure
	// to be holding it when it is killed.
	StallOn task
}

type worker struct {
	workerConfig
	client *client.Client
}

// runWorker does the tasks in one agent's inbox until ctx ends.
func runWorker(ctx context.Context, stdin io.Reader) (err error) {
	var w worker
	if err := json.NewDecoder(stdin).Decode(&w.workerConfig); err != nil {
		return fmt.Errorf("read the briefing: %w", err)
	}
	w.client, err = client.Connect(ctx, client.Config{Endpoints: w.Endpoints, Token: w.Token})
	if err != nil {
		return err
	}
	defer w.client.Close()
	for {
		// On a machine that is busy enough, even a live process can lose its lease.
		if err := w.holdLease(ctx); api.ReasonOf(err) != api.ReasonLeaseExpired {
			return err
		}
	}
}

// holdLease works under one lease, for as long as that lives.
func (w *worker) holdLease(ctx context.Context) error {
	open := &api.OpenLeaseRequest{Instance: w.Instance, Ttl: durationpb.New(leaseTTL)}
	lease, err := w.client.Lease(ctx, open)
	// Any other lease of this agent is that of a process that the demo has killed.
	if held := (*api.Error)(nil); errors.As(err, &held) && held.Reason == api.ReasonLeaseHeld {
		open.Takeover = held.Lease.GetId()
		lease, err = w.client.Lease(ctx, open)
	}
	for err == nil {
		err = w.doOne(ctx, lease)
	}
	return err
}

func (w *worker) doOne(ctx context.Context, lease *client.Lease) error {
	if err := lease.Wait(ctx); err != nil {
		return err
	}
	taken, err := lease.Take(ctx, &api.TakeRequest{Wait: durationpb.New(takeWait)})
	if err != nil || len(taken.Deliveries) == 0 {
		return err
	}
	delivery := taken.Deliveries[0]
	t, err := parseTask(delivery.Subject)
	if err != nil {
		return err
	}
	done := time.After(workTime)
	if t == w.StallOn {
		done = nil
	}
	result := t.solve()
	select {
	case <-done:
		return w.finish(ctx, delivery, t, result)
	case <-lease.Holding(delivery.Fence).Done():
		// The task will be offered again.
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// finish completes a task and records its effect: both, or neither.
func (w *worker) finish(ctx context.Context, delivery *api.Delivery, t task, result string) error {
	_, err := w.client.Commit(ctx, &api.CommitRequest{Steps: []*api.Step{
		{Step: &api.Step_Finish{Finish: &api.FinishRequest{
			DeliveryId: delivery.Id, Fence: delivery.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result,
		}}},
		{Step: &api.Step_Put{Put: &api.PutRequest{Key: t.effectKey(delivery.Fence), Value: result, Parent: new(uint64)}}},
	}})
	if api.ReasonOf(err) == api.ReasonStaleFence {
		// The task is another attempt's by now.
		return nil
	}
	return err
}
