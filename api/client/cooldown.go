package client

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// maxCoolDown is the longest that the cluster closes a throttle for.
const maxCoolDown = 24 * time.Hour

// CoolDown closes the throttles of the task's queue for every worker, as after a provider's 429. It returns an error for
// the handler to return, which hands the task back without using up an attempt.
//
// If no throttle can be closed, as when the queue has none, only this task waits out the pause, and [Worker.OnError] is told.
func (t *Task) CoolDown(ctx context.Context, pause time.Duration, cause error) error {
	if pause <= 0 || t.Queue() == "" {
		return HandBackAfter(pause, cause)
	}
	err := t.lease.client.require(ctx, api.FeatureFlowControl, "a cool-down")
	if err == nil {
		_, err = t.lease.client.CoolDown(ctx, &api.CoolDownRequest{Queue: t.Queue(), Duration: durationpb.New(min(pause, maxCoolDown))})
	}
	if err != nil {
		t.loop.taskError(t.Id, fmt.Errorf("only this task is paused, and not its queue: %w", err))
	} else if pause <= maxCoolDown {
		// The throttle holds the task, so it can start as soon as someone reopens that.
		pause = 0
	}
	return HandBackAfter(pause, cause)
}
