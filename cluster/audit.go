package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	keptDigests       = 8
	defaultVerifyWait = 20 * time.Second
)

// auditor holds the digests that this replica took at the entries which asked for one.
type auditor struct {
	filled chan struct{}

	mu sync.Mutex
	// next is the state at index. A later one replaces it, so that views never pile up.
	next  *fsm.Snapshot
	index uint64
	asked time.Time
	taken []*store.Audit
	// differing maps the id of each node whose state is not this one's to where that showed.
	differing map[string]uint64
}

func (a *auditor) init() {
	a.filled, a.asked = make(chan struct{}, 1), time.Now()
}

func (a *auditor) request(index uint64, state *fsm.Snapshot) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.next, a.index, a.asked = state, index, time.Now()
	signal(a.filled)
}

func (a *auditor) latest() (index uint64, asked time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.index, a.asked
}

func (a *auditor) digests() []*store.Audit {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.taken)
}

// differs returns 0 for a node that is not known to.
func (a *auditor) differs(id string) (index uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.differing[id]
}

func (n *Node) takeDigests() {
	for a := &n.auditor; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-a.filled:
		}
		a.mu.Lock()
		state, index := a.next, a.index
		a.next = nil
		a.mu.Unlock()
		if state == nil {
			continue
		}
		digest, err := state.Digest()
		if err != nil {
			n.log.Error("cannot take a digest of the state", "error", err)
			continue
		}
		a.mu.Lock()
		a.taken = append(a.taken[max(len(a.taken)+1-keptDigests, 0):], &store.Audit{Index: index, Digest: digest})
		a.mu.Unlock()
		n.exchange()
	}
}

func digestAt(audits []*store.Audit, index uint64) string {
	if i := slices.IndexFunc(audits, func(a *store.Audit) bool { return a.Index == index }); i >= 0 {
		return audits[i].Digest
	}
	return ""
}

// compareDigests goes by the last entry at which both nodes took one. An alarm
// stands until they agree or the other is removed, so a restart does not silence it.
func (n *Node) compareDigests() {
	own, differing := n.auditor.digests(), map[string]uint64{}
	for _, node := range n.members() {
		was := n.auditor.differs(node.Id)
		at := was
		for _, audit := range own {
			if theirs := digestAt(n.roll.of(node.Id).GetAudits(), audit.Index); theirs == audit.Digest {
				at = 0
			} else if theirs != "" {
				at = audit.Index
			}
		}
		if differing[node.Id] = at; at != 0 && was == 0 {
			n.log.Error("another node's state differs from this one's; find the odd one with: ruche admin verify",
				"node", node.Name, "index", at)
		}
	}
	n.auditor.mu.Lock()
	defer n.auditor.mu.Unlock()
	n.auditor.differing = differing
}

// audit commits an entry at which every replica takes a digest.
func (n *Node) audit(ctx context.Context) *api.Error {
	return n.askOwn(ctx, "Describe", &api.DescribeRequest{}, true)
}

// auditRegularly counts from the last audit under any coordinator, so elections do not put it off.
// A cluster that has logged nothing since is left alone.
func (n *Node) auditRegularly(ctx context.Context) {
	for every := n.config.VerifyEvery; every > 0 && sleep.For(ctx, min(every, time.Second)); {
		if index, asked := n.auditor.latest(); time.Since(asked) >= every && n.index() > index {
			// One that fails is still due.
			_ = n.audit(ctx)
		}
	}
}

func (n *Node) verifyReplicas(ctx context.Context, request *fsm.Request) Reply {
	return amend(n.ask(ctx, &call{Request: request}), &api.VerifyReplicasResponse{}, func(res *api.VerifyReplicasResponse) *api.Error {
		if refusal := n.audit(ctx); refusal != nil {
			return refusal
		}
		from, began := n.auditor.latest()
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(request.Wait, defaultVerifyWait))
		defer cancel()
		n.poll(ctx, func() bool {
			awaited := n.gatherDigests(res, from)
			return !slices.ContainsFunc(awaited, func(id string) bool { return n.reportOf(id).isFresh() || time.Since(began) < freshFor })
		})
		res.Agree = !slices.ContainsFunc(res.Replicas, func(r *api.Replica) bool {
			return r.Digest == "" || r.Digest != res.Replicas[0].Digest
		})
		res.Header = n.Header()
		return nil
	})
}

// gatherDigests picks the entry, from one on, at which most nodes have a digest. It returns the ids of the rest.
func (n *Node) gatherDigests(res *api.VerifyReplicasResponse, from uint64) (missing []string) {
	indexes := []uint64{from}
	for _, audit := range n.auditor.digests() {
		if audit.Index > from {
			indexes = append(indexes, audit.Index)
		}
	}
	for _, index := range indexes {
		var (
			replicas []*api.Replica
			lacking  []string
		)
		for _, node := range n.members() {
			digest := digestAt(n.reportOf(node.Id).GetAudits(), index)
			if replicas = append(replicas, &api.Replica{Node: node.Name, Digest: digest}); digest == "" {
				lacking = append(lacking, node.Id)
			}
		}
		if index == from || len(lacking) < len(missing) {
			res.Index, res.Replicas, missing = index, replicas, lacking
		}
	}
	return missing
}
