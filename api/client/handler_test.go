package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

var errBroken = errors.New("broken")

func TestWhatAHandlersReturnMeans(t *testing.T) {
	returning := func(result string, err error) func() (string, error) {
		return func() (string, error) { return result, err }
	}
	for _, test := range []struct {
		name    string
		handle  func() (string, error)
		state   api.DeliveryState
		attempt uint32
		result  string
	}{
		{"a result", returning("built", nil), completed, 1, "built"},
		{"an error", returning("", errBroken), dead, 3, "broken"},
		{"an error that is not text", returning("", errors.New("a\xffb")), dead, 3, `a\xffb`},
		{"an error that is too large", returning("", errors.New(strings.Repeat("e", 1<<20+1))), dead, 3, "eeee"},
		{"a deadline of the handler's own", returning("", context.DeadlineExceeded), dead, 3, "deadline exceeded"},
		{"a panic", func() (string, error) { panic("oops") }, dead, 3, "panic: oops"},
		{"Fail, wrapped", returning("", fmt.Errorf("link: %w", client.Fail(errBroken))), failed, 1, "link: broken"},
		{"Fail with no reason", returning("", client.Fail(nil)), failed, 1, "no reason"},
		{"Fail at length", returning("", client.Fail(errors.New(strings.Repeat("é", 1<<20)))), failed, 1, "éééé"},
		{"a result over the limit", returning("start"+strings.Repeat("r", 1<<20), nil), dead, 1, "began:\nstartrrr"},
		{"a result over a request's limit", returning(strings.Repeat("r", 5<<20), nil), dead, 1, "limit of 1048576 bytes"},
		{"a result that is not text", returning("caf\xe9 \uFFFD", nil), completed, 1, "caf\\xe9 \uFFFD"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{MaxAttempts: 3, Backoff: noBackoff})
			c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return test.handle() })
			task = c.want(task, test.state, test.attempt, test.result)
			if test.state == dead && len(task.History) != int(test.attempt) {
				t.Fatalf("its history is %v", task.History)
			}
			for i, attempt := range task.History {
				if attempt.Number != uint32(i+1) || attempt.Agent != c.name || !strings.Contains(attempt.Cause, test.result) {
					t.Errorf("attempt %d is %v", i+1, attempt)
				}
			}
		})
	}
}

func TestRetryWaitsOutTheBackoffOrThePauseAskedFor(t *testing.T) {
	const day = 24 * time.Hour
	for name, test := range map[string]struct {
		err  error
		days time.Duration
	}{
		"backoff":                 {errBroken, 1},
		"RetryAfter":              {client.RetryAfter(3*day, errBroken), 3},
		"RetryAfter at length":    {client.RetryAfter(3*day, errors.New(strings.Repeat("e", 1<<20+1))), 3},
		"RetryAfter, over a year": {client.RetryAfter(400*day, errBroken), 1},
		"HandBackAfter":           {client.HandBackAfter(3*day, errBroken), 3},
	} {
		c := newFixture(t, shared)
		task := c.send(&api.SendRequest{Backoff: durationpb.New(day)})
		c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return "", test.err })
		shared.Eventually("the retry", func() bool { return c.reload(task).Attempt == 2 })
		task = c.reload(task)
		if task.State != pending || task.AvailableIn.AsDuration().Round(day) != test.days*day {
			t.Errorf("%s: the task is %v for %v", name, task.State, task.AvailableIn.AsDuration())
		}
	}
}

func TestHandBackIsFreeAndTheWorkerRestsAfterIt(t *testing.T) {
	setInterval(t, client.WorkerRetryDelay, time.Hour)
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 1})
	c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) {
		return "", fmt.Errorf("busy: %w", client.ErrHandBack)
	})
	shared.Eventually("the hand-back", func() bool { return c.reload(task).Attempt > 1 })
	// Each of these commits gives a worker that spins a turn.
	for range 10 {
		if now := c.reload(task); now.State != pending || now.Attempt != 2 {
			t.Fatalf("the task is %v", now)
		}
	}
}

func TestRateLimitsCostNoAttempt(t *testing.T) {
	setInterval(t, client.WorkerRetryDelay, time.Millisecond)
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 1})
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
		if task.Attempt <= 5 {
			return "", client.HandBackAfter(time.Millisecond, errors.New("status 429"))
		}
		return "done", nil
	})
	if cause := c.want(task, completed, 6, "done").History[0].Cause; !strings.Contains(cause, "status 429") {
		t.Errorf("the first attempt ended because %s", cause)
	}
}

func TestAnEscapedResultSaysSo(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return "\xe9", nil })
	if note := c.want(task, completed, 1, `\xe9`).Note; !strings.Contains(note, "not UTF-8") {
		t.Errorf("the note is %q", note)
	}
}

