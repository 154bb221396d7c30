package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

// ErrSuspended is returned by a call that must wait, such as [Task.Call]. The handler should return it. The task then
// gives up its worker at no cost in attempts, and the handler runs again from the top when the wait is over.
//
// Once a call has returned it, the task is suspended whatever the handler returns. Every later step, child or sleep
// returns it too and does nothing, so a handler that takes it for a failure starts no fallback. Calls that other
// goroutines have already begun go on. To be sure that children run side by side, use [Task.Gather].
var ErrSuspended = errors.New("ruche: the task must wait, so its handler should return this error")

var (
	errReturned   = errors.New("ruche: the task's handler has returned")
	errNoName     = errors.New("a step or a sleep needs a name")
	errNested     = errors.New("a step cannot contain another step, a child or a sleep, since a rerun skips it; move the inner call out")
	errSameName   = errors.New("another step of this name is running, and a rerun could swap their values; give each its own name")
	errRepeated   = errors.New("its name was used again, so a rerun could swap their values; retry inside the step, or give each call its own name")
	errPanicked   = errors.New("its function panicked")
	errNotWaiting = errors.New("the handler returned ErrSuspended, but none of its calls is waiting")
)

// runState is what the durable calls of one run of a handler share.
type runState struct {
	// active counts the calls and writes that must end before the outcome is reported.
	active sync.WaitGroup
	// runningSteps holds the given names of the steps whose functions are running.
	runningSteps sync.Map
	// failedSteps holds the error of each step that has returned no value, by its given name.
	failedSteps sync.Map

	mu sync.Mutex
	// returned is set once the handler has returned, and reported once the outcome has taken the usage.
	returned, reported bool
	// stopped is set once a failed step's name has been used again. The attempt then ends as a retry with this error.
	stopped error
	// uses counts how often each name has been given.
	uses map[runName]int
	// awaited holds the ids of the messages to wait for.
	awaited []uint64
	// sleepMemo is the name of the memo of the sleep to begin, if there is one.
	sleepMemo   string
	sleepLength time.Duration
	// usage is what has yet to be reported, outside steps. usageNames holds every name that this run has used.
	usage      map[string]uint64
	usageNames map[string]bool
}

// runName is a name within its kind. Steps, sleeps and children are named separately.
type runName struct{ kind, name string }

// The kinds of name. Those of steps and sleeps begin the names of their memos, which every client must spell alike.
const (
	kindStep  = "step:"
	kindSleep = "sleep:"
	kindChild = "child:"
)

// uniqueName returns NAME the first time, and then NAME#2 and so on. It skips any of those that the handler has given itself.
func (r *runState) uniqueName(kind, name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.uses == nil {
		r.uses = map[runName]int{}
	}
	given := runName{kind, name}
	unique := given
	for r.uses[unique] > 0 {
		r.uses[given]++
		unique.name = fmt.Sprintf("%s#%d", name, r.uses[given])
	}
	r.uses[unique] = 1
	return unique.name
}

// beginCall admits a durable call, and returns the context for it. Unless it returns an error, the caller must call end.
func (t *Task) beginCall(ctx context.Context, feature string) (_ context.Context, end func(), err error) {
	if t.stepOf(ctx) != nil {
		return nil, nil, deadEnd(errNested)
	}
	if err := t.retry(ctx, func() error { return t.lease.client.require(ctx, feature, "a durable handler") }); err != nil {
		return nil, nil, err
	}
	if err := t.run.admit(ctx); err != nil {
		return nil, nil, err
	}
	ctx, release := outlastingSuspension(t.span.enter(ctx), t.working)
	return ctx, func() {
		release()
		t.run.active.Done()
	}, nil
}

func (r *runState) admit(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.returned:
		return errReturned
	case r.stopped != nil:
		return r.stopped
	case r.isSuspended():
		// Anything that the handler has computed from the missing result must not be saved or sent.
		return ErrSuspended
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	r.active.Add(1)
	return nil
}

