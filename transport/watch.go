package transport

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

const (
	// watchHeartbeat is the longest that a Watch stays silent.
	watchHeartbeat = 15 * time.Second
	// watchRetries is how many polls in a row may find no coordinator. Each waits out an election first.
	watchRetries = 5
)

// watch streams what repeated ListEvents calls return, so a Watch is
// authorised afresh for each page and outlives elections.
func (r *router) watch(ctx context.Context, credential []byte, req *api.WatchRequest, send func(*api.WatchResponse) error) error {
	poll := &api.ListEventsRequest{Meta: req.Meta, AfterRevision: req.AfterRevision, KeyPrefix: req.KeyPrefix, Limit: 1000}
	failures := 0
	for {
		page := &api.ListEventsResponse{}
		reply := r.invokeLarge(ctx, "ListEvents", credential, poll, page)
		refusal := reply.Err
		var err error
		if refusal == nil {
			err = send(&api.WatchResponse{Header: page.Header, Events: page.Events, Revision: page.Revision})
		}
		reply.release()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case refusal.GetReason() == api.ReasonNoCoordinator && failures < watchRetries:
			failures++
			continue
		case refusal != nil:
			return r.wrap(refusal)
		case err != nil:
			return err
		}
		failures = 0
		poll.AfterRevision = new(page.Revision)
		poll.Wait = durationpb.New(watchHeartbeat)
	}
}
