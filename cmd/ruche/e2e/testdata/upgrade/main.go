// Command upgrade is a user's program, which the upgrade test compiles against the last release's Go client.
// It holds a lease, a claim and a task, and commits under them until SIGTERM. It prints each commit that is
// acknowledged, and exits with 1 at the first thing that is refused, lost or different.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	pause = 10 * time.Millisecond
	// patience outlasts any restart on a busy machine.
	patience = time.Minute
	limit    = 10 * time.Minute
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	err := run(ctx)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	running, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	config, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	config.Timeout = patience
	c, err := client.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	w := &writer{Client: c}
	if err := w.hold(ctx); err != nil {
		return err
	}
	watched := make(chan error, 1)
	go func() { watched <- w.watch(ctx, w.task.Fence) }()
	for running.Err() == nil {
		if err := w.commit(ctx); err != nil {
			return err
		}
		if err := w.replay(ctx, len(w.commits)/2); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	for i := range w.commits {
		if err := w.replay(ctx, i); err != nil {
			return err
		}
	}
	if err := w.finish(ctx); err != nil {
		return err
	}
	return <-watched
}

type writer struct {
	*client.Client
	lease   *client.Lease
	claim   *api.ClaimResponse
	task    *api.Delivery
	commits []commit
}

type commit struct {
	request           *api.CommitRequest
	revision, message uint64
}

const lastKey = "log/end"

func keyOf(i int) string { return fmt.Sprint("log/", i) }

func (w *writer) hold(ctx context.Context) (err error) {
	w.lease, err = w.Lease(ctx, &api.OpenLeaseRequest{Ttl: durationpb.New(patience)})
	if err != nil {
		return err
	}
	w.claim, err = w.lease.Claim(ctx, &api.ClaimRequest{Resources: []*api.Resource{{Resource: "path:src/**"}}})
	if err != nil {
		return err
	}
	taken, err := w.lease.Take(ctx, &api.TakeRequest{Queue: "long"})
	if err != nil {
		return err
	}
	if len(taken.Deliveries) != 1 {
		return errors.New("there is no task to hold")
	}
	w.task = taken.Deliveries[0]
	return nil
}

// commit applies only while the lease and both fences are live.
func (w *writer) commit(ctx context.Context) error {
	key := keyOf(len(w.commits))
	request := &api.CommitRequest{
		Meta: &api.Meta{IdempotencyKey: key, LeaseId: w.lease.ID(), Fences: []uint64{w.claim.Fence, w.task.Fence}},
		Steps: []*api.Step{
			{Step: &api.Step_Put{Put: &api.PutRequest{Key: key, Value: key, Parent: new(uint64)}}},
			{Step: &api.Step_Send{Send: &api.SendRequest{To: []string{"reader"}, Subject: key}}},
		},
	}
	reply, err := w.Commit(ctx, request)
	if err != nil {
		return fmt.Errorf("commit %s: %w", key, err)
	}
	done := commitOf(request, reply)
	w.commits = append(w.commits, done)
	fmt.Println(key, done.revision, done.message)
	return nil
}

func commitOf(request *api.CommitRequest, reply *api.CommitResponse) commit {
	return commit{request, reply.Results[0].GetPut().GetEntry().GetRevision(), reply.Results[1].GetSend().GetMessageId()}
}

func (w *writer) replay(ctx context.Context, i int) error {
	first := w.commits[i]
	reply, err := w.Commit(ctx, first.request)
	if err != nil {
		return fmt.Errorf("repeat %s: %w", keyOf(i), err)
	}
	if !reply.Header.Replayed || commitOf(first.request, reply) != first {
		return fmt.Errorf("%s first gave revision %d and message %d, and now: %v", keyOf(i), first.revision, first.message, reply)
	}
	return nil
}

// watch wants each key once and in order, up to the last.
func (w *writer) watch(ctx context.Context, after uint64) error {
	seen := 0
	for event, err := range w.Watch(ctx, &api.WatchRequest{AfterRevision: &after, KeyPrefix: "log/"}) {
		switch {
		case err != nil:
			return fmt.Errorf("watch: %w", err)
		case event.Key == lastKey:
			return nil
		case event.Key != keyOf(seen):
			return fmt.Errorf("the watch gave %s in place of %s", event.Key, keyOf(seen))
		}
		seen++
	}
	return errors.New("the watch ended early")
}

// finish ends the task and the claim under the fences that they were taken with.
func (w *writer) finish(ctx context.Context) error {
	finish := &api.FinishRequest{DeliveryId: w.task.Id, Fence: w.task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}
	_, err := w.Commit(ctx, &api.CommitRequest{Meta: w.lease.Meta(), Steps: []*api.Step{
		{Step: &api.Step_Finish{Finish: finish}},
		{Step: &api.Step_Release{Release: &api.ReleaseRequest{Fence: w.claim.Fence}}},
		{Step: &api.Step_Put{Put: &api.PutRequest{Key: lastKey, Parent: new(uint64)}}},
	}})
	if err != nil {
		return fmt.Errorf("finish: %w", err)
	}
	return w.lease.Close(ctx)
}
