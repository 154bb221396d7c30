package bridge

import (
	"maps"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// A task's span lasts from the call that takes it to the call that ends it. What the model sends meanwhile joins its trace.

// taskSpans holds the span of each task that the bridge holds, by fence. It is empty while tracing is off.
type taskSpans map[uint64]client.Span

// outcomeOfAction holds the actions of update_task that end an attempt, each with the outcome for its span.
var outcomeOfAction = map[string]api.Outcome{
	"complete": api.Outcome_OUTCOME_COMPLETED, "hand_back": api.Outcome_OUTCOME_HANDED_BACK,
	"fail": api.Outcome_OUTCOME_FAILED, "decline": api.Outcome_OUTCOME_FAILED,
}

func (t *toolCall) startSpan(d *api.Delivery) {
	if t.Tracer != nil && t.spans[d.Fence] == nil {
		t.spans[d.Fence] = t.Tracer.StartAttempt(d)
	}
}

// enterSpan makes a task's span the parent of what the call sends.
func (t *toolCall) enterSpan(fence uint64) {
	if span := t.spans[fence]; span != nil {
		t.ctx = span.Enter(t.ctx)
	}
}

// followHoldings ends the spans of the tasks that have been lost, and enters that of the task which was taken last.
func (t *toolCall) followHoldings() {
	for _, fence := range slices.Sorted(maps.Keys(t.spans)) {
		if t.heldFence(fence) {
			t.enterSpan(fence)
		} else {
			t.spans.end(fence, api.Outcome_OUTCOME_UNSPECIFIED)
		}
	}
}

func (spans taskSpans) end(fence uint64, outcome api.Outcome) {
	if span := spans[fence]; span != nil {
		span.End(outcome)
		delete(spans, fence)
	}
}

// endAll is for a bridge that stops. An unfinished span would never be exported, and those inside it would have no parent.
func (spans taskSpans) endAll() {
	for fence := range spans {
		spans.end(fence, api.Outcome_OUTCOME_UNSPECIFIED)
	}
}
