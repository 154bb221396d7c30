package gateway

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	wholeHistory = math.MaxUint32
	longPoll     = 30 * time.Second
)

func (a *agent) GetTask(ctx context.Context, req *a2a.GetTaskRequest) (*a2a.Task, error) {
	id, badID := parseTaskID(req.ID)
	historyLength, badLength := historyLengthOf(req.HistoryLength, wholeHistory)
	if refusal := cmp.Or(badID, badLength); refusal != nil {
		return nil, asA2A(refusal)
	}
	task, refusal := a.getTask(ctx, id, historyLength)
	return task, asA2A(refusal)
}

func (a *agent) CancelTask(ctx context.Context, req *a2a.CancelTaskRequest) (*a2a.Task, error) {
	id, refusal := parseTaskID(req.ID)
	if refusal != nil {
		return nil, asA2A(refusal)
	}
	view, refusal := a.view(ctx, &store.GetA2ATaskRequest{TaskId: id})
	if refusal == nil && !isTerminal(view.Task.State) {
		refusal = a.call(ctx, &api.CancelRequest{DeliveryId: view.DeliveryId}, &api.CancelResponse{})
	}
	if refusal != nil {
		return nil, asA2A(refusal)
	}
	task, refusal := a.getTask(ctx, id, wholeHistory)
	if refusal == nil && task.Status.State != a2a.TaskStateCanceled {
		return nil, a2a.NewError(a2a.ErrTaskNotCancelable, fmt.Sprintf("task %d has already ended as %s", id, task.Status.State))
	}
	return task, asA2A(refusal)
}

func parseTaskID(text a2a.TaskID) (uint64, *api.Error) {
	if text == "" {
		return 0, refuse.Invalid("the request has no task id")
	}
	id, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil {
		return 0, refuse.With(api.ReasonNotFound, "there is no task %s; the agent gives each task its id", refuse.Quote(string(text)))
	}
	return id, nil
}

func historyLengthOf(given *int, absent uint32) (uint32, *api.Error) {
	switch {
	case given == nil:
		return absent, nil
	case *given < 0:
		return 0, refuse.Invalid("historyLength is %d; give 0 or more, or leave it out", *given)
	}
	return uint32(min(*given, math.MaxInt32)), nil
}

func isTerminal(state store.TaskState) bool {
	return state >= store.TaskState_TASK_STATE_COMPLETED
}

// awaitsCaller reports whether a task has ended or needs input. A blocking send returns then, and a stream ends.
func awaitsCaller(state store.TaskState) bool {
	return isTerminal(state) || state == store.TaskState_TASK_STATE_INPUT_REQUIRED
}

// view reads one of the caller's own tasks.
func (a *agent) view(ctx context.Context, req *store.GetA2ATaskRequest) (*store.GetA2ATaskResponse, *api.Error) {
	req.Recipient = a.recipient()
	view := &store.GetA2ATaskResponse{}
	return view, a.call(ctx, req, view)
}

// awaitChange reads a task without its content, once it has another status or more output, or after a while.
func (a *agent) awaitChange(ctx context.Context, id, seenRevision, seenOutput uint64) (*store.GetA2ATaskResponse, *api.Error) {
	view := &store.GetA2ATaskResponse{}
	refusal := a.node.Call(ctx, "GetA2ATask", &store.GetA2ATaskRequest{
		Recipient: a.recipient(), TaskId: id, Wait: durationpb.New(longPoll), SeenRevision: seenRevision, SeenOutputBytes: seenOutput,
	}, view)
	if isTransient(refusal) {
		// The retries do not wait, or a wait between two elections would use up the time for retrying.
		return a.view(ctx, &store.GetA2ATaskRequest{TaskId: id})
	}
	return view, refusal
}

func (a *agent) getTask(ctx context.Context, id uint64, historyLength uint32) (task *a2a.Task, refusal *api.Error) {
	refusal = a.node.BuildInTurn(ctx, func() *api.Error {
		s, refusal := a.takeSnapshot(ctx, id, historyLength)
		if refusal == nil {
			task, refusal = s.task(ctx, true)
		}
		return refusal
	})
	return task, refusal
}
