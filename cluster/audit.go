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

// auditor holds the digests of the state that this replica took at audit entries, to compare with those of the other nodes.
type auditor struct {
	notify chan struct{}

	mu sync.Mutex
	// next is the state at nextIndex, which has yet to be hashed. Only one waits, so that old states never pile up.
	next      *fsm.Snapshot
	nextIndex uint64
	// index is that of the last audit.
	index       uint64
	requestedAt time.Time
	taken       []*store.Audit
	// checkIndex is the last audit whose digest is given only after a check of the archive. checking is how far such a
	// check has got.
	checkIndex uint64
	checking   *store.Audit
	// differing maps the id of each node whose state is not this one's to the index at which that showed.
	differing map[string]uint64
}

// request takes over a snapshot, and closes it when it is no longer needed. A later audit replaces one that waits, but
// only another check replaces a check.
func (a *auditor) request(index uint64, state *fsm.Snapshot, checkArchive bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.index, a.requestedAt = index, time.Now()
	if a.isCheckNext() && !checkArchive {
		state.Close()
		return
	}
	if a.next != nil {
		a.next.Close()
	}
	a.next, a.nextIndex = state, index
	if checkArchive {
		a.checkIndex, a.checking = index, cmp.Or(a.checking, &store.Audit{Index: index})
	}
	sleep.Wake(a.notify)
}

// isCheckNext needs the lock.
func (a *auditor) isCheckNext() bool {
	return a.next != nil && a.nextIndex == a.checkIndex
}

// close drops the audit that waits.
func (a *auditor) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next != nil {
		a.next.Close()
		a.next = nil
	}
}

// keep adds a digest, and drops the oldest. That of the last check stays, since another node's may take hours longer.
// It needs the lock.
func (a *auditor) keep(audit *store.Audit) {
	a.taken = append(a.taken, audit)
	if len(a.taken) > keptDigests {
		oldest := slices.IndexFunc(a.taken, func(taken *store.Audit) bool { return taken.Index != a.checkIndex })
		a.taken = slices.Delete(a.taken, oldest, oldest+1)
	}
}

func (a *auditor) latestCheck() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.checkIndex
}

func (a *auditor) latest() (index uint64, requestedAt time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.index, a.requestedAt
}

func (a *auditor) digests() []*store.Audit {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.taken)
}

// reported returns the digests, and then the check that is under way, if there is one.
func (a *auditor) reported() []*store.Audit {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checking == nil {
		return slices.Clone(a.taken)
	}
	return append(slices.Clone(a.taken), a.checking)
}

// differs returns the index at which a node's state differed from this one's, or 0.
func (a *auditor) differs(id string) (index uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.differing[id]
}

func (n *Node) digestLoop() {
	a := &n.auditor
	for sleep.Until(n.ctx, a.notify) {
		a.mu.Lock()
		state, index, checkArchive := a.next, a.nextIndex, a.isCheckNext()
		a.next = nil
		a.mu.Unlock()
		if state == nil {
			continue
		}
		digest, err := n.takeDigest(state, index, checkArchive)
		a.mu.Lock()
		if !a.isCheckNext() {
			a.checking = nil
		}
		if err == nil {
			a.keep(&store.Audit{Index: index, Digest: digest})
		}
		a.mu.Unlock()
		if err != nil && n.ctx.Err() == nil {
			n.log.Error("cannot take a digest of the state", "error", err)
		}
		n.exchangeAll()
	}
}

// takeDigest closes the snapshot. The digest covers the archive by its sum, and only a check shows that the files match that.
func (n *Node) takeDigest(state *fsm.Snapshot, index uint64, checkArchive bool) (string, error) {
	digest, err := state.Digest()
	state.Close()
	if err != nil || !checkArchive {
		return digest, err
	}
	return digest, n.checkArchive(1, func(done, total int64) error {
		n.auditor.mu.Lock()
		defer n.auditor.mu.Unlock()
		n.auditor.checking = &store.Audit{Index: index, CheckedBytes: uint64(done), ArchiveBytes: uint64(total)}
		return nil
	})
}

func digestAt(audits []*store.Audit, index uint64) string {
	if i := slices.IndexFunc(audits, func(a *store.Audit) bool { return a.Index == index }); i >= 0 {
		return audits[i].Digest
	}
	return ""
}

