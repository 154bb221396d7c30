package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func (c *fixture) wantTokens(want uint64) {
	c.t.Helper()
	if got := c.job().Usage["tokens"]; got != want {
		c.t.Errorf("the job has used %d tokens, want %d", got, want)
	}
}

func TestUsageIsCountedOnceHoweverTheAttemptEnds(t *testing.T) {
	inStep := func(fn func() (string, error)) client.Handler {
		return func(ctx context.Context, task *client.Task) (string, error) {
			return client.Step(ctx, task, "x", func(ctx context.Context) (string, error) {
				if err := task.Use(ctx, "tokens", 10); err != nil {
					return "", err
				}
				return fn()
			})
		}
	}
	tooLarge := strings.Repeat("r", 1<<20+1)
	for name, test := range map[string]struct {
		handle client.Handler
		state  api.DeliveryState
		tokens uint64
	}{
		"a saved step":              {inStep(func() (string, error) { return "", nil }), completed, 11},
		"a step that fails":         {inStep(func() (string, error) { return "", errBroken }), dead, 11},
		"a step that panics":        {inStep(func() (string, error) { panic("oops") }), dead, 11},
		"a step that is too large":  {inStep(func() (string, error) { return tooLarge, nil }), dead, 11},
		"a failure":                 {inStep(func() (string, error) { return "", client.Fail(errBroken) }), failed, 11},
		"a refused result":          {func(context.Context, *client.Task) (string, error) { return tooLarge, nil }, dead, 1},
		"a result that is not text": {func(context.Context, *client.Task) (string, error) { return "\xe9", nil }, completed, 1},
		"a refused follow-up": {func(_ context.Context, task *client.Task) (string, error) {
			task.OnComplete(sendStep("nobody", ""))
			return "", nil
		}, dead, 1},
		"a refused checkpoint": {func(ctx context.Context, task *client.Task) (string, error) {
			return "", task.Save(ctx, tooLarge)
		}, dead, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{Job: c.name, MaxAttempts: 1})
			c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
				if err := task.Use(ctx, "tokens", 1); err != nil {
					return "", err
				}
				return test.handle(ctx, task)
			})
			c.want(task, test.state, 1, "")
			c.wantTokens(test.tokens)
		})
	}
}

func TestUsageGoesWithItsStepOrTheNextProgress(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{Job: c.name})
	handle, calls := manualHandler(t)
	c.work(client.Worker{}, handle)
	call := await(t, calls)
	check(t, call.Use(call.ctx, "tokens", 1))
	_, err := client.Step(call.ctx, call.Task, "x", func(ctx context.Context) (int, error) {
		check(t, call.Use(ctx, "tokens", 10))
		c.wantTokens(0)
		check(t, call.Progress(ctx, "halfway"))
		c.wantTokens(1)
		// This is the handler's context, and not the step's.
		return 0, call.Use(call.ctx, "tokens", 1000)
	})
	check(t, err)
	c.wantTokens(1011)
	check(t, call.Use(call.ctx, "tokens", 100))
	call.answer <- nil
	c.want(task, completed, 1, "done")
	c.wantTokens(1111)
}

func TestALostTaskRunsNoSavedStepAgainAndItsUsageIsExact(t *testing.T) {
	losses := map[string]func(*fixture, running) error{
		"its lease ends": func(c *fixture, call running) error {
			_, err := c.worker.CloseLease(c.t.Context(), &api.CloseLeaseRequest{Meta: call.Lease().Meta()})
			return err
		},
		"it is preempted": func(c *fixture, call running) error {
			_, err := shared.Operator.Preempt(c.t.Context(), &api.PreemptRequest{DeliveryId: call.Id})
			return err
		},
		"it is cancelled and requeued": func(c *fixture, call running) error {
			_, cancelled := c.planner.Cancel(c.t.Context(), &api.CancelRequest{DeliveryId: call.Id})
			_, requeued := c.planner.Requeue(c.t.Context(), &api.RequeueRequest{DeliveryId: call.Id})
			return errors.Join(cancelled, requeued)
		},
	}
	endings := map[string]func(running) error{
		"a result":    func(running) error { return nil },
		"a hand-back": func(running) error { return client.ErrHandBack },
		"a sleep":     func(call running) error { return call.Sleep(call.ctx, "nap", time.Hour) },
	}
	for loss, lose := range losses {
		for ending, end := range endings {
			t.Run(loss+" before "+ending, func(t *testing.T) {
				c := newFixture(t, shared)
				task := c.send(&api.SendRequest{Job: c.name, Backoff: noBackoff})
				handle, calls := manualHandler(t)
				c.work(client.Worker{TTL: time.Hour}, handle)
				first := await(t, calls)
				var saved, late atomic.Int64
				_, err := paidStep(first.ctx, first.Task, "saved", &saved, 1, "first")
				check(t, err)
				_, err = client.Step(first.ctx, first.Task, "late", func(ctx context.Context) (string, error) {
					check(t, lose(c, first))
					return "first", first.Use(ctx, "tokens", 10)
				})
				if err == nil {
					t.Error("a step was saved after its task was lost")
				}
				check(t, first.Use(first.ctx, "tokens", 100))
				first.answer <- end(first)

				second := await(t, calls)
				kept, err := paidStep(second.ctx, second.Task, "saved", &saved, 1, "second")
				check(t, err)
				redone, err := paidStep(second.ctx, second.Task, "late", &late, 1000, "second")
				check(t, err)
				if kept != "first" || redone != "second" {
					t.Errorf("the steps gave %q and %q", kept, redone)
				}
				second.answer <- nil
				c.want(task, completed, 2, "done")
				wantCount(t, "the saved step", &saved, 1)
				c.wantTokens(1111)
			})
		}
	}
}