func TestAWorkersMistakeLeavesWorkThatCanBeRequeued(t *testing.T) {
	for name, mistake := range map[string]func(*client.Task) string{
		"a result that is too large": func(*client.Task) string { return "paid for" + strings.Repeat(".", 1<<20) },
		"a follow-up to nobody": func(task *client.Task) string {
			task.OnComplete(sendStep("nobody", ""))
			return "paid for"
		},
		"an empty step": func(task *client.Task) string {
			task.OnComplete(&api.Step{})
			return "paid for"
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{})
			dependant := c.send(&api.SendRequest{After: []uint64{task.MessageId}})
			c.work(client.Worker{}, func(_ context.Context, running *client.Task) (string, error) {
				if running.Id == task.Id && running.Attempt == 1 {
					return mistake(running), nil
				}
				return "done", nil
			})
			c.want(task, dead, 1, "paid for")
			if state := c.reload(dependant).State; state != api.DeliveryState_DELIVERY_STATE_BLOCKED {
				t.Errorf("its dependant is %v", state)
			}
			_, err := c.planner.Requeue(t.Context(), &api.RequeueRequest{DeliveryId: task.Id})
			check(t, err)
			c.want(dependant, completed, 1, "done")
		})
	}
}

func TestAFailureCarriesItsOwnStepsAndSaysWhatItLeftOut(t *testing.T) {
	c := newFixture(t, shared)
	prepared, unprepared := c.send(&api.SendRequest{Body: "prepared"}), c.send(&api.SendRequest{})
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
		task.OnComplete(sendStep(c.name, "publish"))
		if task.Body == "prepared" {
			task.OnFail(sendStep(c.name, "clean up"))
		}
		return "", client.Fail(errBroken)
	})
	c.want(prepared, failed, 1, "broken")
	c.want(unprepared, failed, 1, "broken")
	wantOneMessage(t, c.worker, "clean up")
	if err := await(t, c.errors); !strings.Contains(err.Error(), fmt.Sprintf("delivery %d: it failed, so its OnComplete", unprepared.Id)) {
		t.Errorf("the worker said: %v", err)
	}
}

func TestAResultThatCannotBeRecordedGoesToOnError(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	err := c.run(t.Context(), client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		task.OnComplete(sendStep(c.name, "publish"))
		_, err := shared.Operator.RevokeAgent(ctx, &api.RevokeAgentRequest{Name: c.name})
		return "paid for", err
	})
	wantRefusal(t, err, api.ReasonUnauthenticated, notApplied)
	var unrecorded *client.UnrecordedError
	if first := await(t, c.errors); !errors.As(first, &unrecorded) {
		t.Fatalf("the worker said: %v", first)
	}
	if unrecorded.DeliveryID != task.Id || unrecorded.Result != "paid for" {
		t.Errorf("got %+v", unrecorded)
	}
}

func TestCheckpointReachesTheNextAttempt(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{Backoff: noBackoff})
	handle, calls := manualHandler(t)
	c.work(client.Worker{}, handle)
	first := await(t, calls)
	check(t, first.Save(first.ctx, "page 7"))
	check(t, first.Progress(first.ctx, "reading"))
	if note := c.reload(task).Note; note != "reading" {
		t.Errorf("the note is %q", note)
	}
	first.answer <- errBroken

	if second := await(t, calls); second.Checkpoint != "page 7" {
		t.Errorf("the next attempt got %q", second.Checkpoint)
	}
	wantRefusal(t, first.Save(t.Context(), "page 8"), api.ReasonStaleFence, notApplied)
	_, err := c.worker.Put(t.Context(), &api.PutRequest{Meta: first.Meta(), Key: c.name, Parent: new(uint64)})
	wantRefusal(t, err, api.ReasonStaleFence, notApplied)
}

func sendStep(to, body string) *api.Step {
	return &api.Step{Step: &api.Step_Send{Send: &api.SendRequest{To: []string{to}, Body: body}}}
}

func TestOnCompleteAppliesOnlyWithTheCompletion(t *testing.T) {
	c := newFixture(t, shared)
	_, err := c.planner.Put(t.Context(), create(c.name))
	check(t, err)
	task := c.send(&api.SendRequest{Backoff: noBackoff})
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
		task.OnComplete(sendStep(c.name, fmt.Sprint("attempt ", task.Attempt)))
		switch task.Attempt {
		case 1:
			return "", errBroken
		case 2:
			task.OnComplete(&api.Step{Step: &api.Step_Put{Put: create(c.name)}})
		case 3:
			task.OnComplete(&api.Step{Step: &api.Step_Release{Release: &api.ReleaseRequest{Fence: 1}}})
		}
		return "done", nil
	})
	history := c.want(task, completed, 4, "done").History
	for i, cause := range []string{"broken", api.ReasonConflict, api.ReasonStaleFence} {
		if !strings.Contains(history[i].Cause, cause) {
			t.Errorf("attempt %d ended because %s, not %s", i+1, history[i].Cause, cause)
		}
	}
	wantOneMessage(t, c.worker, "attempt 4")
}

