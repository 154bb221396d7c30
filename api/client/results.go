package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// Results yields a job's results as they come, and ends once the job has
// settled; so ranging over it waits for all. To resume in another process, pass
// the Revision of the last result handled as req.AfterRevision. Do the same after
// NO_COORDINATOR, which ends it if the cluster is unavailable for longer than [Config.Timeout].
//
// The end of the results does not mean success: [Client.GetJob] gives the job's outcome.
func (c *Client) Results(ctx context.Context, req *api.ListResultsRequest) iter.Seq2[*api.Result, error] {
	return func(yield func(*api.Result, error) bool) {
		poll := &api.ListResultsRequest{Limit: pageLimit}
		proto.Merge(poll, req)
		poll.Wait = durationpb.New(longPoll)
		for done := false; !done; {
			page, err := c.ListResults(ctx, poll)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, result := range page.Results {
				if !yield(result, nil) {
					return
				}
			}
			poll.AfterRevision, done = page.Revision, page.Done
		}
	}
}
