package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// research runs twice: once to plan and send its children, and once more when they have ended. It plans only once.
func research(ctx context.Context, task *client.Task) (string, error) {
	topics, err := client.Step(ctx, task, "plan", func(ctx context.Context) ([]string, error) {
		fmt.Println("planning", task.Body)
		return []string{"hives", "wasps", "honey"}, task.Use(ctx, "tokens", 100)
	})
	if err != nil {
		return "", err
	}
	var children []*api.SendRequest
	for _, topic := range topics {
		children = append(children, client.ToQueue("read", topic))
	}
	ended, err := task.Gather(ctx, children...)
	if err != nil {
		return "", err // While the children run, this is ErrSuspended.
	}
	var notes []string
	for _, child := range ended {
		if child.State == api.DeliveryState_DELIVERY_STATE_COMPLETED {
			notes = append(notes, child.Result)
		}
	}
	return strings.Join(notes, ", "), nil
}

// A task fans out and goes on without the child that failed. It holds no worker while it waits, so one is enough.
func ExampleTask_Gather() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	planner, worker := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "WORKER_TOKEN")
	defer planner.Close()
	defer worker.Close()
	if _, err := planner.Send(ctx, &api.SendRequest{To: []string{"queue:research"}, Job: "bees", Body: "bees"}); err != nil {
		log.Panic(err)
	}

	err := worker.Work(ctx, client.Worker{Queues: []string{"research", "read"}}, func(ctx context.Context, task *client.Task) (string, error) {
		switch {
		case task.Queue() == "research":
			report, err := research(ctx, task)
			if err == nil {
				fmt.Println(report)
				stop()
			}
			return report, err
		case task.Body == "wasps":
			return "", client.Fail(errors.New("off topic"))
		}
		return "notes on " + task.Body, task.Use(ctx, "tokens", 10)
	})
	if err != nil {
		log.Panic(err)
	}
	got, err := planner.GetJob(context.Background(), &api.GetJobRequest{Job: "bees"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(got.Job.Usage["tokens"], "tokens")
	// Output:
	// planning bees
	// notes on hives, notes on honey
	// 120 tokens
}
