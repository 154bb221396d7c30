package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const suspended = api.DeliveryState_DELIVERY_STATE_SUSPENDED

// paidStep is a step that counts its runs, uses so many tokens and returns value.
func paidStep[T any](ctx context.Context, task *client.Task, name string, runs *atomic.Int64, tokens uint64, value T) (T, error) {
	return client.Step(ctx, task, name, func(ctx context.Context) (T, error) {
		runs.Add(1)
		return value, task.Use(ctx, "tokens", tokens)
	})
}

func (c *fixture) awaitState(task *api.Delivery, state api.DeliveryState) *api.Delivery {
	c.t.Helper()
	c.cluster.Eventually(fmt.Sprint("the task to be ", state), func() bool {
		task = c.reload(task)
		return task.State == state
	})
	return task
}

func (c *fixture) memos(task *api.Delivery) map[string]string {
	c.t.Helper()
	listed, err := c.planner.ListMemos(c.t.Context(), &api.ListMemosRequest{DeliveryId: task.Id})
	check(c.t, err)
	memos := map[string]string{}
	for _, memo := range listed.Memos {
		memos[memo.Name] = memo.Value
	}
	return memos
}

func wantCount(t *testing.T, what string, count *atomic.Int64, want int64) {
	t.Helper()
	if got := count.Load(); got != want {
		t.Errorf("%s ran %d times, want %d", what, got, want)
	}
}

func TestMemosAreNamedAndEncodedAsInOtherClients(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{}, handle)
	call := await(t, calls)
	var runs atomic.Int64
	for i, name := range []string{"a", "a", "a#3", "a", "a#2"} {
		_, err := paidStep(call.ctx, call.Task, name, &runs, 0, map[string]int{"<é>": i})
		check(t, err)
	}
	call.answer <- call.Sleep(call.ctx, "a", time.Millisecond)
	call = await(t, calls)
	call.answer <- errors.Join(call.Sleep(call.ctx, "a", time.Millisecond), call.Sleep(call.ctx, "a", 48*time.Hour))
	if left := c.awaitState(task, suspended).AvailableIn.AsDuration(); left.Round(time.Hour) != 48*time.Hour {
		t.Errorf("it sleeps for %v", left)
	}
	want := map[string]string{
		"step:a": `{"<é>":0}`, "step:a#2": `{"<é>":1}`, "step:a#3": `{"<é>":2}`, "step:a#4": `{"<é>":3}`, "step:a#2#2": `{"<é>":4}`,
		"sleep:a": "null", "sleep:a#2": "null",
	}
	if got := c.memos(task); !maps.Equal(got, want) {
		t.Errorf("the memos are %v", got)
	}
}

func TestADeployThatAddsAStepRerunsNoOther(t *testing.T) {
	type draft struct {
		Text   string
		hidden int
	}
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 1, Job: c.name})
	var old, added atomic.Int64
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.Attempt > 1 {
			if _, err := paidStep(ctx, task, "added", &added, 100, true); err != nil {
				return "", err
			}
		}
		value, err := paidStep(ctx, task, "draft", &old, 7, draft{fmt.Sprint("from attempt ", task.Attempt), 1})
		if err != nil || value.hidden != 0 {
			return "", client.Fail(fmt.Errorf("got %v: %w", value, err))
		}
		for range 2 {
			if err := task.Sleep(ctx, "pause", time.Millisecond); err != nil {
				return "", err
			}
		}
		return value.Text, task.Sleep(ctx, "no time at all", 0)
	})
	c.want(task, completed, 3, "from attempt 1")
	wantCount(t, "the old step", &old, 1)
	wantCount(t, "the new step", &added, 1)
	c.wantTokens(107)
}

func TestMemosAndInputsBeyondOneReplyArePaged(t *testing.T) {
	const parts, size = 6, 900 << 10
	c := newFixture(t, shared)
	reduce := &api.SendRequest{WithInputs: true}
	for i := range parts {
		reduce.After = append(reduce.After, c.send(&api.SendRequest{Body: fmt.Sprint(i)}).MessageId)
	}
	task := c.send(reduce)
	var runs atomic.Int64
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.Body != "" {
			return strings.Repeat(task.Body, size), nil
		}
		if task.InputsPageToken+task.MemosPageToken == "" {
			return "", client.Fail(errors.New("one reply held it all"))
		}
		var digits string
		for i := range parts {
			part, err := client.Step(ctx, task, "read", func(ctx context.Context) (string, error) {
				runs.Add(1)
				inputs, err := task.AllInputs(ctx)
				if len(inputs) != parts {
					return "", client.Fail(fmt.Errorf("got %d inputs: %w", len(inputs), err))
				}
				return inputs[i].Result, nil
			})
			if err != nil {
				return "", err
			}
			digits += part[size-1:]
		}
		return digits, task.Sleep(ctx, "pause", time.Millisecond)
	})
	c.want(task, completed, 2, "012345")
	wantCount(t, "the steps", &runs, parts)
}

