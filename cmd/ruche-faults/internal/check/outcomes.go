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

func outcomes(r *Result, e *index) {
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
			r.require(!applied[i.marker], "%s was told %s, and %s applied", i.attempts[0], i.attempts[0].Err.GetReason(), i.marker)
		}
		if i.won == nil {
			continue
		}
		r.require(i.lost == nil, "%s both won, for %s, and lost", i.marker, i.won)
		// Registers are overwritten, so the linearizability check covers them instead.
		if len(i.puts) > 0 && !strings.HasPrefix(i.puts[0].Key, workload.RegisterPrefix) {
			r.require(e.keys[i.puts[0].Key].GetValue() == i.marker, "%s was acknowledged, and %s is gone", i.won, i.puts[0].Key)
		}
	}
}

func conflicts(r *Result, e *index) {
	kept := map[[2]string]int{}
	for _, c := range e.conflicts {
		kept[[2]string{c.Key, c.Proposed}]++
		r.require(kept[[2]string{c.Key, c.Proposed}] == 1, "the write of %s is kept twice", c.Proposed)
	}
	// replacedAt maps a key and one of its revisions to the next.
	type version struct {
		key      string
		revision uint64
	}
	replacedAt, latest := map[version]uint64{}, map[string]uint64{}
	for _, event := range e.events {
		if event.Type == api.EventType_EVENT_TYPE_KEY_PUT {
			replacedAt[version{event.Key, latest[event.Key]}] = event.Revision
			latest[event.Key] = event.Revision
		}
	}
	for _, w := range e.intents {
		if w.lost == nil {
			continue
		}
		r.require(len(w.lost.Err.Conflicts) > 0, "%s lost, and was given no conflict", w.lost)
		if len(w.lost.Err.Conflicts) == 0 {
			continue
		}
		for _, put := range w.puts {
			at := replacedAt[version{put.Key, put.GetParent()}]
			r.require(at == 0 || at > w.lost.Err.Conflicts[0].Id || kept[[2]string{put.Key, w.marker}] > 0,
				"the parent of %s had been replaced, and its write of %s is not kept", w.lost, put.Key)
		}
		for _, named := range w.lost.Err.Conflicts {
			c := e.conflicts[named.Id]
			r.require(c.GetProposed() == w.marker && c.GetAuthor() == w.lost.Agent && c.GetKey() == named.Key,
				"%s lost with %s, and its conflict %d is now {%v}", w.lost, w.marker, named.Id, c)
		}
	}
}

func watches(r *Result, e *index) {
	after := func(revision uint64) int {
		return sort.Search(len(e.events), func(i int) bool { return e.events[i].Revision > revision })
	}
	history.Calls(e.History, func(op *history.Op, req *api.WatchRequest, res *api.WatchResponse) {
		r.require(res.Revision >= req.GetAfterRevision(), "%s went back from revision %d to %d", op, req.GetAfterRevision(), res.Revision)
		want := e.events[after(req.GetAfterRevision()):after(max(res.Revision, req.GetAfterRevision()))]
		r.require(slices.EqualFunc(res.Events, want, func(a, b *api.Event) bool { return proto.Equal(a, b) }),
			"%s gave %d events from revision %d to %d, which are not the %d that the log has",
			op, len(res.Events), req.GetAfterRevision(), res.Revision, len(want))
	})
	// Check the final event log too, against what writers were told.
	for _, op := range e.Ops {
		for _, entry := range writtenBy(op) {
			at := after(entry.Revision - 1)
			r.require(at < len(e.events) && e.events[at].Revision == entry.Revision && e.events[at].Key == entry.Key,
				"%s wrote at revision %d, which has no such event", op, entry.Revision)
		}
	}
}
