//go:build system && unix

package conformance

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	pollInterval = 50 * time.Millisecond
	// The client under test works on taskQueue. The scenario itself works on childQueue.
	taskQueue, childQueue = "tasks", "children"
	jobName               = "job"

	pending   = api.DeliveryState_DELIVERY_STATE_PENDING
	accepted  = api.DeliveryState_DELIVERY_STATE_ACCEPTED
	suspended = api.DeliveryState_DELIVERY_STATE_SUSPENDED
	completed = api.DeliveryState_DELIVERY_STATE_COMPLETED
	failed    = api.DeliveryState_DELIVERY_STATE_FAILED
	dead      = api.DeliveryState_DELIVERY_STATE_DEAD
	cancelled = api.DeliveryState_DELIVERY_STATE_CANCELLED
)

// scene is one scenario for one client, in a swarm of its own. Its own calls go straight to the nodes.
type scene struct {
	*testing.T
	ctx     context.Context
	subject *subject
	cluster *cluster
	swarm   string
	// operator reads the records. planner is the agent that sends the tasks, does their children and answers their questions.
	operator, planner *client.Client
	agents            int
}

var lastSwarm atomic.Int32

func newScene(t *testing.T, subject *subject, cluster *cluster) *scene {
	s := &scene{T: t, ctx: t.Context(), subject: subject, cluster: cluster, swarm: fmt.Sprint("swarm", lastSwarm.Add(1))}
	must(cluster.operator.CreateSwarm(s.ctx, &api.CreateSwarmRequest{Name: s.swarm}))(s)
	s.operator = must(cluster.connect(s.ctx, cluster.operatorToken, s.swarm))(s)
	t.Cleanup(s.operator.Close)
	s.planner = must(cluster.connect(s.ctx, s.addAgent("planner"), ""))(s)
	t.Cleanup(s.planner.Close)
	return s
}

// addAgent returns a new agent's token.
func (s *scene) addAgent(name string) string {
	token, hash := client.NewToken()
	must(s.operator.AddAgent(s.ctx, &api.AddAgentRequest{Name: name, TokenHash: hash}))(s)
	return token
}

// eventually waits until done reports true.
func (s *scene) eventually(what string, done func() bool) {
	s.Helper()
	for start := time.Now(); !done(); time.Sleep(pollInterval) {
		if time.Since(start) > *patience {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

// equal ends the scenario unless two values are the same.
func equal[T any](s *scene, what string, got, want T) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// task is one that the planner has sent.
type task struct {
	*scene
	messageID, deliveryID uint64
}

// sendTask sends a task with one attempt, so it is dead if the client uses that up.
func (s *scene) sendTask(body string) task {
	s.Helper()
	return s.send(&api.SendRequest{Body: body, MaxAttempts: 1})
}

func (s *scene) send(req *api.SendRequest) task {
	s.Helper()
	req.To, req.Job = []string{"queue:" + taskQueue}, jobName
	sent := must(s.planner.Send(s.ctx, req))(s)
	return task{s, sent.MessageId, sent.Deliveries[0].Id}
}

// record returns the task as the cluster has it now.
func (t task) record() *api.Delivery {
	t.Helper()
	return must(t.operator.GetMessage(t.ctx, &api.GetMessageRequest{MessageId: t.messageID}))(t).Deliveries[0]
}

// await waits until the task is in one of these states. It does not wait for a task that has ended in another.
func (t task) await(states ...api.DeliveryState) (record *api.Delivery) {
	t.Helper()
	t.eventually(fmt.Sprint("the task is in one of ", states), func() bool {
		record = t.record()
		return slices.Contains(states, record.State) || record.State.HasEnded()
	})
	if !slices.Contains(states, record.State) {
		t.Fatalf("the task ended as %v, not as one of %v: %.500s", record.State, states, record.Result)
	}
	return record
}

func (t task) awaitResult(want string) {
	t.Helper()
	equal(t.scene, "the task's result", t.await(completed).Result, want)
}

func (t task) output() (text string) {
	t.Helper()
	for chunk, err := range t.planner.FollowOutput(t.ctx, &api.ReadOutputRequest{DeliveryId: t.deliveryID}) {
		text += must(chunk, err)(t).Text
	}
	return text
}

// memos maps the name of each to its value.
func (t task) memos() map[string]string {
	t.Helper()
	values := map[string]string{}
	for _, memo := range must(t.planner.ListMemos(t.ctx, &api.ListMemosRequest{DeliveryId: t.deliveryID}))(t).Memos {
		values[memo.Name] = memo.Value
	}
	return values
}

// childNames returns the step of each child, in the order in which they were sent.
func (t task) childNames() (names []string) {
	t.Helper()
	for _, child := range must(t.planner.ListChildren(t.ctx, &api.ListChildrenRequest{DeliveryId: t.deliveryID}))(t).Children {
		names = append(names, child.Step)
	}
	return names
}

// completeChild does the next task in a queue or, with "", in the planner's inbox. It returns that task.
func (s *scene) completeChild(queue, result string) *api.Delivery {
	s.Helper()
	taken := must(s.planner.Take(s.ctx, &api.TakeRequest{Queue: queue}))(s).Deliveries
	equal(s, "the children that could be taken", len(taken), 1)
	finish := &api.FinishRequest{DeliveryId: taken[0].Id, Fence: taken[0].Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: result}
	must(s.planner.Finish(s.ctx, finish))(s)
	return taken[0]
}

func (s *scene) pauseQueue(paused bool) {
	s.Helper()
	must(s.operator.SetQueue(s.ctx, &api.SetQueueRequest{Queue: taskQueue, Paused: &paused}))(s)
}

// bodiesIn returns those of all the messages that were ever sent to a queue, sorted.
func (s *scene) bodiesIn(queue string) (bodies []string) {
	s.Helper()
	for message, err := range s.operator.Messages(s.ctx, &api.SearchMessagesRequest{Queue: queue}) {
		bodies = append(bodies, must(message, err)(s).Body)
	}
	slices.Sort(bodies)
	return bodies
}

// conflicts returns the value or result that each keeps for review.
func (s *scene) conflicts() (proposed []string) {
	s.Helper()
	for _, conflict := range must(s.operator.ListConflicts(s.ctx, &api.ListConflictsRequest{}))(s).Conflicts {
		proposed = append(proposed, conflict.Proposed)
	}
	return proposed
}

func (s *scene) tokensUsed() uint64 {
	s.Helper()
	return must(s.planner.GetJob(s.ctx, &api.GetJobRequest{Job: jobName}))(s).Job.Usage["tokens"]
}

func (s *scene) leases() []*api.Lease {
	s.Helper()
	return must(s.operator.ListLeases(s.ctx, &api.ListLeasesRequest{}))(s).Leases
}