// outlastingSuspension returns a context that ends with ctx, unless the cause is ErrSuspended or errRepeated. Then it ends with working.
// An errgroup cancels its context when one goroutine must wait, and a step that this cut off would be paid for again.
func outlastingSuspension(ctx, working context.Context) (_ context.Context, release func()) {
	call, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopTimer := func() {}
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		call, stopTimer = context.WithDeadline(call, deadline)
	}
	unhook := context.AfterFunc(ctx, func() {
		switch cause := context.Cause(ctx); {
		case errors.Is(cause, ErrSuspended), errors.Is(cause, errRepeated):
			select {
			case <-working.Done():
				cancel(context.Cause(working))
			case <-call.Done():
			}
		case hasDeadline && !time.Now().Before(deadline):
			// The call's own timer ends it with the same error.
		default:
			cancel(cause)
		}
	})
	return call, func() {
		unhook()
		stopTimer()
		cancel(nil)
	}
}

// isSuspended needs r.mu, until the run has ended.
func (r *runState) isSuspended() bool {
	return len(r.awaited) > 0 || r.sleepMemo != ""
}

func (r *runState) await(messages []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited = append(r.awaited, messages...)
}

// beginSleep keeps one sleep. If two goroutines begin one at the same moment, a later run begins the other again.
func (r *runState) beginSleep(memo string, length time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sleepMemo, r.sleepLength = memo, length
}

// end waits for the calls that other goroutines still have under way, and returns the usage that has yet to be reported.
// After that, nothing changes the state.
func (r *runState) end() (usage map[string]uint64) {
	r.mu.Lock()
	r.returned = true
	r.mu.Unlock()
	r.active.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reported = true
	return r.usage
}

// suspension returns the outcome of a run that must wait.
func (r *runState) suspension() *api.FinishRequest {
	finish := &api.FinishRequest{Outcome: api.Outcome_OUTCOME_SUSPENDED}
	if r.sleepMemo != "" {
		// A sleep's memo says that it is over, so nothing may end this wait early. The next run waits for the children.
		finish.WaitTimeout = durationpb.New(r.sleepLength)
	} else {
		// If there are more than one wait can name, the next run waits for the rest.
		finish.WaitFor = r.awaited[:min(len(r.awaited), wire.MaxAfter)]
	}
	return finish
}

// suspensionSteps returns the steps that must be committed with the suspension.
func (t *Task) suspensionSteps() []*api.Step {
	if t.run.sleepMemo == "" {
		return nil
	}
	save := &api.ProgressRequest{DeliveryId: t.Id, Fence: t.Fence, Memo: &api.Memo{Name: t.run.sleepMemo, Value: "null"}}
	return []*api.Step{{Step: &api.Step_Progress{Progress: save}}}
}

// retry repeats a request that is safe to repeat while it fails for a passing reason, so that an outage costs the task
// no attempt.
func (t *Task) retry(ctx context.Context, request func() error) error {
	for delay := workerRetryDelay; ; delay = min(2*delay, maxReportBackoff) {
		err := request()
		if !isTransient(err) || ctx.Err() != nil {
			return err
		}
		t.loop.taskError(t.Id, err)
		sleep.For(ctx, delay)
	}
}

// deadEnd marks an error that another attempt would only repeat. If the handler returns it, the task is dead at once,
// and can be requeued when the cause has been mended.
func deadEnd(err error) error {
	return outcomeError{error: err, outcome: api.Outcome_OUTCOME_DEAD}
}

// deadEndIfRefused is deadEnd for a request that the cluster would refuse again. It returns any other error as it is.
func deadEndIfRefused(err error) error {
	switch api.ReasonOf(err) {
	case api.ReasonInvalid, api.ReasonTooLarge, api.ReasonKeyReused, api.ReasonUnknownRecipient, api.ReasonForbidden:
		return deadEnd(err)
	}
	return err
}
