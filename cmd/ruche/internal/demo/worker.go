package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	leaseTTL = 3 * time.Second
	// workTime slows each task to a pace that a person can follow.
	workTime = 200 * time.Millisecond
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

// runWorker does the tasks in one agent's inbox until ctx ends.
func runWorker(ctx context.Context, stdin io.Reader) error {
	var config workerConfig
	if err := json.NewDecoder(stdin).Decode(&config); err != nil {
		return fmt.Errorf("read the worker's settings: %w", err)
	}
	c, err := client.Connect(ctx, client.Config{Endpoints: config.Endpoints, Token: config.Token})
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Work(ctx, client.Worker{Instance: config.Instance, TTL: leaseTTL, Grace: workTime}, config.handle)
}

// handle solves a task. Its effect is recorded together with its completion, or not at all.
func (config workerConfig) handle(ctx context.Context, attempt *client.Task) (string, error) {
	t, err := parseTask(attempt.Subject)
	if err != nil {
		return "", client.Fail(err)
	}
	if t == config.StallOn {
		<-ctx.Done()
	}
	if !sleep.For(ctx, workTime) {
		return "", ctx.Err()
	}
	result := t.solve()
	effect := &api.PutRequest{Key: t.effectKey(attempt.Fence), Value: result, Parent: new(uint64)}
	attempt.OnComplete(&api.Step{Step: &api.Step_Put{Put: effect}})
	return result, nil
}