// The worker is cut off until its lease has expired, and another agent finishes the task.
func testUsageOfACutOffWorker(t *testing.T, cluster *testcluster.Cluster) {
	c := newFixture(t, cluster)
	via := cluster.Others(cluster.Leader())[0]
	c.planner = cluster.Connect(cluster.OperatorToken, cluster.Others(via)...)
	_, token := newAgent(cluster)
	_, heirToken := newAgent(cluster)
	c.worker = cluster.Connect(token, via)
	task := c.send(&api.SendRequest{Job: c.name, Backoff: noBackoff})
	var saved, late atomic.Int64
	cutOff := make(chan struct{})
	handle := func(ctx context.Context, task *client.Task) (string, error) {
		if _, err := paidStep(ctx, task, "saved", &saved, 1, ""); err != nil {
			return "", err
		}
		if late.Load() == 0 {
			via.Clients.Cut()
			defer close(cutOff)
		}
		return paidStep(ctx, task, "late", &late, 10, "done")
	}
	stop := c.work(client.Worker{TTL: shortTTL}, handle)
	await(t, cutOff)
	heir := *c
	heir.worker = cluster.Connect(heirToken, cluster.Others(via)...)
	stopHeir := heir.work(client.Worker{}, handle)
	c.awaitState(task, completed)
	stopHeir()
	via.Clients.Heal()
	stop()
	wantCount(t, "the saved step", &saved, 1)
	wantCount(t, "the step that was cut off", &late, 2)
	c.wantTokens(21)
}

// The coordinator commits a step and a progress, and dies before the worker hears of either.
func testTreeAcrossAKilledCoordinator(t *testing.T, cluster *testcluster.Cluster) {
	const children = 20
	c := newFixture(t, cluster)
	leader := cluster.Leader()
	c.planner = cluster.Connect(cluster.OperatorToken, cluster.Others(leader)...)
	_, token := newAgent(cluster)
	config := cluster.Config(token, leader)
	config.FixedEndpoints = false
	c.worker = cluster.ConnectWith(config)
	task := c.send(&api.SendRequest{Job: c.name, MaxAttempts: 1})
	var plans, reads atomic.Int64
	c.work(client.Worker{TTL: time.Hour, Concurrency: 4}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.ParentId != 0 {
			return paidStep(ctx, task, "read", &reads, 1, task.Body)
		}
		progressed := inBackground(func() error { return nil })
		if task.Attempt == 1 {
			leader.Clients.MuteAccepted()
			progressed = inBackground(func() error { return errors.Join(task.Use(ctx, "tokens", 100), task.Progress(ctx, "planning")) })
		}
		count, err := paidStep(ctx, task, "plan", &plans, 1000, children)
		if err := errors.Join(err, <-progressed); err != nil {
			return "", err
		}
		ended, err := task.Gather(ctx, numberedChildren(c.name, count)...)
		return fmt.Sprint(len(ended), " ended"), err
	})
	cluster.Eventually("both writes to commit", func() bool { return c.job().Usage["tokens"] == 1100 })
	leader.Peers.Cut()
	leader.Clients.Cut()
	check(t, leader.Stop())
	defer func() {
		leader.Peers.Heal()
		leader.Clients.Heal()
		leader.Start()
	}()
	c.want(task, completed, 2, "20 ended")
	wantCount(t, "the plan", &plans, 1)
	wantCount(t, "the children's steps", &reads, children)
	c.wantTokens(1100 + children)
}
