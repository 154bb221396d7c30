package workload

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/internal/wire"
)

// watches follows every event through one node after another. Each page is recorded as a Watch of its own.
func (c *caller) watches() func(context.Context) {
	var after uint64
	return func(ctx context.Context) {
		members := c.rig.Members()
		c.node = members[c.random.IntN(len(members))]
		ctx, cancel := context.WithTimeout(ctx, time.Duration(c.random.Int64N(int64(3*time.Second))))
		defer cancel()
		req := connect.NewRequest(&api.WatchRequest{AfterRevision: new(after)})
		req.Header().Set("Authorization", "Bearer "+c.tokens[c.agent])
		stream, err := connect.NewClient[api.WatchRequest, api.WatchResponse](c.http, c.node.URL+wire.WatchPath).CallServerStream(ctx, req)
		if err != nil {
			return
		}
		defer stream.Close()
		for op := c.newOp(req.Msg); stream.Receive(); op = c.newOp(&api.WatchRequest{AfterRevision: &after}) {
			op.Response, op.End = stream.Msg(), history.Now()
			after = stream.Msg().Revision
			c.record(op)
		}
	}
}

// audits compares the replicas while the faults go on, since a restart could hide that one had differed.
func (c *caller) audits() func(context.Context) {
	return func(ctx context.Context) {
		c.call(ctx, &api.VerifyReplicasRequest{Wait: durationpb.New(callTimeout / 2)})
	}
}
