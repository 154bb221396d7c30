package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// DefaultGrace leaves a worker time to report and exit within the 30 seconds that Kubernetes allows.
	DefaultGrace = 25 * time.Second

	// longPoll is the wait of each call in a loop that waits indefinitely.
	longPoll = 30 * time.Second
	// closeTimeout bounds each final call to the cluster after a worker's grace has ended. With the default grace, a
	// result that cannot be recorded then reaches OnError within those 30 seconds.
	closeTimeout = 4 * time.Second
)

// ErrAbsent matches an UNAUTHENTICATED error from [Client.Work] that came while the worker had no live
// lease. Only then can an ephemeral agent have been retired, so its worker should enrol again. A worker
// whose token ends under a live lease was revoked, and should not.
var ErrAbsent = errors.New("ruche: the token ended while its worker had no lease")

// ErrStopping is the cause of a handler's context ending because its worker's grace has run out.
var ErrStopping = fmt.Errorf("ruche: the worker is stopping: %w", context.Canceled)

// absentError is a refusal that also matches ErrAbsent.
type absentError struct{ error }

func (a absentError) Unwrap() []error { return []error{a.error, ErrAbsent} }

// workerRetryDelay is how long a worker waits before it retries after a transient refusal.
var workerRetryDelay = 250 * time.Millisecond

// Worker says what [Client.Work] takes, and how.
type Worker struct {
	// Queue is the queue's name, without "queue:". With neither this nor Queues, the worker takes from its agent's inbox.
	Queue string
	// Queues names more queues, up to 64 in all. The worker serves them in turn, and [Task.Queue] tells which one a task
	// came from. More than one queue needs feature level 2.
	Queues []string
	// Concurrency is how many tasks run at once. The default is 1.
	Concurrency int
	// TTL is how long the work of a worker that has died stays held. The default is 15 seconds.
	TTL time.Duration
	// Grace is how long running tasks get to finish once the worker is told to stop. The default is [DefaultGrace].
	Grace time.Duration
	// Instance names this process. The default is the host's name and the process's id.
	Instance string
	// OnError, if set, receives the failures that the worker recovers from. It may be called concurrently.
	OnError func(error)
}

// Handler does one attempt at a task and returns its result. An error makes the
// task retry after its backoff, unless it is or wraps one from [Fail],
// [RetryAfter], [HandBackAfter], [ErrHandBack] or [ErrSuspended].
//
// A durable handler uses [Step], [Task.Call], [Task.Gather], [Task.Spawn], [Task.Ask] and [Task.Sleep]. It runs again
// from the top after each wait or failure, and the calls that have finished return their saved values. If one of them
// fails in a way that another attempt would repeat, such as a value over the limit, returning its error makes the task dead.
// Goroutines may make these calls side by side. Wait for them all: when the handler returns, ctx ends under the rest.
// Every run reads all the task's earlier results, so gather thousands of children, and do not call them one by one.
//
// Bytes of the result that are not UTF-8 are stored as escapes such as \xe9. A result that is over
// the cluster's limit makes the task dead, with as much of it kept as fits. Use [Task.Attach] for such a result, and
// [Task.Output] for text that others may follow while the task runs.
//
// It must stop when ctx ends: then the task has been cancelled, has timed out or
// may go to another worker, or the worker's grace has run out. [context.Cause] tells which.
// Returning ctx's error, however wrapped, does not use up an attempt unless the attempt timed out.
type Handler func(ctx context.Context, task *Task) (result string, err error)

// Work runs handle on each task that it takes, until ctx ends. Then it drains: it takes no
// more, and lets the running handlers finish. Their contexts end only once the grace has
// passed. When all have returned, it hands back what they left unfinished and returns nil.
//
// It keeps running through elections and outages, and opens a new lease if it loses one. If
// a dead or draining process of this agent still has a lease, it waits for that to end. It
// returns an error only for a permanent failure, such as a revoked token
// or a live process with the same agent.
func (c *Client) Work(ctx context.Context, w Worker, handle Handler) error {
	if w.OnError == nil {
		w.OnError = func(error) {}
	}
	w.Grace = cmp.Or(w.Grace, DefaultGrace)
	queues, err := c.queuesOf(ctx, w)
	if err != nil && ctx.Err() == nil {
		return err
	}
	for {
		lease, err := c.awaitLease(ctx, w)
		if err == nil {
			err = (&workerLoop{Worker: w, queues: queues, lease: lease, handle: handle}).run(ctx)
		}
		absent := lease == nil || errors.Is(context.Cause(lease.Context()), ErrLapsed)
		switch {
		case ctx.Err() != nil:
			return nil
		case api.ReasonOf(err) == api.ReasonUnauthenticated && absent:
			return absentError{err}
		case api.ReasonOf(err) != api.ReasonLeaseExpired:
			return err
		}
		w.OnError(err)
	}
}

