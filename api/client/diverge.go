package client

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// A child with no name is known by its body. If that holds a clock or a random number, every run sends a new child and
// waits for it, and the task pays for children until its job's cap. A deploy causes the same once, so only a long
// series of such runs is an error.

const (
	maxDivergedRuns = 10
	// divergedMemo names the memo that holds the length of the series up to an attempt. Every client must spell it alike.
	divergedMemo = "diverged:%d"
)

var errDiverged = fmt.Errorf("in %d runs in a row, the handler did not ask again for the children that it had waited for; "+
	"a child with no name is known by its recipient and body, so compute those in a step, or name the child", maxDivergedRuns)

// checkDivergence runs before a new child is sent.
func (t *Task) checkDivergence(ctx context.Context) error {
	t.children.mu.Lock()
	defer t.children.mu.Unlock()
	if t.children.checked || !t.hasDiverged() {
		t.children.checked = true
		return nil
	}
	memos, err := t.earlierMemos(ctx)
	if err != nil {
		return err
	}
	// With no memo from the last attempt, a series begins.
	before, _ := strconv.Atoi(memos[fmt.Sprintf(divergedMemo, t.Attempt-1)].GetValue())
	if before+1 >= maxDivergedRuns {
		return deadEnd(errDiverged)
	}
	t.children.checked = true
	memo := &api.Memo{Name: fmt.Sprintf(divergedMemo, t.Attempt), Value: strconv.Itoa(before + 1)}
	t.run.active.Add(1)
	return deadEndIfRefused(t.record(ctx, &api.ProgressRequest{DeliveryId: t.Id, Fence: t.Fence, Memo: memo}))
}

// hasDiverged reports whether the task last waited for a child with no name, and this run has asked for none of that wait.
func (t *Task) hasDiverged() (diverged bool) {
	t.run.mu.Lock()
	defer t.run.mu.Unlock()
	for _, input := range t.Inputs {
		if input.Prerequisite {
			continue
		}
		if t.run.uses[runName{kindChild, input.Step}] > 0 {
			return false
		}
		diverged = diverged || strings.HasPrefix(input.Step, wire.DerivedStepPrefix)
	}
	return diverged
}
