package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func numberedChildren(queue string, count int) (children []*api.SendRequest) {
	for i := range count {
		children = append(children, client.ToQueue(queue, fmt.Sprint(i)))
	}
	return children
}

func (c *fixture) children(task *api.Delivery) []*api.Input {
	c.t.Helper()
	listed, err := c.planner.ListChildren(c.t.Context(), &api.ListChildrenRequest{DeliveryId: task.Id, Limit: 1000})
	check(c.t, err)
	return listed.Children
}

// workTree runs parent on tasks that have no parent. A child ends as its body says, or else completes with its body.
func (c *fixture) workTree(parent client.Handler) {
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		switch {
		case task.ParentId == 0:
			return parent(ctx, task)
		case task.Body == "fail":
			return "", client.Fail(errors.New("paywall"))
		case task.Body == "die":
			return "", errBroken
		}
		return task.Body, nil
	})
}

func TestChildrenAreNamedAsInOtherClientsAndSentOnce(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	named := client.ToQueue("unserved", "x")
	named.Step = "given"
	var ids [2][]uint64
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		for _, child := range []*api.SendRequest{client.ToQueue("unserved", "é"), client.ToQueue("unserved", "é"), named, named} {
			id, err := task.Spawn(ctx, child)
			if err != nil {
				return "", err
			}
			ids[task.Attempt-1] = append(ids[task.Attempt-1], id)
		}
		return fmt.Sprint(slices.Equal(ids[0], ids[1])), task.Sleep(ctx, "pause", time.Millisecond)
	})
	c.want(task, completed, 2, "true")
	var steps []string
	for _, child := range c.children(task) {
		steps = append(steps, child.Step)
	}
	// The digits are from: printf 'queue:unserved\0é' | sha256sum
	if want := []string{"call-15313813a53e46c4", "call-15313813a53e46c4#2", "given", "given#2"}; !slices.Equal(steps, want) {
		t.Errorf("the children are %v, want %v", steps, want)
	}
}

func TestGatherGivesEveryEndInOrder(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{MaxAttempts: 1})
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		var children []*api.SendRequest
		for i, body := range []string{"a", "fail", "die", "a"} {
			children = append(children, &api.SendRequest{To: []string{task.Recipient}, Body: body, MaxAttempts: 1, Priority: int32(i)})
		}
		if none, err := task.Gather(ctx); len(none) > 0 || err != nil {
			return "", client.Fail(err)
		}
		ended, err := task.Gather(ctx, children...)
		var text string
		for _, child := range ended {
			text += fmt.Sprintf("%s=%s ", strings.TrimPrefix(child.State.String(), "DELIVERY_STATE_"), child.Result)
		}
		return text, err
	})
	c.want(task, completed, 2, "COMPLETED=a FAILED=paywall DEAD=broken COMPLETED=a")
}

func TestCallGivesTheResultOrHowTheChildEnded(t *testing.T) {
	for body, want := range map[string]struct {
		state  api.DeliveryState
		result string
	}{
		"fine": {completed, "fine"}, "fail": {failed, "ended as failed: paywall"}, "die": {dead, "ended as dead: broken"},
	} {
		c := newFixture(t, shared)
		task := c.send(&api.SendRequest{})
		c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
			result, err := task.Call(ctx, &api.SendRequest{To: []string{task.Recipient}, Body: body, MaxAttempts: 1})
			if child, found := errors.AsType[*client.ChildError](err); found && child.State != want.state {
				t.Errorf("%s: the child is %v", body, child.State)
			}
			return result, err
		})
		c.want(task, want.state, 2, want.result)
	}
}

func TestGatherUsesAsFewCommitsAsTheLimitsAllow(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	for _, test := range []struct{ limit, children, bytes, commits int }{{1000, 1500, 0, 2}, {7, 21, 0, 3}, {1000, 5, 900 << 10, 2}} {
		_, err := cluster.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{Steps: uint64(test.limit)}})
		check(t, err)
		c := newFixture(t, cluster)
		task := c.send(&api.SendRequest{Job: c.name})
		c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
			children := numberedChildren(c.name+"-idle", test.children)
			children[0].Body = strings.Repeat("b", test.bytes)
			if test.bytes > 0 {
				children = slices.Repeat(children[:1], test.children)
			}
			ended, err := task.Gather(ctx, children...)
			return fmt.Sprint(len(ended), " ended"), err
		})
		c.awaitState(task, suspended)
		commits := map[uint64]bool{}
		for after := task.Id; ; {
			page, err := c.worker.ListEvents(t.Context(), &api.ListEventsRequest{AfterRevision: &after, Limit: 1000})
			check(t, err)
			if len(page.Events) == 0 {
				break
			}
			for _, e := range page.Events {
				after = e.Revision
				if e.Type == api.EventType_EVENT_TYPE_MESSAGE_SENT && e.Sender == c.name {
					commits[e.Commit] = true
				}
			}
		}
		if len(commits) != test.commits {
			t.Errorf("%+v took %d commits", test, len(commits))
		}
		_, err = cluster.Operator.Cancel(t.Context(), &api.CancelRequest{Queue: c.name + "-idle"})
		check(t, err)
		c.want(task, completed, 2, fmt.Sprint(test.children, " ended"))
	}
}

