package check

import (
	"slices"
	"sort"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

func outcomes(r *Result, e *evidence) {
	applied := map[string]bool{}
	for _, op := range e.Ops {
		for _, entry := range readBy(op) {
			applied[entry.Value] = true
		}
	}
	for _, d := range e.deliveries {
		applied[d.Subject] = true
	}
	for _, i := range e.intents {
		if i.refused() {
			r.demand(!applied[i.mark], "%s was told %s, and %s applied", i.attempts[0], i.attempts[0].Err.GetReason(), i.mark)
		}
		if i.won == nil {
			continue
		}
		r.demand(i.lost == nil, "%s both won, for %s, and lost", i.mark, i.won)
		// Registers are overwritten, and Porcupine answers for them.
		if len(i.puts) > 0 && !strings.HasPrefix(i.puts[0].Key, workload.RegisterPrefix) {
			r.demand(e.keys[i.puts[0].Key].GetValue() == i.mark, "%s was acknowledged, and %s is gone", i.won, i.puts[0].Key)
		}
	}
}

func conflicts(r *Result, e *evidence) {
	kept := map[[2]string]int{}
	for _, c := range e.conflicts {
		kept[[2]string{c.Key, c.Proposed}]++
		r.demand(kept[[2]string{c.Key, c.Proposed}] == 1, "the write of %s is kept twice", c.Proposed)
	}
	// replacedAt maps a key and one of its revisions to the next.
	type version struct {
		key      string
		revision uint64
	}
	replacedAt, latest := map[version]uint64{}, map[string]uint64{}
	for _, event := range e.events {
		if event.Type == api.EventType_EVENT_TYPE_KEY_PUT {
			replacedAt[version{event.Key, latest[event.Key]}], latest[event.Key] = event.Revision, event.Revision
		}
	}
	for _, w := range e.intents {
		if w.lost == nil {
			continue
		}
		r.demand(len(w.lost.Err.Conflicts) > 0, "%s lost, and was given no conflict", w.lost)
		if len(w.lost.Err.Conflicts) == 0 {
			continue
		}
		for _, put := range w.puts {
			at := replacedAt[version{put.Key, put.GetParent()}]
			r.demand(at == 0 || at > w.lost.Err.Conflicts[0].Id || kept[[2]string{put.Key, w.mark}] > 0,
				"the parent of %s had been replaced, and its write of %s is not kept", w.lost, put.Key)
		}
		for _, named := range w.lost.Err.Conflicts {
			c := e.conflicts[named.Id]
			r.demand(c.GetProposed() == w.mark && c.GetAuthor() == w.lost.Agent && c.GetKey() == named.Key,
				"%s lost with %s, and its conflict %d is now {%v}", w.lost, w.mark, named.Id, c)
		}
	}
}

func watches(r *Result, e *evidence) {
	after := func(revision uint64) int {
		return sort.Search(len(e.events), func(i int) bool { return e.events[i].Revision > revision })
	}
	history.Calls(e.History, func(op *history.Op, req *api.WatchRequest, res *api.WatchResponse) {
		r.demand(res.Revision >= req.GetAfterRevision(), "%s went back from revision %d to %d", op, req.GetAfterRevision(), res.Revision)
		want := e.events[after(req.GetAfterRevision()):after(max(res.Revision, req.GetAfterRevision()))]
		r.demand(slices.EqualFunc(res.Events, want, func(a, b *api.Event) bool { return proto.Equal(a, b) }),
			"%s gave %d events from revision %d to %d, which are not the %d that the log has",
			op, len(res.Events), req.GetAfterRevision(), res.Revision, len(want))
	})
	// That log is itself held to what writers were told.
	for _, op := range e.Ops {
		for _, entry := range writtenBy(op) {
			at := after(entry.Revision - 1)
			r.demand(at < len(e.events) && e.events[at].Revision == entry.Revision && e.events[at].Key == entry.Key,
				"%s wrote at revision %d, which has no such event", op, entry.Revision)
		}
	}
}
