package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// connectAs is ExampleConnect for the agent whose token is in the given variable.
func connectAs(ctx context.Context, variable string) *client.Client {
	config, err := client.ConfigFromEnv()
	if err != nil {
		log.Panic(err)
	}
	config.Token = os.Getenv(variable)
	c, err := client.Connect(ctx, config)
	if err != nil {
		log.Panic(err)
	}
	return c
}

// RUCHE_ENDPOINTS needs only one node, and RUCHE_TOKEN says who is calling.
func ExampleConnect() {
	ctx := context.Background()
	config, err := client.ConfigFromEnv()
	if err != nil {
		log.Panic(err)
	}
	c, err := client.Connect(ctx, config)
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("connected as", caller.Agent.Name)
	// Output: connected as planner
}

// A message comes again and again until its recipient moves the cursor past it.
func ExampleClient_Fetch() {
	ctx := context.Background()
	planner, reader := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "READER_TOKEN")
	defer planner.Close()
	defer reader.Close()

	// With a key, even a restarted planner can send this again and make no second message.
	_, err := planner.Send(ctx, &api.SendRequest{
		Meta: &api.Meta{IdempotencyKey: "freeze-notice"},
		To:   []string{"reader"}, Subject: "freeze", Body: "No merges until Monday.",
	})
	if err != nil {
		log.Panic(err)
	}

	inbox, err := reader.Fetch(ctx, &api.FetchRequest{Wait: durationpb.New(30 * time.Second)})
	if err != nil {
		log.Panic(err)
	}
	for _, d := range inbox.Deliveries {
		fmt.Printf("%s says: %s\n", d.Sender, d.Body)
		marked, err := reader.Mark(ctx, &api.MarkRequest{
			DeliveryIds: []uint64{d.Id}, State: api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED, AdvanceCursor: true,
		})
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("cursor at", marked.Cursor)
	}
	// Output:
	// planner says: No merges until Monday.
	// cursor at 1
}

// A worker holds its tasks under a lease. If it dies, they are offered again.
func ExampleClient_Lease() {
	ctx := context.Background()
	planner, builder := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "BUILDER_TOKEN")
	defer planner.Close()
	defer builder.Close()
	for _, target := range []string{"api", "docs"} {
		if _, err := planner.Send(ctx, &api.SendRequest{To: []string{"builder"}, Body: target, Work: true}); err != nil {
			log.Panic(err)
		}
	}
	build := func(ctx context.Context, target string) (string, error) {
		return strings.ToUpper(target), ctx.Err()
	}

	lease, err := builder.Lease(ctx, nil)
	if err != nil {
		log.Panic(err)
	}
	defer lease.Close(ctx)
	for done := 0; done < 2; {
		// Wait rides out a lapse, and fails once the lease has ended for good.
		if err := lease.Wait(ctx); err != nil {
			log.Panic(err)
		}
		taken, err := lease.Take(ctx, &api.TakeRequest{Wait: durationpb.New(30 * time.Second)})
		if err != nil {
			log.Panic(err)
		}
		for _, task := range taken.Deliveries {
			// This context ends before a lapse can give the task to another.
			held := lease.Holding(task.Fence)
			finish := &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
			finish.Result, err = build(held, task.Body)
			if held.Err() != nil {
				continue // The task will be offered again.
			} else if err != nil {
				finish.Outcome, finish.Result = api.Outcome_OUTCOME_FAILED, err.Error()
			}
			if _, err := builder.Finish(ctx, finish); err != nil {
				log.Panic(err)
			}
			fmt.Println("built", finish.Result)
			done++
		}
	}
	// Output:
	// built API
	// built DOCS
}

// The function runs again whenever another writer gets in first.
func ExampleClient_Update() {
	ctx := context.Background()
	c := connectAs(ctx, "RUCHE_TOKEN")
	defer c.Close()

	for range 2 {
		entry, err := c.Update(ctx, "builds", func(current *api.Entry) (string, error) {
			if current == nil {
				return "1", nil
			}
			count, err := strconv.Atoi(current.Value)
			return strconv.Itoa(count + 1), err
		})
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(entry.Key, "=", entry.Value)
	}
	// Output:
	// builds = 1
	// builds = 2
}

// Read the state, then watch from that reply's revision, and nothing falls between.
func ExampleClient_Watch() {
	ctx := context.Background()
	c := connectAs(ctx, "RUCHE_TOKEN")
	defer c.Close()

	listed, err := c.ListKeys(ctx, &api.ListKeysRequest{Prefix: "stage/"})
	if err != nil {
		log.Panic(err)
	}
	for _, key := range []string{"stage/build", "notes", "stage/ship"} {
		if _, err := c.Put(ctx, &api.PutRequest{Key: key, Value: "done", Parent: new(uint64(0))}); err != nil {
			log.Panic(err)
		}
	}

	for event, err := range c.Watch(ctx, &api.WatchRequest{AfterRevision: &listed.Header.Revision, KeyPrefix: "stage/"}) {
		if err != nil {
			log.Panic(err) // After COMPACTED, read the state again.
		}
		fmt.Println(event.Actor, "wrote", event.Key)
		if event.Key == "stage/ship" {
			break
		}
	}
	// Output:
	// planner wrote stage/build
	// planner wrote stage/ship
}

// A write that loses is kept as a conflict, until a reviewer resolves it or its author supersedes it.
func ExampleClient_Put_conflict() {
	ctx := context.Background()
	planner, builder := connectAs(ctx, "RUCHE_TOKEN"), connectAs(ctx, "BUILDER_TOKEN")
	defer planner.Close()
	defer builder.Close()

	// Parent 0 says that the key must not exist.
	if _, err := planner.Put(ctx, &api.PutRequest{Key: "plan", Value: "test", Parent: new(uint64(0))}); err != nil {
		log.Panic(err)
	}
	_, err := builder.Put(ctx, &api.PutRequest{Key: "plan", Value: "ship", Parent: new(uint64(0))})
	var lost *api.Error
	if !errors.As(err, &lost) || lost.Reason != api.ReasonConflict {
		log.Panic(err)
	}

	kept, err := builder.GetConflict(ctx, &api.GetConflictRequest{ConflictId: lost.Conflicts[0].Id})
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%q lost to %q, by %s\n", kept.Conflict.Proposed, kept.Current.Value, kept.Current.Author)

	merged := kept.Current.Value + ", then " + kept.Conflict.Proposed
	_, err = builder.Put(ctx, &api.PutRequest{Key: "plan", Value: merged, Parent: &kept.Current.Revision, Supersedes: kept.Conflict.Id})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("the plan is:", merged)
	// Output:
	// "ship" lost to "test", by planner
	// the plan is: test, then ship
}
