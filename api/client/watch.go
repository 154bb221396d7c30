package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// Watch yields every event after req.AfterRevision that the caller may see, in
// order, through elections and lost connections. It ends with an error:
// COMPACTED if it has fallen too far behind, NO_COORDINATOR if the cluster is
// unavailable for longer than [Config.Timeout], or that of ctx.
func (c *Client) Watch(ctx context.Context, req *api.WatchRequest) iter.Seq2[*api.Event, error] {
	return func(yield func(*api.Event, error) bool) {
		// The first call does not wait. It fixes the starting revision, which would otherwise move if the call were resent.
		poll := &api.ListEventsRequest{Meta: req.GetMeta(), KeyPrefix: req.GetKeyPrefix(), Limit: 1000}
		if req != nil {
			poll.AfterRevision = req.AfterRevision
		}
		for {
			page, err := c.ListEvents(ctx, poll)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, event := range page.Events {
				if !yield(event, nil) {
					return
				}
			}
			poll.AfterRevision, poll.Wait = &page.Revision, durationpb.New(longPoll)
		}
	}
}