func TestARunawayHandlerStopsAtTheJobsCap(t *testing.T) {
	c := newFixture(t, shared)
	_, err := c.planner.SetJob(t.Context(), &api.SetJobRequest{Job: c.name, MaxDepth: 2})
	check(t, err)
	task := c.send(&api.SendRequest{Job: c.name})
	c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		return task.Call(ctx, client.ToQueue(c.name, "again"))
	})
	c.want(task, dead, 2, "may have 2 levels of children")
}

func TestARequeuedTaskGetsBackTheChildThatWasCancelledWithIt(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		return task.Call(ctx, client.ToQueue(c.name+"-later", ""))
	})
	c.awaitState(task, suspended)
	_, err := c.planner.Cancel(t.Context(), &api.CancelRequest{DeliveryId: task.Id})
	check(t, err)
	shared.Eventually("the child to be cancelled", func() bool { return c.children(task)[0].State.HasEnded() })
	_, err = c.planner.Requeue(t.Context(), &api.RequeueRequest{DeliveryId: task.Id})
	check(t, err)
	c.awaitState(task, suspended)
	answerTask(t, c.planner, &api.TakeRequest{Queue: c.name + "-later"}, "restored")
	if got := c.awaitState(task, completed); got.Result != "restored" || len(c.children(task)) != 1 {
		t.Errorf("got %v, with the children %v", got, c.children(task))
	}
}

// answerTask takes a task that is ready, and completes it.
func answerTask(t *testing.T, c *client.Client, take *api.TakeRequest, result string) *api.Delivery {
	t.Helper()
	taken, err := c.Take(t.Context(), take)
	check(t, err)
	if len(taken.Deliveries) != 1 {
		t.Fatalf("took %v", taken.Deliveries)
	}
	d := taken.Deliveries[0]
	finish := &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result}
	_, err = c.Finish(t.Context(), finish)
	check(t, err)
	return d
}

// hookedContext runs a hook when it is asked for its deadline.
type hookedContext struct {
	context.Context
	hook func()
}

func (c hookedContext) Deadline() (time.Time, bool) {
	c.hook()
	return c.Context.Deadline()
}

// onceAdmitted returns a context for a durable call. The hook runs when the call has begun, and has sent nothing yet.
func onceAdmitted(ctx context.Context, hook func()) context.Context {
	return hookedContext{ctx, sync.OnceFunc(hook)}
}

func TestGoroutinesOfOneHandlerShareOneWait(t *testing.T) {
	const branches = 16
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{Job: c.name, MaxAttempts: 1})
	var runs atomic.Int64
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		results, errs := make([]string, branches), make([]error, 2*branches)
		var admitted, all sync.WaitGroup
		admitted.Add(branches)
		for i := range branches {
			all.Go(func() {
				var body string
				body, errs[i] = paidStep(ctx, task, fmt.Sprint("branch ", i), &runs, 1<<i, fmt.Sprintf("%x", i))
				together := onceAdmitted(ctx, func() {
					admitted.Done()
					admitted.Wait()
				})
				results[i], errs[branches+i] = task.Call(together, client.ToQueue(c.name, body))
			})
		}
		all.Wait()
		return strings.Join(results, ""), errors.Join(errs...)
	})
	c.want(task, completed, 2, "0123456789abcdef")
	wantCount(t, "the steps", &runs, branches)
	c.wantTokens(1<<branches - 1)
}

func TestAChildThatEndsDoesNotCutASleepShort(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		return task.Call(onceAdmitted(ctx, func() { _ = task.Sleep(ctx, "nap", time.Hour) }), client.ToQueue(c.name, "quick"))
	})
	c.awaitState(task, suspended)
	shared.Eventually("the child to end", func() bool { return c.children(task)[0].State == completed })
	if now := c.reload(task); now.State != suspended || now.Attempt != 2 || now.AvailableIn == nil {
		t.Errorf("the task is %v", now)
	}
}

