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

// An error costs an attempt, and the next attempt starts from the last checkpoint.
func ExampleClient_Work() {
	ctx, stop := context.WithCancel(context.Background()) // In a real worker, signal.NotifyContext.
	defer stop()
	planner, worker := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "WORKER_TOKEN")
	defer planner.Close()
	defer worker.Close()
	if _, err := planner.Send(ctx, &api.SendRequest{To: []string{"queue:translate"}, Body: "the manual"}); err != nil {
		log.Panic(err)
	}

	err := worker.Work(ctx, client.Worker{Queue: "translate"}, func(ctx context.Context, task *client.Task) (string, error) {
		fmt.Printf("attempt %d at %s, from %q\n", task.Attempt, task.Body, task.Checkpoint)
		if task.Checkpoint == "" {
			if err := task.Save(ctx, "chapter 2"); err != nil {
				return "", err
			}
			return "", client.RetryAfter(0, errors.New("the model is busy"))
		}
		stop() // The worker takes no more, and lets this task finish.
		return "le manuel", nil
	})
	if err != nil {
		log.Panic(err)
	}
	// Output:
	// attempt 1 at the manual, from ""
	// attempt 2 at the manual, from "chapter 2"
}

// A planner that restarts can run all of this again, and sends nothing twice.
func ExampleClient_Submit() {
	ctx, stop := context.WithCancel(context.Background())
	planner, worker := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "WORKER_TOKEN")
	defer planner.Close()
	defer worker.Close()
	stopped := make(chan error)
	go func() {
		stopped <- worker.Work(ctx, client.Worker{Queue: "ci"}, func(_ context.Context, task *client.Task) (string, error) {
			return strings.ToUpper(task.Body), nil
		})
	}()

	ci := []string{"queue:ci"}
	_, err := planner.Submit(ctx, "release-1.2", []*api.SendRequest{
		{To: ci, Step: "ship", Body: "shipped", AfterSteps: []string{"test"}},
		{To: ci, Step: "test", Body: "tested", AfterSteps: []string{"build"}},
		{To: ci, Step: "build", Body: "built"},
	}, nil)
	if err != nil {
		log.Panic(err)
	}
	for result, err := range planner.Results(ctx, &api.ListResultsRequest{Job: "release-1.2"}) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(result.Delivery.Step, "->", result.Delivery.Result)
	}

	stop()
	if err := <-stopped; err != nil {
		log.Panic(err)
	}
	// Output:
	// build -> BUILT
	// test -> TESTED
	// ship -> SHIPPED
}

// A claim keeps others off some paths for as long as its lease lives.
func ExampleLease_Claim() {
	ctx := context.Background()
	editor, worker := connectAs(ctx, "EDITOR_TOKEN"), connectAs(ctx, "WORKER_TOKEN")
	defer editor.Close()
	defer worker.Close()
	lease, err := editor.Lease(ctx, nil)
	if err != nil {
		log.Panic(err)
	}
	defer lease.Close(ctx)

	claim, err := lease.Claim(ctx, &api.ClaimRequest{Resources: []*api.Resource{{Resource: "path:docs/**"}}, Reason: "rewording"})
	if err != nil {
		log.Panic(err)
	}
	// Edit under this context, which ends if the claim may be lost.
	held := lease.Holding(claim.Fence)

	_, err = worker.Claim(ctx, &api.ClaimRequest{Resources: []*api.Resource{{Resource: "path:docs/index.md"}}})
	if refusal := (*api.Error)(nil); errors.As(err, &refusal) && refusal.Reason == api.ReasonClaimHeld {
		fmt.Printf("%s is %s %s\n", refusal.Claim.Agent, refusal.Claim.Reason, refusal.Overlap)
	}

	if _, err := editor.Release(ctx, &api.ReleaseRequest{Fence: claim.Fence}); err != nil {
		log.Panic(err)
	}
	fmt.Println("still held:", held.Err() == nil)
	// Output:
	// editor is rewording docs/index.md
	// still held: false
}
