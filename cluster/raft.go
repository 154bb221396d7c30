package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

const defaultElectionTimeout = 500 * time.Millisecond

func (n *Node) electionTimeout() time.Duration {
	return cmp.Or(n.config.ElectionTimeout, defaultElectionTimeout)
}

func (n *Node) startRaft() (err error) {
	n.transport = raftnet.New(n.ctx, raftnet.Config{
		Self: n.id, Stream: n.config.Network, Store: n.store, Logger: n.log, Fail: n.stop,
		Locate: func(address raft.ServerAddress) raft.ServerAddress {
			return raft.ServerAddress(n.locate(wire.ParsePeer(string(address))).String())
		},
		NameOf:       func(id string) string { return cmp.Or(n.reports.of(id).GetNode().GetName(), id) },
		CatchUpBytes: n.catchUpBytes,
		OnHangUp:     func() { sleep.Wake(n.leaderSuspect) },
		IsHeldBack:   n.isHeldBack, MayRequestVote: n.mayRequestVote, MayVote: n.mayVote,
	})
	config, timeout := raft.DefaultConfig(), n.electionTimeout()
	config.Logger = quietlog.New(n.log.Named("raft"))
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	// snapshotLoop decides when to take one, by bytes.
	config.SnapshotThreshold = 1 << 62
	// recoverState has loaded the snapshot.
	config.NoSnapshotRestoreOnStart = true
	config.NoLegacyTelemetry = true
	n.raft, err = n.transport.StartRaft(config, n.replica)
	return err
}

// await returns a future's error, or gives up when ctx ends. A future can block for ever once Raft has shut down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
