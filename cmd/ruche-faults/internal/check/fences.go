package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

// fencesByResource returns the fences that were handed out for each lock and task.
func fencesByResource(e *index) map[string][]observation {
	granted := map[string][]observation{}
	for _, op := range e.Ops {
		switch res := op.Response.(type) {
		case *api.ClaimResponse:
			granted[res.Resources[0].Resource] = append(granted[res.Resources[0].Resource], observation{op, res.Fence})
		case *api.TakeResponse:
			for _, d := range res.Deliveries {
				granted[workload.TaskResource(d.Id)] = append(granted[workload.TaskResource(d.Id)], observation{op, d.Fence})
			}
		}
	}
	return granted
}

// fenceOf returns the one that a write was made under, or 0.
func fenceOf(w *intent) uint64 {
	if commit, ok := w.request().(*api.CommitRequest); ok {
		return commit.Steps[0].GetFinish().GetFence()
	}
	if put, ok := w.request().(*api.PutRequest); ok && len(put.Meta.GetFences()) > 0 {
		return put.Meta.Fences[0]
	}
	return 0
}

// fences relies on a fence being a revision: a write under one must come before the next, and before its release.
func fences(r *Result, e *index) {
	ended := map[uint64]uint64{}
	for resource, granted := range fencesByResource(e) {
		r.requireIncreasing("the fence of "+resource, granted, false)
		slices.SortFunc(granted, func(a, b observation) int { return cmp.Compare(a.value, b.value) })
		for i, next := range granted[1:] {
			r.require(granted[i].value != next.value, "fence %d went to both %s and %s", next.value, granted[i].op, next.op)
			ended[granted[i].value] = next.value
		}
	}
	for _, event := range e.events {
		if event.Type == api.EventType_EVENT_TYPE_CLAIM_RELEASED {
			ended[event.Fence] = min(cmp.Or(ended[event.Fence], event.Revision), event.Revision)
		}
	}
	for _, w := range e.intents {
		fence := fenceOf(w)
		if fence == 0 {
			continue
		}
		written := e.keys[w.puts[0].Key].GetRevision()
		if w.won != nil {
			written = writtenBy(w.won)[0].Revision
		}
		r.require(ended[fence] == 0 || written < ended[fence],
			"%s wrote at revision %d under fence %d, which had ended at %d", w.attempts[0], written, fence, ended[fence])
	}
}

func deadlines(r *Result, e *index) {
	held := map[uint64]history.Hold{}
	for _, h := range e.Holds {
		if !h.LetGo && h.Until > held[h.Fence].Until {
			held[h.Fence] = h
		}
	}
	for _, h := range e.Holds {
		if whole, known := held[h.Fence]; h.LetGo && known {
			whole.Until = min(whole.Until, h.Until)
			held[h.Fence] = whole
		}
	}
	longest := map[string]history.Hold{}
	for _, h := range slices.SortedFunc(maps.Values(held), func(a, b history.Hold) int { return cmp.Compare(a.From, b.From) }) {
		// A reply may come after its own deadline.
		if h.Until <= h.From {
			continue
		}
		before := longest[h.Resource]
		r.require(before.Until <= h.From, "%s was held under both fence %d and fence %d, for %v from %.3fs",
			h.Resource, before.Fence, h.Fence, min(before.Until, h.Until)-h.From, (h.From - e.Start).Seconds())
		if h.Until > before.Until {
			longest[h.Resource] = h
		}
	}
}

func completions(r *Result, e *index) {
	effects := map[string][]string{}
	for key, entry := range e.keys {
		if rest, ok := strings.CutPrefix(key, workload.DonePrefix); ok {
			task, _, _ := strings.Cut(rest, "/")
			effects[task] = append(effects[task], entry.Value)
		}
	}
	for _, d := range e.deliveries {
		if got := effects[fmt.Sprint(d.Id)]; d.Work {
			r.require(d.State == api.DeliveryState_DELIVERY_STATE_COMPLETED && slices.Equal(got, []string{fmt.Sprint(d.Fence)}),
				"task %d is %v under fence %d, and has the effects of the fences %v", d.Id, d.State, d.Fence, got)
		}
	}
	completed := map[uint64]*history.Op{}
	for _, w := range e.intents {
		if commit, ok := w.request().(*api.CommitRequest); ok && w.won != nil && fenceOf(w) != 0 {
			task := commit.Steps[0].GetFinish().DeliveryId
			first := cmp.Or(completed[task], w.won)
			r.require(first == w.won, "task %d was completed by both %s and %s", task, first, w.won)
			completed[task] = first
		}
	}
}
