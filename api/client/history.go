package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// Messages yields the messages and tasks that match a search, newest first, and holds only one page at a time.
// req.Limit is the size of a page: to stop early, break out of the loop.
func (c *Client) Messages(ctx context.Context, req *api.SearchMessagesRequest) iter.Seq2[*api.Message, error] {
	return search(ctx, c, req.GetPageToken(), func(ctx context.Context, token string) ([]*api.Message, string, error) {
		next := &api.SearchMessagesRequest{}
		proto.Merge(next, req)
		next.PageToken = token
		page, err := c.SearchMessages(ctx, next)
		return page.GetMessages(), page.GetNextPageToken(), err
	})
}

// Writes is like [Client.Messages], for the writes to keys.
func (c *Client) Writes(ctx context.Context, req *api.SearchWritesRequest) iter.Seq2[*api.Write, error] {
	return search(ctx, c, req.GetPageToken(), func(ctx context.Context, token string) ([]*api.Write, string, error) {
		next := &api.SearchWritesRequest{}
		proto.Merge(next, req)
		next.PageToken = token
		page, err := c.SearchWrites(ctx, next)
		return page.GetWrites(), page.GetNextPageToken(), err
	})
}

// search yields the items of every page from a token on. An empty page does not end it; only a missing token does.
func search[T any](ctx context.Context, c *Client, first string, read pageReader[*T]) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		if err := c.require(ctx, api.FeatureHistory, "searching history"); err != nil {
			yield(nil, err)
			return
		}
		for token, more := first, true; more; more = token != "" {
			items, next, err := read(ctx, token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			token = next
		}
	}
}