func wantOneMessage(t *testing.T, c *client.Client, body string) {
	t.Helper()
	inbox, err := c.Fetch(t.Context(), &api.FetchRequest{})
	check(t, err)
	if len(inbox.Deliveries) != 1 || inbox.Deliveries[0].Body != body {
		t.Errorf("the inbox holds %v, want only %q", inbox.Deliveries, body)
	}
}

func TestABusyWorkerFinishesAndTakesInOneCommit(t *testing.T) {
	c := newFixture(t, shared)
	first, second := c.send(&api.SendRequest{}), c.send(&api.SendRequest{})
	c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return "done", nil })
	c.want(second, completed, 1, "done")
	page, err := c.planner.ListEvents(t.Context(), &api.ListEventsRequest{AfterRevision: &second.Id})
	check(t, err)
	var finished, taken uint64
	for _, e := range page.Events {
		if e.DeliveryId == first.Id && e.State == completed {
			finished = e.Commit
		} else if e.DeliveryId == second.Id && e.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED {
			taken = e.Commit
		}
	}
	if finished == 0 || finished != taken {
		t.Errorf("commit %d finished the first task, and commit %d took the second", finished, taken)
	}
}

func TestALateResultThatTheWorkerCouldNotForeseeIsKeptOnce(t *testing.T) {
	c := newFixture(t, shared)
	late, next := c.send(&api.SendRequest{}), c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{TTL: time.Hour}, handle)
	call := await(t, calls)
	_, err := c.planner.Cancel(t.Context(), &api.CancelRequest{DeliveryId: late.Id})
	check(t, err)
	call.answer <- nil
	c.awaitRefusal(api.ReasonStaleFence)
	await(t, calls).answer <- nil
	c.want(next, completed, 1, "done")
	if open := openConflicts(t, c.worker); len(open) != 1 || open[0].Fence != call.Fence {
		t.Errorf("the conflicts are %v", open)
	}
}

func TestCancellationEndsTheHandlerAndKeepsALateResult(t *testing.T) {
	t.Parallel()
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{TTL: shortTTL}, handle)
	call := await(t, calls)
	_, err := c.planner.Cancel(t.Context(), &api.CancelRequest{DeliveryId: task.Id, Reason: "plans changed"})
	check(t, err)
	if cause := ended(call.ctx, t); !errors.Is(cause, client.ErrNotHeld) || !strings.Contains(cause.Error(), "plans changed") {
		t.Errorf("the handler's context has cause %v", cause)
	}
	call.answer <- nil
	c.awaitRefusal(api.ReasonStaleFence)
	if open := openConflicts(t, c.worker); len(open) != 1 || open[0].Fence != call.Fence {
		t.Errorf("the conflicts are %v", open)
	}
}

func TestAttemptTimeoutEndsTheHandlerAndCostsAnAttempt(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 2, Backoff: noBackoff, AttemptTimeout: durationpb.New(50 * time.Millisecond)})
	causes := make(chan error, 2)
	stop := c.work(client.Worker{}, func(ctx context.Context, _ *client.Task) (string, error) {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return "", client.Fail(ctx.Err())
	})
	c.want(task, dead, 2, "timeout")
	// This process's clock and the cluster's race to tell it.
	if cause := await(t, causes); !strings.Contains(cause.Error(), "timeout") {
		t.Errorf("the handler's context has cause %v", cause)
	}
	stop()
	if len(c.errors) > 0 {
		t.Errorf("the worker took a timeout for a failure of its own: %v", <-c.errors)
	}
}

func TestWorkerAtTheClustersLimits(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	_, err := cluster.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{BodyBytes: 8, OpenConflicts: 1}})
	check(t, err)

	t.Run("a mistake needs no room for its explanation", func(t *testing.T) {
		c := newFixture(t, cluster)
		task := c.send(&api.SendRequest{})
		c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return "over eight bytes", nil })
		c.want(task, dead, 1, "")
	})

	t.Run("a late result with no room does not hold up the next task", func(t *testing.T) {
		c := newFixture(t, cluster)
		_, err := c.worker.Put(t.Context(), &api.PutRequest{Key: c.name, Parent: new(uint64(1))})
		wantRefusal(t, err, api.ReasonConflict, notApplied)
		late, next := c.send(&api.SendRequest{}), c.send(&api.SendRequest{})
		handle, calls := manualHandler(t)
		c.work(client.Worker{TTL: shortTTL}, handle)
		call := await(t, calls)
		_, err = c.planner.Cancel(t.Context(), &api.CancelRequest{DeliveryId: late.Id})
		check(t, err)
		call.answer <- nil
		c.awaitRefusal(api.ReasonStaleFence)
		await(t, calls).answer <- nil
		c.want(next, completed, 1, "done")
	})
}