// awaitLease opens the agent's lease once its previous lease has ended. It gives up if that lease is still being
// renewed after the grace, by when a draining process would have exited.
func (c *Client) awaitLease(ctx context.Context, w Worker) (*Lease, error) {
	open := &api.OpenLeaseRequest{Instance: w.Instance}
	if w.TTL != 0 {
		open.Ttl = durationpb.New(w.TTL)
	}
	var (
		held      *api.Lease
		firstSeen time.Time
	)
	// One renewal may be the last of a process that is stopping.
	for renewals := 0; ; sleep.For(ctx, workerRetryDelay) {
		lease, err := c.Lease(ctx, open)
		var refusal *api.Error
		switch {
		case isTransient(err) && ctx.Err() == nil:
			w.OnError(err)
			continue
		case !errors.As(err, &refusal) || refusal.Reason != api.ReasonLeaseHeld:
			return lease, err
		case refusal.Lease.GetId() != held.GetId():
			renewals, firstSeen = 0, time.Now()
			waiting := proto.CloneOf(refusal)
			waiting.Message = fmt.Sprintf("waiting for lease %d, held by instance %q, to end; if that process has died, it ends in %v",
				refusal.Lease.GetId(), refusal.Lease.GetInstance(), refusal.Lease.GetRemaining().AsDuration().Round(time.Second))
			w.OnError(waiting)
		case time.Since(firstSeen) > w.Grace && refusal.Lease.GetRemaining().AsDuration() > held.GetRemaining().AsDuration():
			renewals++
			if renewals > 1 {
				return nil, err
			}
		}
		held = refusal.Lease
	}
}

// isTransient reports whether the same request may succeed later.
func isTransient(err error) bool {
	switch api.ReasonOf(err) {
	case api.ReasonNoCoordinator, api.ReasonOutcomeUnknown, api.ReasonOverloaded, api.ReasonQuotaExceeded,
		// A call returns these if its time runs out just as they come.
		api.ReasonStaleEpoch, api.ReasonCallCancelled:
		return !errors.Is(err, ErrClosed)
	}
	return false
}

// workerLoop takes and runs tasks under one lease.
type workerLoop struct {
	Worker
	lease  *Lease
	handle Handler
	// queues holds all that the worker serves, and nextQueue is the index of the one whose turn it is.
	queues    []string
	nextQueue atomic.Int64
	// working is the parent of the handlers' contexts. It ends one grace period after the loop stops taking tasks.
	working context.Context
}

// run returns the first error that stopped a taker.
func (loop *workerLoop) run(ctx context.Context) error {
	taking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var endWorking func()
	loop.working, endWorking = withDelayedCancel(taking, loop.Grace, ErrStopping)
	defer endWorking()

	var takers sync.WaitGroup
	for range max(loop.Concurrency, 1) {
		takers.Go(func() {
			err := loop.takeLoop(taking)
			// If the lease is gone, the other handlers must stop now, and not at the end of the grace.
			loop.lease.endIfGone(err)
			stop(err)
		})
	}
	takers.Wait()
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if err := loop.lease.Close(closing); err != nil {
		loop.OnError(err)
	}
	return context.Cause(taking)
}

// withDelayedCancel returns a context that ends with the given cause, a delay after ctx ends.
func withDelayedCancel(ctx context.Context, delay time.Duration, cause error) (_ context.Context, done func()) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() {
		sleep.For(later, delay)
		cancel(cause)
	})
	return later, func() {
		unhook()
		cancel(cause)
	}
}

func (loop *workerLoop) takeLoop(ctx context.Context) error {
	for {
		if err := cmp.Or(ctx.Err(), loop.lease.Wait(ctx)); err != nil {
			return err
		}
		take := loop.nextTake()
		take.Wait = durationpb.New(longPoll)
		taken, err := loop.lease.Take(ctx, take)
		switch {
		case err == nil:
			for _, d := range taken.Deliveries {
				for d != nil {
					d = loop.runTask(ctx, &Task{Delivery: d, lease: loop.lease, loop: loop})
				}
			}
		case ctx.Err() != nil:
			return ctx.Err()
		case isTransient(err) || api.ReasonOf(err) == api.ReasonStaleFence:
			loop.OnError(err)
			sleep.For(ctx, workerRetryDelay)
		default:
			return err
		}
	}
}