func TestAsk(t *testing.T) {
	start := func(t *testing.T, timeout time.Duration, draft func(*client.Task) string) (*fixture, *api.Delivery, *client.Client) {
		c := newFixture(t, shared)
		name, token := newAgent(shared)
		task := c.send(&api.SendRequest{})
		c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
			answer, err := task.Ask(ctx, client.Question{To: name, Text: "Publish?\r\nIt is final.", About: draft(task), Timeout: timeout})
			return fmt.Sprintf("%q declined=%v expired=%v (%v)",
				answer, errors.Is(err, client.ErrDeclined), errors.Is(err, client.ErrExpired), err), nil
		})
		return c, task, shared.Connect(token)
	}
	fixed := func(*client.Task) string { return "the draft" }

	t.Run("the person sees what they approve", func(t *testing.T) {
		c, task, person := start(t, time.Hour, fixed)
		c.awaitState(task, suspended)
		seen := answerTask(t, person, &api.TakeRequest{}, "yes")
		if seen.Subject != "Publish?" || seen.Body != "Publish?\r\nIt is final.\n\nthe draft" {
			t.Errorf("they saw %v", seen)
		}
		c.want(task, completed, 2, `"yes" declined=false expired=false (<nil>)`)
	})
	t.Run("an approval does not cover a changed draft", func(t *testing.T) {
		c, task, person := start(t, 0, func(task *client.Task) string { return fmt.Sprint("draft ", min(task.Attempt, 2)) })
		c.awaitState(task, suspended)
		answerTask(t, person, &api.TakeRequest{}, "yes to 1")
		c.awaitState(task, suspended)
		answerTask(t, person, &api.TakeRequest{}, "yes to 2")
		c.want(task, completed, 3, "yes to 2")
	})
	t.Run("an approval does not cover a changed file", func(t *testing.T) {
		c := newFixture(t, shared)
		name, token := newAgent(shared)
		task, person := c.send(&api.SendRequest{}), shared.Connect(token)
		c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
			draft, err := c.worker.Upload(ctx, "draft", strings.NewReader(fmt.Sprint("draft ", min(task.Attempt, 2))))
			if err != nil {
				return "", err
			}
			return task.Ask(ctx, client.Question{To: name, Text: "Publish?", Attachments: []*api.Attachment{draft.Attachment}})
		})
		for _, draft := range []string{"draft 1", "draft 2"} {
			c.awaitState(task, suspended)
			seen := answerTask(t, person, &api.TakeRequest{}, "yes to "+draft)
			wantContent(t, person.Download(t.Context(), seen.Attachments[0]), []byte(draft))
		}
		c.want(task, completed, 3, "yes to draft 2")
	})
	t.Run("a decline", func(t *testing.T) {
		c, task, person := start(t, 0, fixed)
		c.awaitState(task, suspended)
		_, err := person.Decline(t.Context(), &api.DeclineRequest{DeliveryId: c.children(task)[0].DeliveryId, Reason: "too long"})
		check(t, err)
		if result := c.want(task, completed, 2, "declined=true expired=false").Result; !strings.Contains(result, "too long") {
			t.Errorf("the reason is missing from %s", result)
		}
	})
	t.Run("a timeout", func(t *testing.T) {
		c, task, _ := start(t, time.Millisecond, fixed)
		c.want(task, completed, 2, "declined=false expired=true")
	})
}

func TestANamedChildIsMatchedWhateverItsBodyEvenIfItWasCancelled(t *testing.T) {
	c := newFixture(t, shared)
	task := c.send(&api.SendRequest{})
	c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
		children := []*api.SendRequest{client.ToQueue(c.name+"-idle", ""), client.ToQueue(c.name, "")}
		for i, child := range children {
			child.Step, child.Body = fmt.Sprint(i), fmt.Sprint("from run ", task.Attempt)
		}
		ended, err := task.Gather(ctx, children...)
		if err != nil {
			return "", err
		}
		return fmt.Sprint(ended[0].State, " ", ended[1].Result), nil
	})
	c.awaitState(task, suspended)
	_, err := shared.Operator.Cancel(t.Context(), &api.CancelRequest{Queue: c.name + "-idle"})
	check(t, err)
	c.want(task, completed, 2, "DELIVERY_STATE_CANCELLED from run 1")
}

func TestAHandlerThatAsksForAnotherChildInEveryRunIsStopped(t *testing.T) {
	for name, test := range map[string]struct {
		// ask returns the children that a run calls, one after another.
		ask      func(run int) []string
		named    bool
		state    api.DeliveryState
		children int
		result   string
	}{
		"a body that varies": {
			ask:   func(run int) []string { return []string{"stable", fmt.Sprint(run)} },
			state: dead, children: 11, result: "compute those in a step",
		},
		"a deploy in every other run, which adds two calls at the top": {
			ask:   func(run int) []string { return strings.Split("abcdefghijklmnopqrstuvwx", "")[max(22-(run-1)/2*2, 0):] },
			state: completed, children: 24,
		},
		"named children in a changing order": {
			ask:   func(run int) []string { return strings.Split("abcdefghijklabcdefghijkl", "")[run%12:][:12] },
			named: true, state: completed, children: 12,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newFixture(t, shared)
			task := c.send(&api.SendRequest{})
			c.workTree(func(ctx context.Context, task *client.Task) (string, error) {
				for _, body := range test.ask(int(task.Attempt)) {
					child := client.ToQueue(c.name, body)
					if test.named {
						child.Step = body
					}
					if _, err := task.Call(ctx, child); err != nil {
						return "", err
					}
				}
				return "", nil
			})
			c.want(task, test.state, uint32(test.children+1), test.result)
			if got := len(c.children(task)); got != test.children {
				t.Errorf("it has %d children", got)
			}
		})
	}
}
