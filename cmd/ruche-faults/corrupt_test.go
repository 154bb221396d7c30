//go:build system

package main

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/check"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/report"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

// alterLast changes the last successful op that alter accepts, and reports whether there was one.
func alterLast[Res proto.Message](final bool, alter func(*history.Op, Res) bool) func(*history.History) bool {
	return func(h *history.History) bool {
		for i, op := range slices.Backward(h.Ops) {
			if _, ok := op.Response.(Res); !ok || (op.Process == history.Final) != final {
				continue
			}
			altered := *op
			altered.Request, altered.Response = proto.Clone(op.Request), proto.Clone(op.Response)
			if alter(&altered, altered.Response.(Res)) {
				h.Ops[i] = &altered
				return true
			}
		}
		return false
	}
}

func dropKey(prefix string) func(*history.History) bool {
	return alterLast(true, func(_ *history.Op, res *api.ListKeysResponse) bool {
		before := len(res.Entries)
		res.Entries = slices.DeleteFunc(res.Entries, func(e *api.Entry) bool { return strings.HasPrefix(e.Key, prefix) })
		return len(res.Entries) < before
	})
}

// corruptions holds, under the name of the check that must detect it, one way for a cluster to have answered wrongly.
var corruptions = map[string]func(*history.History) bool{
	"linearizable: a stale read": alterLast(false, func(op *history.Op, _ *api.GetResponse) bool {
		op.Response, op.Err = nil, &api.Error{Reason: api.ReasonNotFound, Applied: api.Applied_APPLIED_NO}
		op.Start, op.End = op.Start+time.Hour, op.End+time.Hour
		return true
	}),
	"sends: a doubled send": alterLast(true, func(_ *history.Op, res *api.ListDeliveriesResponse) bool {
		res.Deliveries = append(res.Deliveries, res.Deliveries...)
		return len(res.Deliveries) > 0
	}),
	"sends: lost sends": alterLast(true, func(_ *history.Op, res *api.ListDeliveriesResponse) bool {
		some := len(res.Deliveries) > 20
		res.Deliveries = nil
		return some
	}),
	"inboxes: a cursor that goes back": alterLast(false, func(_ *history.Op, res *api.FetchResponse) bool {
		moved := res.Cursor > 20
		res.Cursor = 0
		return moved
	}),
	"completions: a task with no effect": dropKey(workload.DonePrefix),
	"outcomes: lost writes":              dropKey(workload.GuardedPrefix),
	"outcomes: a refused write that applied": alterLast(false, func(op *history.Op, res *api.PutResponse) bool {
		op.Response, op.Err = nil, &api.Error{Reason: api.ReasonNoCoordinator, Applied: api.Applied_APPLIED_NO}
		return strings.HasPrefix(res.Entry.Key, workload.GuardedPrefix) && strings.HasPrefix(op.Agent, "worker")
	}),
	"fences: a fence that falls": alterLast(false, func(_ *history.Op, res *api.ClaimResponse) bool {
		res.Fence = 1
		return true
	}),
	"deadlines: a second holder": func(h *history.History) bool {
		for i, hold := range slices.Clone(h.Holds) {
			hold.Fence = uint64(1<<60 + i)
			h.Holds = append(h.Holds, hold)
		}
		return len(h.Holds) > 0
	},
	"epochs: a second coordinator": alterLast(false, func(_ *history.Op, res *api.GetResponse) bool {
		res.Header.Coordinator = "pretender"
		return true
	}),
	"clusters: a second cluster": alterLast(false, func(_ *history.Op, res *api.GetResponse) bool {
		res.Header.ClusterId = "other"
		return true
	}),
	"conflicts: a loser that is not kept": func(h *history.History) bool {
		h.Ops = slices.DeleteFunc(h.Ops, func(op *history.Op) bool { return op.Name() == "GetConflict" })
		return true
	},
	"watches: a gap": alterLast(false, func(_ *history.Op, res *api.WatchResponse) bool {
		some := len(res.Events) > 0
		res.Events = res.Events[min(1, len(res.Events)):]
		return some
	}),
	"digests: an odd replica": alterLast(true, func(_ *history.Op, res *api.VerifyReplicasResponse) bool {
		res.Replicas[1].Digest = "odd"
		return true
	}),
	"crashes: a panic": func(h *history.History) bool {
		h.Incidents = []history.Incident{{Check: "crashes", Text: "panic"}}
		return true
	},
}

// checkCorruptionsAreDetected first writes a valid history to its file format and reads it back, which shows that the
// file holds all that the checks need.
func checkCorruptionsAreDetected(t *testing.T, valid *history.History) {
	var file bytes.Buffer
	kept := &history.History{}
	if err := valid.Write(&file); err != nil || kept.Read(&file) != nil || len(kept.Ops) != len(valid.Ops) {
		t.Fatalf("%d of %d ops came back from the file: %v", len(kept.Ops), len(valid.Ops), err)
	}
	for name, corrupt := range corruptions {
		h := &history.History{
			Start: valid.Start, End: valid.End, Ops: slices.Clone(kept.Ops), Holds: slices.Clone(kept.Holds), Windows: kept.Windows,
		}
		if !corrupt(h) {
			t.Errorf("%s: the history has nothing to corrupt", name)
			continue
		}
		results := check.All(h)
		seen := results[slices.IndexFunc(results, func(r *check.Result) bool { return strings.HasPrefix(name, r.Name+":") })]
		if len(seen.Violations) == 0 {
			t.Errorf("%s went unseen", name)
		}
		var page strings.Builder
		if err := report.Write(&page, report.Run{Checks: results, History: h}); err != nil ||
			seen.Name == "linearizable" && !strings.Contains(page.String(), "<iframe") {
			t.Errorf("%s: the report lacks Porcupine's view: %v", name, err)
		}
	}
}
