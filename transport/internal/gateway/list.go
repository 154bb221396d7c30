package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	defaultPageSize = 50
	maxPageSize     = 100
	// maxPageBytes ends a page of large tasks early.
	maxPageBytes = 4 << 20
	// A page token has the revision to go on from, and the total, so that only the first page has to count.
	pageTokenFormat = "%d-%d"
)

func (a *agent) ListTasks(ctx context.Context, req *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	page, refusal := a.listTasks(ctx, req)
	return page, asA2A(refusal)
}

func (a *agent) listTasks(ctx context.Context, req *a2a.ListTasksRequest) (*a2a.ListTasksResponse, *api.Error) {
	page := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, PageSize: cmp.Or(req.PageSize, defaultPageSize)}
	historyLength, refusal := historyLengthOf(req.HistoryLength, 0)
	state, exists := store.TaskState_value[req.Status.String()]
	refusal = cmp.Or(refusal, checkStatus(req.Status, a.envelope))
	switch {
	case refusal != nil:
		return nil, refusal
	case page.PageSize < 1 || page.PageSize > maxPageSize:
		return nil, refuse.Invalid("pageSize is %d; give 1 to %d", req.PageSize, maxPageSize)
	case !exists:
		// No task is ever in this state.
		return page, nil
	}
	filter := &store.ListA2ATasksRequest{Recipient: a.recipient(), CorrelationId: a.correlationID(req.ContextID), State: store.TaskState(state)}
	if req.StatusTimestampAfter != nil {
		filter.SinceTime = timestamppb.New(*req.StatusTimestampAfter)
	}
	if req.PageToken == "" {
		page.TotalSize, refusal = a.count(ctx, filter)
	} else {
		filter.FromRevision, page.TotalSize, refusal = parsePageToken(req.PageToken)
	}
	if refusal != nil {
		return nil, refusal
	}
	items, next, refusal := a.find(ctx, filter, page.PageSize)
	if refusal != nil {
		return nil, refusal
	}
	refusal = a.node.BuildInTurn(ctx, func() *api.Error {
		bytes := 0
		for _, item := range items {
			if bytes > maxPageBytes {
				next = item.Revision
				break
			}
			task, size, refusal := a.listed(ctx, item.TaskId, req, historyLength)
			if refusal != nil {
				return refusal
			}
			if task != nil {
				page.Tasks = append(page.Tasks, task)
			}
			bytes += size
		}
		return nil
	})
	if next != 0 {
		page.NextPageToken = fmt.Sprintf(pageTokenFormat, next, page.TotalSize)
	}
	return page, refusal
}

func parsePageToken(token string) (revision uint64, total int, _ *api.Error) {
	_, err := fmt.Sscanf(token, pageTokenFormat, &revision, &total)
	if err != nil || revision == 0 || total < 0 || token != fmt.Sprintf(pageTokenFormat, revision, total) {
		return 0, 0, refuse.Invalid("pageToken %s is not from this list; pass a reply's nextPageToken", refuse.Quote(token))
	}
	return revision, total, nil
}

// checkStatus refuses a status that the A2A library did not know, and so read as no filter at all.
func checkStatus(status a2a.TaskState, envelope []byte) *api.Error {
	var request struct{ Params struct{ Status string } }
	// The library has decoded the same text, so this cannot fail.
	_ = json.Unmarshal(envelope, &request)
	given := request.Params.Status
	// The JavaScript client sends UNRECOGNIZED when it is given no status.
	if given == "" || given == "UNRECOGNIZED" || given == status.String() {
		return nil
	}
	return refuse.Invalid("status %s is no state; give one such as %s, or leave it out", refuse.Quote(given), a2a.TaskStateWorking)
}

// listed returns nil for a task that has been dropped since it was found, or has left the state that is asked for.
func (a *agent) listed(ctx context.Context, id uint64, req *a2a.ListTasksRequest, historyLength uint32) (_ *a2a.Task, bytes int, _ *api.Error) {
	s, refusal := a.takeSnapshot(ctx, id, historyLength)
	var task *a2a.Task
	if refusal == nil {
		task, refusal = s.task(ctx, req.IncludeArtifacts)
	}
	switch {
	case refusal.GetReason() == api.ReasonNotFound:
		return nil, 0, nil
	case refusal != nil, cmp.Or(req.Status, task.Status.State) != task.Status.State:
		return nil, 0, refusal
	}
	return task, s.bytes, nil
}

func (a *agent) count(ctx context.Context, filter *store.ListA2ATasksRequest) (total int, _ *api.Error) {
	req, counted := proto.CloneOf(filter), &store.ListA2ATasksResponse{}
	for {
		if refusal := a.call(ctx, req, counted); refusal != nil {
			return 0, refusal
		}
		total += int(counted.Count)
		if counted.NextRevision == 0 {
			return total, nil
		}
		req.FromRevision = counted.NextRevision
	}
}

// find returns up to so many tasks, and the revision to go on from, or 0 if there are no more.
func (a *agent) find(ctx context.Context, filter *store.ListA2ATasksRequest, most int) (
	items []*store.ListA2ATasksResponse_Item, next uint64, _ *api.Error,
) {
	req, found := proto.CloneOf(filter), &store.ListA2ATasksResponse{}
	for {
		req.Limit = uint32(most - len(items))
		if refusal := a.call(ctx, req, found); refusal != nil {
			return nil, 0, refusal
		}
		items = append(items, found.Tasks...)
		if found.NextRevision == 0 || len(items) == most {
			return items, found.NextRevision, nil
		}
		req.FromRevision = found.NextRevision
	}
}
