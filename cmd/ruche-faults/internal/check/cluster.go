package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// minSuccesses is how many calls of each kind must succeed after the first fault.
const minSuccesses = 5

func epochs(r *Result, e *index) {
	coordinators, served := map[uint64]string{}, []observation{}
	for _, op := range e.Ops {
		header := op.Header()
		if header.GetCoordinator() == "" {
			continue
		}
		coordinators[header.Epoch] = cmp.Or(coordinators[header.Epoch], header.Coordinator)
		r.require(coordinators[header.Epoch] == header.Coordinator,
			"epoch %d had %s, and %s for %s", header.Epoch, coordinators[header.Epoch], header.Coordinator, op)
		named := op.Request.(interface{ GetMeta() *api.Meta }).GetMeta().GetEpoch()
		// A watch's page may have waited in a buffer.
		if ran := op.Err == nil || isConflict(op); ran && op.Name() != "Watch" {
			served = append(served, observation{op, header.Epoch})
			r.require(named == 0 || named == header.Epoch || header.Replayed,
				"%s named epoch %d, and ran in epoch %d", op, named, header.Epoch)
		}
	}
	r.requireIncreasing("the epoch", served, true)
}

func clusters(r *Result, e *index) {
	var first *history.Op
	for _, op := range e.Ops {
		id := op.Header().GetClusterId()
		if id == "" {
			continue
		}
		first = cmp.Or(first, op)
		r.require(id == first.Header().ClusterId, "cluster %s answered %s, and cluster %s %s", first.Header().ClusterId, first, id, op)
	}
}

func digests(r *Result, e *index) {
	r.incidents(e)
	r.Unfinished = "not every replica gave its digest at the end"
	history.Calls(e.History, func(op *history.Op, _ *api.VerifyReplicasRequest, res *api.VerifyReplicasResponse) {
		first, whole := &api.Replica{}, true
		for _, replica := range res.GetReplicas() {
			if first.Digest == "" {
				first = replica
			}
			whole = whole && replica.Digest != ""
			if replica.Digest != "" {
				r.require(replica.Digest == first.Digest, "%s and %s differ at entry %d (%s)", first.Node, replica.Node, res.Index, op)
			}
		}
		if op.Process == history.Final && whole && first.Digest != "" {
			r.Unfinished = ""
		}
	})
}

func (r *Result) incidents(e *index) {
	r.Checked += len(e.Windows)
	for _, incident := range e.Incidents {
		if incident.Check == r.Name {
			r.require(false, "%s", incident.Text)
		}
	}
}

func progress(r *Result, e *index) {
	if len(e.Windows) == 0 {
		r.Unfinished = "no fault was injected; run for longer"
		return
	}
	done, first := map[string]int{}, slices.MinFunc(e.Windows, func(a, b history.Window) int { return cmp.Compare(a.Start, b.Start) })
	for _, op := range e.Ops {
		taken, isTake := op.Response.(*api.TakeResponse)
		if op.Err == nil && op.Process != history.Final && op.Start > first.Start && (!isTake || len(taken.Deliveries) > 0) {
			done[op.Name()]++
		}
	}
	for _, name := range []string{"Get", "Put", "Commit", "Send", "Fetch", "Mark", "Take", "Claim", "Watch"} {
		r.Checked += done[name]
		if done[name] < minSuccesses {
			r.Unfinished = fmt.Sprintf("only %d %s calls succeeded, of the %d needed; run for longer", done[name], name, minSuccesses)
		}
	}
}
