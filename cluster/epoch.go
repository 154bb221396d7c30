package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	beginRetry = 50 * time.Millisecond
	// commitTimeout is how long a leader tries to commit an entry before it lets another lead.
	// Raft's own check is not enough, because heartbeats can get through where entries do not.
	commitTimeout = 2 * raftnet.RPCTimeout
)

// errNotApplied marks a batch that is sure to have had no effect.
var errNotApplied = errors.New("the batch was not applied")

// leaderLoop runs an epoch whenever Raft makes this node leader.
func (n *Node) leaderLoop() {
	log := quietlog.New(n.log)
	blocked := 0
	for n.ctx.Err() == nil {
		var retry <-chan time.Time
		if n.raft.State() == raft.Leader {
			err := n.runEpoch(n.raft.CurrentTerm())
			if h, ok := errors.AsType[*handover](err); ok {
				h.done <- await(n.ctx, n.raft.LeadershipTransferToServer(h.to.ID, h.to.Address))
			}
			// Raft can be left refusing every entry for a handover that ended long ago (hashicorp/raft#696).
			if errors.Is(err, raft.ErrLeadershipTransferInProgress) {
				blocked++
			} else {
				blocked = 0
			}
			if blocked > int(commitTimeout/beginRetry) {
				n.stop(errors.New("a handover has left this node unable to lead; start it again"))
			}
			if n.ctx.Err() == nil {
				log.Info("no longer coordinating", "cause", err)
			}
			retry = time.After(beginRetry)
		}
		select {
		case <-n.ctx.Done():
		case <-n.raft.LeaderCh():
		case <-retry:
		}
	}
}

// runEpoch begins an epoch and serves it until it ends. Once the first batch
// has applied, so has everything that earlier leaders committed.
func (n *Node) runEpoch(epoch uint64) error {
	if _, err := n.commit(&store.Batch{Epoch: epoch, Begin: n.id, WallMs: n.calendarMs()}); err != nil {
		return err
	}
	p := newProposer(n, epoch)

	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	n.running.Go(func() { n.reconcileLoop(ctx) })
	n.running.Go(func() { n.auditLoop(ctx) })
	n.log.Info("coordinating", "epoch", epoch)
	n.confirmed.Store(true)
	n.proposer.Store(p)
	defer p.close()
	defer n.proposer.Store(nil)
	return p.run()
}

// commit replicates a batch and returns what it did. Unless the error is
// errNotApplied, the batch may yet commit under another leader.
func (n *Node) commit(batch *store.Batch, requests ...*fsm.Request) (fsm.Applied, error) {
	start := time.Now()
	n.replica.read(func(m fsm.Machine) {
		batch.Format = store.FormatAt(m.Root().Level)
		batch.Committed = m.Index()
	})
	data, err := batch.MarshalVT()
	if err != nil {
		return fsm.Applied{}, errors.Join(errNotApplied, err)
	}
	n.store.ExpectOwn(data)
	n.replica.proposed.Store(&proposal{data, requests})
	defer n.replica.proposed.Store(nil)
	stopTimer := n.transport.StepDownAfter(commitTimeout, batch.Epoch)
	defer stopTimer()
	future := n.raft.Apply(data, raftnet.RPCTimeout)
	switch err := await(n.ctx, future); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrEnqueueTimeout),
		errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return fsm.Applied{}, errors.Join(errNotApplied, err)
	case err != nil:
		return fsm.Applied{}, err
	}
	response, ok := future.Response().(*fsm.Applied)
	if !ok {
		return fsm.Applied{}, errors.New("the batch has no result")
	}
	// Raft's entry is part of its future, so the log's cache would keep all these replies in memory.
	applied := *response
	*response = fsm.Applied{}
	if applied.Rejected {
		return applied, errNotApplied
	}
	n.metrics.committed(batch, time.Since(start))
	return applied, nil
}