func TestAllInputsDoesNotReadTheResultsOfChildren(t *testing.T) {
	task := startFake(t, hangUp).connect(t, client.Config{}).UnheldTask()
	task.Delivery = &api.Delivery{
		MessageId: 5, Inputs: []*api.Input{{MessageId: 1, Prerequisite: true}, {MessageId: 7}}, InputsPageToken: "more children",
	}
	if inputs, err := task.AllInputs(t.Context()); len(inputs) != 1 || err != nil {
		t.Errorf("got %v, %v", inputs, err)
	}
}

func TestAHandlerThatIgnoresASuspensionNeitherEndsNorStartsAnything(t *testing.T) {
	for name, returned := range map[string]error{"a result": nil, "a failure": client.Fail(errBroken)} {
		t.Run(name, func(t *testing.T) {
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{})
			var runs atomic.Int64
			c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
				task.OnComplete(sendStep(c.name, "publish"))
				answer, _ := task.Call(ctx, client.ToQueue(c.name+"-idle", ""))
				_, _ = paidStep(ctx, task, "summarise", &runs, 1, answer)
				_, _ = task.Call(ctx, client.ToQueue(c.name+"-idle", "a fallback"))
				_, _ = task.Spawn(ctx, client.ToQueue(c.name+"-idle", "a refund"))
				_ = task.Sleep(ctx, "backoff", time.Hour)
				return "done", returned
			})
			if sleeps := c.awaitState(task, suspended).AvailableIn; sleeps != nil || len(c.children(task)) != 1 {
				t.Errorf("it sleeps for %v, and has the children %v", sleeps, c.children(task))
			}
			wantCount(t, "the step", &runs, 0)
			if err := await(t, c.errors); !strings.Contains(err.Error(), "it is suspended because a call must wait") {
				t.Errorf("the worker said: %v", err)
			}
		})
	}
}

func TestAMistakeInADurableCallMakesTheTaskDeadAndKeepsItsUsage(t *testing.T) {
	returning := func(value any) func(context.Context, *client.Task) error {
		return func(ctx context.Context, task *client.Task) error {
			_, err := paidStep(ctx, task, "x", new(atomic.Int64), 0, value)
			return err
		}
	}
	calling := func(child *api.SendRequest) func(context.Context, *client.Task) error {
		return func(ctx context.Context, task *client.Task) error {
			_, err := task.Call(ctx, child)
			return err
		}
	}
	for want, mistake := range map[string]func(context.Context, *client.Task) error{
		"cannot be saved as JSON":   returning(func() {}),
		"TOO_LARGE":                 returning(strings.Repeat("v", 1<<20)),
		"UNKNOWN_RECIPIENT":         calling(&api.SendRequest{To: []string{"nobody"}}),
		"one agent or one queue":    calling(&api.SendRequest{To: []string{"group:all"}}),
		"child 1 goes to []":        calling(nil),
		"needs a name":              func(ctx context.Context, task *client.Task) error { return task.Sleep(ctx, "", time.Second) },
		"longer than a year":        func(ctx context.Context, task *client.Task) error { return task.Sleep(ctx, "x", 400*24*time.Hour) },
		`usage has the name "Cash"`: func(ctx context.Context, task *client.Task) error { return task.Use(ctx, "Cash", 1) },
		"none of its calls":         func(context.Context, *client.Task) error { return client.ErrSuspended },
		"at most 16 names": func(ctx context.Context, task *client.Task) (err error) {
			for i := range 16 {
				err = task.Use(ctx, fmt.Sprint("n", i), 1)
			}
			return err
		},
		"this wait could never end": func(ctx context.Context, task *client.Task) error {
			return calling(&api.SendRequest{To: []string{task.Recipient}, After: []uint64{task.MessageId}})(ctx, task)
		},
		"cannot contain another": func(ctx context.Context, task *client.Task) error {
			_, err := client.Step(ctx, task, "outer", func(ctx context.Context) (int, error) { return 0, returning(1)(ctx, task) })
			return err
		},
		"give each its own name": func(ctx context.Context, task *client.Task) error {
			_, err := client.Step(ctx, task, "x", func(context.Context) (int, error) {
				return 0, <-inBackground(func() error { return returning(1)(ctx, task) })
			})
			return err
		},
		"a question needs a Text": func(ctx context.Context, task *client.Task) error {
			_, err := task.Ask(ctx, client.Question{To: "planner"})
			return err
		},
	} {
		t.Run(want, func(t *testing.T) {
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{Job: c.name})
			c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
				return "", errors.Join(task.Use(ctx, "tokens", 5), mistake(ctx, task))
			})
			c.want(task, dead, 1, want)
			c.wantTokens(5)
		})
	}
}