// compareDigests compares with each node at the last entry for which both have a digest. An alarm
// lasts until they agree or the other node is removed, so restarting that node does not clear it.
func (n *Node) compareDigests() {
	own, differing := n.auditor.digests(), map[string]uint64{}
	for _, node := range n.members() {
		was := n.auditor.differs(node.Id)
		at := was
		for _, audit := range own {
			if theirs := digestAt(n.reports.of(node.Id).GetAudits(), audit.Index); theirs == audit.Digest {
				at = 0
			} else if theirs != "" {
				at = audit.Index
			}
		}
		differing[node.Id] = at
		if at != 0 && was == 0 {
			n.log.Error("another node's state differs from this one's; find the odd one with: ruche admin verify",
				"node", node.Name, "index", at)
		}
	}
	n.auditor.mu.Lock()
	defer n.auditor.mu.Unlock()
	n.auditor.differing = differing
}

// audit commits an entry at which every replica takes a digest.
func (n *Node) audit(ctx context.Context, checkArchive bool) *api.Error {
	request, refusal := n.prepareOwn("Describe", &api.DescribeRequest{})
	if refusal != nil {
		return refusal
	}
	return n.submitAndWait(ctx, &call{Request: request, audit: true, checkArchive: checkArchive}).Err
}

// auditLoop counts its interval from the last audit under any leader, so elections do not put it off.
// It skips the audit if nothing has been logged since.
func (n *Node) auditLoop(ctx context.Context) {
	every := n.config.VerifyEvery
	for every > 0 && sleep.Tick(ctx, min(every, time.Second)) {
		if index, requestedAt := n.auditor.latest(); time.Since(requestedAt) >= every && n.index() > index {
			// After a failure the audit is still due, so it is tried again.
			_ = n.audit(ctx, false)
		}
	}
}

func (n *Node) verifyReplicas(ctx context.Context, request *fsm.Request) Reply {
	reply := n.submitAndWait(ctx, &call{Request: request})
	return completeReply(reply, &api.VerifyReplicasResponse{}, func(res *api.VerifyReplicasResponse) *api.Error {
		from, began := res.Index, time.Now()
		if from == 0 {
			if refusal := n.audit(ctx, true); refusal != nil {
				return refusal
			}
			from, began = n.auditor.latestCheck(), time.Now()
		}
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(request.Wait, defaultVerifyWait))
		defer cancel()
		n.poll(ctx, func() bool {
			awaited := n.gatherDigests(res, from)
			return !slices.ContainsFunc(awaited, func(id string) bool { return n.reportOf(id).isFresh() || time.Since(began) < reportTTL })
		})
		res.Agree = !slices.ContainsFunc(res.Replicas, func(r *api.Replica) bool {
			return r.Digest == "" || r.Digest != res.Replicas[0].Digest
		})
		res.Header = n.Header()
		return nil
	})
}

// gatherDigests fills in the digests of the check at an index, or of the last check if more nodes have one for that. Other
// audits do not count: a node that stopped at damage and was started again would pass them.
// It returns the ids of the nodes that have none.
func (n *Node) gatherDigests(res *api.VerifyReplicasResponse, from uint64) (missing []string) {
	for _, index := range []uint64{from, max(from, n.auditor.latestCheck())} {
		var (
			replicas []*api.Replica
			lacking  []string
		)
		for _, node := range n.members() {
			replica := showReplica(node, n.reportOf(node.Id), index)
			replicas = append(replicas, replica)
			if replica.Digest == "" {
				lacking = append(lacking, node.Id)
			}
		}
		if index == from || len(lacking) < len(missing) {
			res.Index, res.Replicas, missing = index, replicas, lacking
		}
	}
	return missing
}

func showReplica(node *store.Node, report peerReport, index uint64) *api.Replica {
	replica := &api.Replica{Node: node.Name, Digest: digestAt(report.GetAudits(), index)}
	for _, audit := range report.GetAudits() {
		if audit.Digest == "" && replica.Digest == "" && report.isFresh() {
			replica.Checking, replica.CheckedBytes, replica.ArchiveBytes = true, audit.CheckedBytes, audit.ArchiveBytes
		}
	}
	return replica
}
