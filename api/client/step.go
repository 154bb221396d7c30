package client

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
)

// Step runs fn and saves its value as JSON. In later runs of the handler it returns that value, and does not call fn.
// The first run also gets the value as it comes back from JSON, so that every run sees the same.
//
// Steps are matched by name. A name that repeats in one run becomes NAME#2 and so on, in the order of the calls, so
// a step is refused while another of its name is running.
//
// Once a step has failed, another of its name stops the run, since a rerun could swap their values. That step and every
// later durable call return an error and do nothing, and the task is retried whatever the handler returns. So retry
// inside fn, or give each call its own name.
//
// An error from fn is not saved, and the next attempt calls fn again. So it does if the task is lost before the value
// is saved. fn may call [Task.Use] with the context that it is given, but no other step, child or sleep.
func Step[T any](ctx context.Context, task *Task, name string, fn func(context.Context) (T, error)) (T, error) {
	var value T
	decode := func(saved string) error { return json.Unmarshal([]byte(saved), &value) }
	// It keeps this value if fn never returns.
	err := errPanicked
	defer func() { task.run.noteStep(name, err) }()
	err = task.step(ctx, name, func(ctx context.Context) (any, error) { return fn(ctx) }, decode)
	if err != nil {
		var none T
		return none, fmt.Errorf("step %q: %w", name, err)
	}
	return value, nil
}

func (t *Task) step(ctx context.Context, name string, fn func(context.Context) (any, error), decode func(string) error) error {
	ctx, end, err := t.beginCall(ctx, api.FeatureMemos)
	if err != nil {
		return err
	}
	defer end()
	if err := t.run.stopIfFailed(name); err != nil {
		return err
	}
	memo, found, err := t.findMemo(ctx, kindStep, name)
	switch {
	case err != nil:
		return err
	case found:
		if err := decode(memo.Value); err != nil {
			return deadEnd(fmt.Errorf("its saved value does not fit its type, so give a step that has changed a new name: %w", err))
		}
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}

	if _, taken := t.run.runningSteps.LoadOrStore(name, true); taken {
		return deadEnd(errSameName)
	}
	defer t.run.runningSteps.Delete(name)
	scope := &stepScope{span: t.lease.client.startStep(ctx, strings.TrimPrefix(memo.Name, kindStep))}
	defer scope.span.end(api.Outcome_OUTCOME_FAILED)
	// If the step fails or panics, its usage goes with the next saved step, progress or outcome.
	defer func() { t.run.keepUsage(t.run.endStep(scope)) }()
	value, err := fn(context.WithValue(scope.span.enter(ctx), stepKey{t}, scope))
	if err != nil {
		return err
	}
	memo.Value, err = encodeJSON(value)
	if err == nil {
		err = decode(memo.Value)
	}
	if err != nil {
		return deadEnd(fmt.Errorf("its value cannot be saved as JSON: %w", err))
	}
	t.run.active.Add(1)
	err = t.record(ctx, &api.ProgressRequest{DeliveryId: t.Id, Fence: t.Fence, Memo: memo, Usage: t.run.takeUsageWith(scope)})
	if err == nil {
		scope.span.end(api.Outcome_OUTCOME_COMPLETED)
	}
	return deadEndIfRefused(err)
}

// noteStep keeps the first error of the steps with a given name.
func (r *runState) noteStep(name string, err error) {
	if err != nil {
		r.failedSteps.LoadOrStore(name, err)
	}
}

// stopIfFailed stops the run if a step with this given name has failed in it. A suspension that came first stands.
func (r *runState) stopIfFailed(name string) error {
	failure, failed := r.failedSteps.Load(name)
	if !failed {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.stopped != nil:
	case r.isSuspended():
		return ErrSuspended
	default:
		r.stopped = fmt.Errorf("step %q failed (%v), and %w", name, failure, errRepeated)
	}
	return r.stopped
}

func encodeJSON(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// Sleep returns [ErrSuspended] until the task has been suspended for this long, which is at most a year. It is matched by
// name, as a [Step] is. A task sleeps one sleep at a time, so those of several goroutines add up.
func (t *Task) Sleep(ctx context.Context, name string, length time.Duration) error {
	ctx, end, err := t.beginCall(ctx, api.FeatureMemos)
	if err != nil {
		return err
	}
	defer end()
	memo, found, err := t.findMemo(ctx, kindSleep, name)
	if err != nil || found || length <= 0 {
		return err
	}
	t.run.beginSleep(memo.Name, length)
	return ErrSuspended
}

// savedMemos holds the memos of a task's earlier attempts, once a call has needed them.
type savedMemos struct {
	mu     sync.Mutex
	byName map[string]*api.Memo
}

// findMemo returns the memo for the next use of a name. If none has been saved, it returns one with only its name set.
func (t *Task) findMemo(ctx context.Context, kind, name string) (memo *api.Memo, found bool, err error) {
	if name == "" {
		return nil, false, deadEnd(errNoName)
	}
	name = kind + t.run.uniqueName(kind, name)
	saved, err := t.earlierMemos(ctx)
	if saved[name] != nil {
		return saved[name], true, nil
	}
	return &api.Memo{Name: name}, false, err
}

func (t *Task) earlierMemos(ctx context.Context) (map[string]*api.Memo, error) {
	t.memos.mu.Lock()
	defer t.memos.mu.Unlock()
	if t.memos.byName == nil {
		all, err := withRemainingPages(ctx, t, t.Memos, t.MemosPageToken, t.memosPage)
		if err != nil {
			return nil, err
		}
		t.memos.byName = indexBy(all, (*api.Memo).GetName)
	}
	return t.memos.byName, nil
}
