package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/boottime"
)

// A simulated suspend affects the whole process, so none of these tests is parallel.
// It leaves the cluster clock alone, as a real one does when the cluster is on the same laptop.

func TestLeaseCountsASuspend(t *testing.T) {
	node := startFake(t, leased(3*time.Hour, false), nil)
	lease, err := node.connect(t, client.Config{}).Lease(t.Context(), nil)
	check(t, err)
	held := lease.Context()

	boottime.SimulateSuspend(2 * time.Hour)
	check(t, lease.Context().Err())
	if left := time.Until(lease.Deadline()); left > time.Hour {
		t.Errorf("the deadline is %v away", left)
	}
	// Nothing asks the lease from here on, so it must notice by itself.
	boottime.SimulateSuspend(2 * time.Hour)
	if cause := ended(held, t); !errors.Is(cause, client.ErrLapsed) {
		t.Errorf("the lease's context has cause %v", cause)
	}
}

func TestWorkerCarriesOnAfterASuspend(t *testing.T) {
	for name, leaseEnds := range map[string]bool{"the cluster slept too": false, "the cluster ended the lease": true} {
		t.Run(name, func(t *testing.T) {
			c := newFixture(t, shared)
			handle, calls := manualHandler(t)
			c.work(client.Worker{TTL: time.Hour}, handle)
			// The suspend passes this timeout too, and must still cost no attempt.
			task := c.send(&api.SendRequest{AttemptTimeout: durationpb.New(90 * time.Minute), MaxAttempts: 1})
			first := await(t, calls)

			boottime.SimulateSuspend(2 * time.Hour)
			if cause := ended(first.ctx, t); !errors.Is(cause, client.ErrLapsed) {
				t.Fatalf("the handler's context has cause %v", cause)
			}
			if leaseEnds {
				_, err := c.worker.CloseLease(t.Context(), &api.CloseLeaseRequest{Meta: first.Lease().Meta()})
				check(t, err)
			}
			first.answer <- first.ctx.Err()
			second := await(t, calls)
			if isNew := second.LeaseId != first.LeaseId; isNew != leaseEnds {
				t.Errorf("it had lease %d, and then %d", first.LeaseId, second.LeaseId)
			}
			check(t, second.ctx.Err())
			second.answer <- nil
			c.want(task, completed, 2, "done")
		})
	}
}

func TestAttemptTimeoutCountsASuspend(t *testing.T) {
	c := newFixture(t, shared)
	handle, calls := manualHandler(t)
	c.work(client.Worker{TTL: 24 * time.Hour}, handle)
	task := c.send(&api.SendRequest{AttemptTimeout: durationpb.New(time.Hour), MaxAttempts: 1})
	call := await(t, calls)

	boottime.SimulateSuspend(2 * time.Hour)
	if deadline, _ := call.ctx.Deadline(); time.Until(deadline) > 0 {
		t.Errorf("the deadline is %v away", time.Until(deadline))
	}
	await(t, call.ctx.Done())
	if !errors.Is(call.ctx.Err(), context.DeadlineExceeded) {
		t.Errorf("the handler's context ended with %v", call.ctx.Err())
	}
	call.answer <- call.ctx.Err()
	c.want(task, dead, 1, "")
}

// An ephemeral agent is retired while its machine sleeps. Its worker must know to enrol again.
func TestWorkerThatSleptWasAbsent(t *testing.T) {
	node := startFake(t, leased(time.Hour, false), nil)
	c := node.connect(t, client.Config{})
	done := inBackground(func() error { return c.Work(t.Context(), client.Worker{}, nil) })
	shared.Eventually("the worker to wait for a task", func() bool { return len(node.received()) > 1 })

	boottime.SimulateSuspend(2 * time.Hour)
	node.change(func() { node.script = script{hangUp, refused(api.ReasonUnauthenticated, 5)} })
	if err := await(t, done); !errors.Is(err, client.ErrAbsent) {
		t.Errorf("the worker returned %v", err)
	}
}
