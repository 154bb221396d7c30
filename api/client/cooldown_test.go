package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func rateLimitedOnce(ctx context.Context, task *client.Task) (string, error) {
	if task.Attempt == 1 {
		return "", task.CoolDown(ctx, time.Hour, errors.New("status 429"))
	}
	return "done", nil
}

func TestCoolDownHoldsTheWholeQueueAndCostsNoAttempt(t *testing.T) {
	c := newFixture(t, shared)
	_, err := shared.Operator.SetThrottle(t.Context(), &api.SetThrottleRequest{Name: c.name})
	check(t, err)
	_, err = shared.Operator.SetQueue(t.Context(), &api.SetQueueRequest{Queue: c.name, Throttles: []string{c.name}})
	check(t, err)
	task := c.send(&api.SendRequest{MaxAttempts: 1})
	c.work(client.Worker{}, rateLimitedOnce)
	shared.Eventually("the hand-back", func() bool { return c.reload(task).Attempt == 2 })
	taken, err := c.planner.Take(t.Context(), &api.TakeRequest{Queue: c.name})
	check(t, err)
	if now := c.reload(task); len(taken.Deliveries) > 0 || now.State != pending {
		t.Fatalf("during the cool-down, another worker took %v, and the task is %v", taken.Deliveries, now)
	}
	_, err = shared.Operator.CoolDown(t.Context(), &api.CoolDownRequest{Throttle: c.name, Reopen: true})
	check(t, err)
	c.want(task, completed, 2, "done")
}

func TestCoolDownWithNoThrottlePausesTheTaskAndSaysSo(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 1})
	c.work(client.Worker{}, rateLimitedOnce)
	c.awaitRefusal(api.ReasonNotFound)
	shared.Eventually("the hand-back", func() bool { return c.reload(task).Attempt == 2 })
	if now := c.reload(task); now.State != pending || now.AvailableIn.AsDuration().Round(time.Hour) != time.Hour {
		t.Errorf("the task is %v", now)
	}
}
