package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// FollowOutput yields a task's output from req.Offset as it comes, through retries and elections, with no gap or repeat.
// It ends once the task has. If the cluster is unavailable for longer than [Config.Timeout], it ends with NO_COORDINATOR.
// To resume, pass the last chunk's Offset plus the length of its Text.
func (c *Client) FollowOutput(ctx context.Context, req *api.ReadOutputRequest) iter.Seq2[*api.OutputChunk, error] {
	return func(yield func(*api.OutputChunk, error) bool) {
		if err := c.require(ctx, api.FeatureOutput, "a task's output"); err != nil {
			yield(nil, err)
			return
		}
		poll := &api.ReadOutputRequest{}
		proto.Merge(poll, req)
		poll.Wait = durationpb.New(longPoll)
		for done := false; !done; {
			page, err := c.ReadOutput(ctx, poll)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, chunk := range page.Chunks {
				if !yield(chunk, nil) {
					return
				}
			}
			poll.Offset, done = page.NextOffset, page.Done
		}
	}
}
