package client_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const (
	completed = api.DeliveryState_DELIVERY_STATE_COMPLETED
	failed    = api.DeliveryState_DELIVERY_STATE_FAILED
	dead      = api.DeliveryState_DELIVERY_STATE_DEAD
	pending   = api.DeliveryState_DELIVERY_STATE_PENDING
)

var noBackoff = durationpb.New(0)

// fixture is a planner and a worker with a queue of their own.
type fixture struct {
	t       *testing.T
	cluster *testcluster.Cluster
	planner *client.Client
	worker  *client.Client
	// name is the worker's, the queue's and the job's.
	name string
	// errors receives what the worker passes to OnError.
	errors chan error
}

func newFixture(t *testing.T, cluster *testcluster.Cluster) *fixture {
	_, planner := newAgent(cluster)
	name, worker := newAgent(cluster)
	return &fixture{t, cluster, cluster.Connect(planner), cluster.Connect(worker), name, make(chan error, 1000)}
}

// send queues a task.
func (c *fixture) send(task *api.SendRequest) *api.Delivery {
	c.t.Helper()
	task.To = []string{"queue:" + c.name}
	sent, err := c.planner.Send(c.t.Context(), task)
	check(c.t, err)
	return sent.Deliveries[0]
}

// work starts the worker, and returns a function that stops it and waits for it.
func (c *fixture) work(w client.Worker, handle client.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := c.run(ctx, w, handle); err != nil {
			c.t.Errorf("the worker gave up: %v", err)
		}
	}()
	stop = func() {
		cancel()
		await(c.t, done)
	}
	c.t.Cleanup(stop)
	return stop
}

func (c *fixture) run(ctx context.Context, w client.Worker, handle client.Handler) error {
	w.Queue, w.OnError = c.name, func(err error) { c.errors <- err }
	return c.worker.Work(ctx, w, handle)
}

// awaitRefusal waits for the worker to pass a refusal with this reason to OnError.
func (c *fixture) awaitRefusal(reason string) {
	c.t.Helper()
	for err := error(nil); api.ReasonOf(err) != reason; {
		err = await(c.t, c.errors)
	}
}

// reload returns a task as it is now, with its history.
func (c *fixture) reload(task *api.Delivery) *api.Delivery {
	c.t.Helper()
	got, err := c.planner.GetMessage(c.t.Context(), &api.GetMessageRequest{MessageId: task.MessageId})
	check(c.t, err)
	return got.Deliveries[0]
}

// want waits for a task to end, and checks how, after how many attempts, and a part of its result.
func (c *fixture) want(task *api.Delivery, state api.DeliveryState, attempt uint32, result string) *api.Delivery {
	c.t.Helper()
	c.cluster.Eventually("the task to end", func() bool {
		task = c.reload(task)
		return task.State.HasEnded()
	})
	if task.State != state || task.Attempt != attempt || !strings.Contains(task.Result, result) {
		c.t.Fatalf("got %v, want %v at attempt %d with %q", task, state, attempt, result)
	}
	return task
}

// running is a handler's call that a test is to answer.
type running struct {
	*client.Task
	ctx    context.Context
	answer chan error
}

// manualHandler returns a handler that passes each call to the test. It ignores its context, and its result is "done".
func manualHandler(t *testing.T) (client.Handler, <-chan running) {
	calls := make(chan running, 100)
	return func(ctx context.Context, task *client.Task) (string, error) {
		call := running{task, ctx, make(chan error, 1)}
		calls <- call
		select {
		case err := <-call.answer:
			return "done", err
		case <-t.Context().Done():
			return "", client.ErrHandBack
		}
	}, calls
}

// awaitRenewal returns once a renewal has been sent and answered from now on.
func awaitRenewal(lease *client.Lease, ttl time.Duration) {
	latest := time.Now().Add(ttl - ttl/50)
	shared.Eventually("a renewal", func() bool { return lease.Deadline().After(latest) })
}
