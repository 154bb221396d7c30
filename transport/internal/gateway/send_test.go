package gateway

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// scriptedNode accepts every call, and has read answer those that read the task.
type scriptedNode struct {
	read func(*store.GetA2ATaskRequest) (store.TaskState, *api.Error)
}

func (n scriptedNode) Call(_ context.Context, _ string, request, response proto.Message) *api.Error {
	get, isGet := request.(*store.GetA2ATaskRequest)
	if !isGet {
		return nil
	}
	state, refusal := n.read(get)
	proto.Merge(response, &store.GetA2ATaskResponse{Task: &store.A2ATask{State: state}})
	return refusal
}

func (scriptedNode) ReadBody(decode func([]byte) *api.Error) (func(), *api.Error) {
	const body = `{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": {"messageId": "m", "parts": [{"text": "x"}]}}}`
	return func() {}, decode([]byte(body))
}

func (scriptedNode) BuildInTurn(_ context.Context, build func() *api.Error) *api.Error {
	return build()
}
func (scriptedNode) CountUnsent(int) func() { return func() {} }
func (scriptedNode) IsStopping() bool       { return false }

func (n scriptedNode) wantSendToComplete(t *testing.T) {
	t.Helper()
	req, reply := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/a2a/queue/q/", nil), httptest.NewRecorder()
	req.Header.Set("A2A-Version", "1.0")
	Serve(reply, req, n, "")
	if !strings.Contains(reply.Body.String(), "TASK_STATE_COMPLETED") {
		t.Errorf("the reply is %s", reply.Body)
	}
}

func TestABlockingSendOutlastsTwoElections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		elections := 0
		scriptedNode{func(req *store.GetA2ATaskRequest) (store.TaskState, *api.Error) {
			switch {
			case elections == 2:
				return store.TaskState_TASK_STATE_COMPLETED, nil
			case req.Wait == nil:
				return store.TaskState_TASK_STATE_WORKING, nil
			}
			time.Sleep(retryFor + time.Second)
			elections++
			return 0, refuse.With(api.ReasonNoCoordinator, "there is an election")
		}}.wantSendToComplete(t)
	})
}

func TestABlockingSendWaitsOnIfItsQuestionIsWithdrawn(t *testing.T) {
	states := []store.TaskState{store.TaskState_TASK_STATE_INPUT_REQUIRED, store.TaskState_TASK_STATE_WORKING}
	scriptedNode{func(*store.GetA2ATaskRequest) (store.TaskState, *api.Error) {
		if len(states) == 0 {
			return store.TaskState_TASK_STATE_COMPLETED, nil
		}
		state := states[0]
		states = states[1:]
		return state, nil
	}}.wantSendToComplete(t)
}
