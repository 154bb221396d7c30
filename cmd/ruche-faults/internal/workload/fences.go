package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// shortTTL is the shortest TTL that a cluster allows.
const shortTTL = time.Second

func claimOf(random *rand.Rand) *api.ClaimRequest {
	return &api.ClaimRequest{Resources: []*api.Resource{{Resource: fmt.Sprint("name:lock-", random.IntN(4))}}}
}

func guarded(fence uint64, value string) *api.PutRequest {
	return &api.PutRequest{Meta: &api.Meta{Fences: []uint64{fence}}, Key: GuardedPrefix + value, Value: value, Parent: new(uint64)}
}

// TaskResource names a task among the things that can be held.
func TaskResource(delivery uint64) string {
	return fmt.Sprint("task:", delivery)
}

// completion finishes a task, and leaves a key as its effect. Both name the fence.
func completion(task *api.Delivery) *api.CommitRequest {
	result := fmt.Sprint(task.Fence)
	return &api.CommitRequest{Steps: []*api.Step{
		{Step: &api.Step_Finish{Finish: &api.FinishRequest{
			DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result,
		}}},
		{Step: &api.Step_Put{Put: &api.PutRequest{Key: fmt.Sprint(DonePrefix, task.Id, "/", result), Value: result, Parent: new(uint64)}}},
	}}
}

// hold records that an op's reply gave a fence, which is good for the TTL from when the op was sent.
func (c *caller) hold(op *history.Op, resource string, fence uint64) {
	c.rig.History.Add(history.Record{Hold: &history.Hold{Resource: resource, Fence: fence, From: op.End, Until: op.Start + shortTTL}})
}

// locks claims, writes under the fence, and mostly releases. Either way it may write again once the fence is dead.
func (c *caller) locks() func(context.Context) {
	return func(ctx context.Context) {
		req := claimOf(c.random)
		req.Meta, req.Ttl = c.meta(), durationpb.New(shortTTL)
		op, resource := c.call(ctx, req), req.Resources[0].Resource
		claim, ok := op.Response.(*api.ClaimResponse)
		if !ok {
			return
		}
		c.hold(op, resource, claim.Fence)
		c.call(ctx, guarded(claim.Fence, c.unique()))
		if c.oneIn(25) {
			c.sendLater(c.random.Int64N(int64(2*shortTTL)), guarded(claim.Fence, c.unique()))
			return
		}
		c.rig.History.Add(history.Record{Hold: &history.Hold{Resource: resource, Fence: claim.Fence, Until: history.Now(), LetGo: true}})
		c.call(ctx, &api.ReleaseRequest{Fence: claim.Fence})
		if c.oneIn(4) {
			c.sendLater(c.random.Int64N(int64(100*time.Millisecond)), guarded(claim.Fence, c.unique()))
		}
	}
}

func (c *caller) tasks() func(context.Context) {
	return func(ctx context.Context) {
		subject := c.unique()
		c.callWithRetries(ctx, &api.SendRequest{
			Meta: &api.Meta{IdempotencyKey: subject}, To: []string{"queue:" + Queue}, Subject: subject, MaxAttempts: 1000,
		})
	}
}

// lateWork takes a task, and reports it about when its lease ends: before, or after another has it.
func (c *caller) lateWork() func(context.Context) {
	return func(ctx context.Context) {
		op := c.call(ctx, &api.TakeRequest{Queue: Queue, Ttl: durationpb.New(shortTTL), Wait: durationpb.New(shortTTL / 5)})
		if taken, _ := op.Response.(*api.TakeResponse); len(taken.GetDeliveries()) > 0 {
			task := taken.Deliveries[0]
			c.hold(op, TaskResource(task.Id), task.Fence)
			c.sendLater(int64(shortTTL)+c.random.Int64N(int64(shortTTL/5)), completion(task))
		}
	}
}
