package check

import (
	"cmp"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
)

// leastEach is how many calls of each kind must succeed. A run of a few seconds has hundreds.
const leastEach = 20

func epochs(r *Result, e *evidence) {
	coordinators := map[uint64]string{}
	for _, op := range e.Ops {
		header := op.Header()
		if header.GetCoordinator() == "" {
			continue
		}
		coordinators[header.Epoch] = cmp.Or(coordinators[header.Epoch], header.Coordinator)
		r.demand(coordinators[header.Epoch] == header.Coordinator,
			"epoch %d had %s, and %s for %s", header.Epoch, coordinators[header.Epoch], header.Coordinator, op)
		named := op.Request.(interface{ GetMeta() *api.Meta }).GetMeta().GetEpoch()
		if named != 0 && op.Err == nil && !header.Replayed {
			r.demand(named == header.Epoch, "%s named epoch %d, and ran in epoch %d", op, named, header.Epoch)
		}
	}
}

func digests(r *Result, e *evidence) {
	r.Unfinished = "not every replica gave its digest at the end"
	history.Calls(e.History, func(op *history.Op, _ *api.VerifyReplicasRequest, res *api.VerifyReplicasResponse) {
		first, whole := &api.Replica{}, true
		for _, replica := range res.GetReplicas() {
			if first.Digest == "" {
				first = replica
			}
			if whole = whole && replica.Digest != ""; replica.Digest != "" {
				r.demand(replica.Digest == first.Digest, "%s and %s differ at entry %d (%s)", first.Node, replica.Node, res.Index, op)
			}
		}
		if op.Process == history.Final && whole && first.Digest != "" {
			r.Unfinished = ""
		}
	})
}

func (r *Result) incidents(e *evidence) {
	r.Checked = len(e.Windows)
	for _, incident := range e.Incidents {
		if incident.Check == r.Name {
			r.demand(false, "%s", incident.Text)
		}
	}
}

func progress(r *Result, e *evidence) {
	done := map[string]int{}
	for _, op := range e.Ops {
		if op.Err == nil && op.Process != history.Final {
			done[op.Name()]++
		}
	}
	for _, name := range []string{"Get", "Put", "Commit", "Send", "Fetch", "Mark", "Take", "Claim", "Watch"} {
		if r.Checked += done[name]; done[name] < leastEach {
			r.Unfinished = fmt.Sprintf("only %d %s calls succeeded, of the %d needed; run for longer", done[name], name, leastEach)
		}
	}
	if len(e.Windows) == 0 {
		r.Unfinished = "no fault was brought on; run for longer"
	}
}
