package client

import (
	"context"
	"errors"

	"github.com/ruchehq/ruche/api"
)

// Update reads a key, calls change, and writes the result by compare-and-swap,
// retrying until the write succeeds. The entry passed to change is nil if the key
// does not exist; its getters still work. An error from change ends the loop.
//
// Each retry supersedes the conflict of the one before, so a loop that succeeds
// leaves nothing to review.
func (c *Client) Update(ctx context.Context, key string, change func(*api.Entry) (string, error)) (*api.Entry, error) {
	var supersedes uint64
	for attempt := 0; ; attempt++ {
		read, err := c.Get(ctx, &api.GetRequest{Key: key})
		if err != nil && api.ReasonOf(err) != api.ReasonNotFound {
			return nil, err
		}
		parent := read.GetEntry().GetRevision()
		value, err := change(read.GetEntry())
		if err != nil {
			return nil, err
		}
		written, err := c.Put(ctx, &api.PutRequest{Key: key, Value: value, Parent: &parent, Supersedes: supersedes})
		if err == nil {
			written.Entry.Value = value
			return written.Entry, nil
		}
		lost, _ := errors.AsType[*api.Error](err)
		if lost.GetReason() != api.ReasonConflict {
			return nil, err
		}
		// If there was no room to keep this write as a conflict, it superseded nothing, so keep the earlier id.
		if len(lost.Conflicts) > 0 {
			supersedes = lost.Conflicts[0].Id
		}
		backoff(ctx, attempt)
	}
}
