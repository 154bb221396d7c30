package client

import (
	"context"
	"fmt"
	"math"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Each amount is in exactly one place at a time: a running step, the run's unreported usage, or one request. It leaves a
// request again only if the cluster's refusal shows that it was not counted.

// The cluster's limits on one report. Use checks them, because a bad name would have the task's outcome refused.
const (
	maxUsageNames     = 16
	maxUsageNameBytes = 64
)

// stepKey is the key of a *stepScope in the context that a step's function is given.
type stepKey struct{ task *Task }

// stepScope collects the usage of one step. The run's mutex guards it.
type stepScope struct {
	usage map[string]uint64
	ended bool
	span  optionalSpan
}

func (t *Task) stepOf(ctx context.Context) *stepScope {
	scope, _ := ctx.Value(stepKey{t}).(*stepScope)
	return scope
}

// Use adds to what the task and its job have used, such as "tokens". The amount is counted once, even if the step or
// the handler then fails, or the task has gone to another worker.
//
// With the context of a [Step], it is reported together with the step's value. Otherwise it goes with the next
// saved step, [Task.Progress] or [Task.Save], or with the outcome, and each run of the handler counts it again.
//
// It sends nothing by itself. An error means that the amount will not be counted, as when the name is not valid.
func (t *Task) Use(ctx context.Context, name string, amount uint64) error {
	if len(name) > maxUsageNameBytes || !wire.IsName(name) {
		return deadEnd(refuse.Invalid("usage has the name %s; use up to %d lower-case letters, digits and, after the first, . _ or -",
			refuse.Quote(name), maxUsageNameBytes))
	}
	if err := t.lease.client.require(ctx, api.FeatureBudgets, "reporting usage"); err != nil {
		return err
	}
	r := &t.run
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.reported:
		return errReturned
	case !r.usageNames[name] && len(r.usageNames) == maxUsageNames:
		return deadEnd(refuse.With(api.ReasonTooLarge, "one attempt reports usage under at most %d names, and %s would be one more",
			maxUsageNames, refuse.Quote(name)))
	case r.usageNames == nil:
		r.usageNames = map[string]bool{}
	}
	r.usageNames[name] = true
	if scope := t.stepOf(ctx); scope != nil && !scope.ended {
		scope.usage = withAmount(scope.usage, name, amount)
		scope.span.use(name, amount)
	} else {
		r.usage = withAmount(r.usage, name, amount)
		t.span.use(name, amount)
	}
	return nil
}

// withAmount adds to a sum. Like the cluster's sums, it stops at the largest number.
func withAmount(sums map[string]uint64, name string, amount uint64) map[string]uint64 {
	if sums == nil {
		sums = map[string]uint64{}
	}
	sums[name] += min(amount, math.MaxUint64-sums[name])
	return sums
}

// endStep takes a step's usage. A second call returns none.
func (r *runState) endStep(scope *stepScope) (usage map[string]uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	usage, scope.usage, scope.ended = scope.usage, nil, true
	return usage
}

// takeUsageWith ends a step, and takes its usage together with all that has yet to be reported.
func (r *runState) takeUsageWith(scope *stepScope) (usage map[string]uint64) {
	usage = r.endStep(scope)
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, amount := range r.usage {
		usage = withAmount(usage, name, amount)
	}
	r.usage = nil
	return usage
}

// keepUsage leaves usage for a later report.
func (r *runState) keepUsage(usage map[string]uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, amount := range usage {
		r.usage = withAmount(r.usage, name, amount)
	}
}

// takeUsage takes the unreported usage. If there is any, it adds one to r.active for the write that will carry it.
func (r *runState) takeUsage() (usage map[string]uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.returned || len(r.usage) == 0 {
		return nil
	}
	r.active.Add(1)
	usage, r.usage = r.usage, nil
	return usage
}

// progress sends a Progress, with the usage that has yet to be reported.
func (t *Task) progress(ctx context.Context, req *api.ProgressRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	req.DeliveryId, req.Fence, req.Usage = t.Id, t.Fence, t.run.takeUsage()
	if req.Usage != nil {
		return t.record(ctx, req)
	}
	_, err := t.lease.client.Progress(ctx, req)
	return err
}

// record sends a Progress that has a memo or usage, which stand for work that has been paid for. If ctx ends, record
// returns and the write goes on, for as long as the report of an outcome would. The caller has added one to t.run.active.
func (t *Task) record(ctx context.Context, req *api.ProgressRequest) error {
	written := make(chan error, 1)
	go func() {
		defer t.run.active.Done()
		written <- t.writeProgress(req)
	}()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *Task) writeProgress(req *api.ProgressRequest) error {
	writing, done := withDelayedCancel(t.loop.working, closeTimeout, ErrStopping)
	defer done()
	write := func() error { return t.lease.client.commandUntilAnswered(writing, req, &api.ProgressResponse{}) }
	var err error
	if req.Memo != nil {
		// The memo makes a new call safe too, as when the swarm's quota was full.
		err = t.retry(writing, write)
	} else {
		err = write()
	}
	switch reason := api.ReasonOf(err); {
	case err == nil || len(req.Usage) == 0:
	case reason == api.ReasonStaleFence:
		// The cluster counts late usage although it refuses the request.
	case reason == api.ReasonOutcomeUnknown:
		t.loop.taskError(t.Id, fmt.Errorf("its usage of %v may not have been counted: %w", req.Usage, err))
	default:
		t.run.keepUsage(req.Usage)
	}
	return err
}
