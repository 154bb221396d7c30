package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

// Backup yields the pieces of a backup file in order. It needs the operator's token. The file is whole only
// if no error comes. Until the first piece it tries other nodes; after that, call it again.
func (c *Client) Backup(ctx context.Context, req *api.BackupRequest) iter.Seq2[*api.BackupResponse, error] {
	return func(yield func(*api.BackupResponse, error) bool) {
		req := cmp.Or(proto.CloneOf(req), &api.BackupRequest{})
		req.Meta = cmp.Or(req.Meta, &api.Meta{})
		req.Meta.ClusterId = cmp.Or(req.Meta.ClusterId, c.session.view().clusterID)
		for attempt, start := 0, time.Now(); ; attempt++ {
			via, err := c.link(ctx)
			begun := false
			if err == nil {
				err = c.streamBackup(ctx, via.to, req, func(piece *api.BackupResponse) bool {
					begun = true
					return yield(piece, nil)
				})
			}
			if err == nil {
				return
			}
			if begun || ctx.Err() != nil || api.ReasonOf(err) != api.ReasonNoCoordinator || time.Since(start) > c.config.Timeout {
				yield(nil, cmp.Or(ctx.Err(), err))
				return
			}
			c.nodes.failOver(via.to)
			backoff(ctx, attempt)
		}
	}
}

// streamBackup returns nil if it yielded the whole file, or if yield returned false.
func (c *Client) streamBackup(ctx context.Context, from *endpoint, req *api.BackupRequest, yield func(*api.BackupResponse) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := connect.NewRequest(req)
	request.Header().Set("Authorization", "Bearer "+c.config.Token)
	stream, err := connect.NewClient[api.BackupRequest, api.BackupResponse](c.httpFor(from), from.url+wire.BackupPath,
		connect.WithReadMaxBytes(wire.MaxRequestBytes), connect.WithAcceptCompression("gzip", nil, nil),
	).CallServerStream(ctx, request)
	if err == nil {
		defer stream.Close()
		var received, total uint64
		for stream.Receive() {
			received += uint64(len(stream.Msg().Data))
			total = stream.Msg().TotalBytes
			if !yield(stream.Msg()) {
				return nil
			}
		}
		if total > 0 && received == total {
			return nil
		}
		err = cmp.Or(stream.Err(), fmt.Errorf("it ended after %d of %d bytes", received, total))
	}
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		return refusal
	}
	return refuse.With(api.ReasonNoCoordinator, "the backup from %s broke off (%v); take it again", from.url, causeOf(err))
}