func TestASavedValueOfAnotherTypeIsAClearError(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	var runs atomic.Int64
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		if task.Attempt == 1 {
			_, err := paidStep(ctx, task, "count", &runs, 0, 3)
			return "", client.RetryAfter(0, err)
		}
		return paidStep(ctx, task, "count", &runs, 0, "three")
	})
	c.want(task, dead, 2, `step "count": its saved value does not fit its type`)
	wantCount(t, "the step", &runs, 1)
}

func TestAStepThatOutlivesItsHandlerIsSavedBeforeTheOutcome(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{Job: c.name})
	handle, calls := manualHandler(t)
	c.work(client.Worker{}, handle)
	call, started := await(t, calls), make(chan struct{})
	stray := inBackground(func() error {
		group, cancel := context.WithCancelCause(call.ctx)
		defer cancel(nil)
		_, err := client.Step(group, call.Task, "slow", func(ctx context.Context) (int, error) {
			cancel(client.ErrSuspended)
			close(started)
			<-ctx.Done()
			return 1, call.Use(ctx, "tokens", 9)
		})
		return err
	})
	await(t, started)
	call.answer <- call.Sleep(call.ctx, "nap", time.Hour)
	c.awaitState(task, suspended)
	_ = await(t, stray)
	if got := slices.Sorted(maps.Keys(c.memos(task))); !slices.Equal(got, []string{"sleep:nap", "step:slow"}) {
		t.Errorf("the memos are %v", got)
	}
	c.wantTokens(9)
	if call.Use(t.Context(), "tokens", 1) == nil || !strings.Contains(call.Sleep(t.Context(), "late", 1).Error(), "has returned") {
		t.Error("a call was accepted after the outcome")
	}
}

func TestAStepEndsWithItsContextButNotBecauseAnotherGoroutineMustWait(t *testing.T) {
	c := newFixture(t, shared)
	c.send(&api.SendRequest{})
	handle, calls := manualHandler(t)
	c.work(client.Worker{}, handle)
	call := await(t, calls)
	// endedBy returns what a step gives if its context is cancelled, as an errgroup's is by its first error.
	endedBy := func(cause error, timeout, length time.Duration) error {
		group, cancel := context.WithCancelCause(call.ctx)
		defer cancel(nil)
		ctx, stop := context.WithTimeout(group, timeout)
		defer stop()
		_, err := client.Step(ctx, call.Task, fmt.Sprint(cause, timeout), func(ctx context.Context) (int, error) {
			if cause != nil {
				cancel(cause)
			}
			select {
			case <-ctx.Done():
				return 0, errors.Join(ctx.Err(), context.Cause(ctx))
			case <-time.After(length):
				return 1, nil
			}
		})
		return err
	}
	check(t, endedBy(client.ErrSuspended, time.Hour, 50*time.Millisecond))
	for _, test := range []struct {
		cause   error
		timeout time.Duration
		want    error
	}{
		{errBroken, time.Hour, errBroken},
		{nil, 20 * time.Millisecond, context.DeadlineExceeded},
		{client.ErrSuspended, 20 * time.Millisecond, context.DeadlineExceeded},
	} {
		if err := endedBy(test.cause, test.timeout, time.Minute); !errors.Is(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
	call.answer <- call.Sleep(call.ctx, "nap", time.Hour)
}

func TestAStepThatEndsAfterTheGraceIsSavedAndNoOtherStarts(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{Job: c.name, MaxAttempts: 1})
	started := make(chan struct{})
	var later atomic.Int64
	stop := c.work(client.Worker{Grace: time.Millisecond}, func(ctx context.Context, task *client.Task) (string, error) {
		_, _ = client.Step(ctx, task, "slow", func(ctx context.Context) (int, error) {
			close(started)
			<-ctx.Done()
			return 1, task.Use(ctx, "tokens", 9)
		})
		return paidStep(ctx, task, "later", &later, 100, "")
	})
	await(t, started)
	stop()
	if memos := c.memos(c.awaitState(task, pending)); !maps.Equal(memos, map[string]string{"step:slow": "1"}) {
		t.Errorf("the memos are %v", memos)
	}
	wantCount(t, "the later step", &later, 0)
	c.wantTokens(9)
}

func TestDurableCallsAreRefusedAtFeatureLevel1BeforeAnyWorkIsDone(t *testing.T) {
	node := startFake(t, hangUp)
	ctx, task := t.Context(), node.connect(t, client.Config{}).UnheldTask()
	var runs atomic.Int64
	_, stepped := paidStep(ctx, task, "x", &runs, 1, "")
	_, called := task.Call(ctx, client.ToQueue("q", ""))
	for _, err := range []error{stepped, called, task.Sleep(ctx, "x", time.Second), task.Use(ctx, "tokens", 1)} {
		wantRefusal(t, err, api.ReasonUnavailableOperation, notApplied)
	}
	wantCount(t, "the step", &runs, 0)
}
