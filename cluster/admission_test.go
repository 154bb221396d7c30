package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// fakeMemory has a limit of 1000 bytes. As in Go, a fall in use shows only after a collection.
type fakeMemory struct {
	live, measured atomic.Uint64
}

func (m *fakeMemory) Usage() (used, limit uint64) {
	return m.measured.Load(), 1000
}

func (m *fakeMemory) Collect() {
	m.measured.Store(m.live.Load())
}

func takeTask(t *testing.T, c *testcluster.Cluster, token string) *api.Delivery {
	must(c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"queue:q"}, Job: "job"}))(t)
	take := &api.TakeRequest{Queue: "q", Ttl: durationpb.New(5 * time.Minute)}
	return must(c.Connect(token).Take(t.Context(), take))(t).Deliveries[0]
}

// checkShortOfRoom checks that new data is refused for a cause, and that a task can still be finished and cleared away.
func checkShortOfRoom(t *testing.T, c *testcluster.Cluster, token string, task *api.Delivery, cause string) {
	t.Helper()
	large := strings.Repeat("x", 1<<20)
	isRefused := func(req proto.Message) bool {
		err := (<-submitToLeader(t, c, token, req)).Err
		return err.GetReason() == api.ReasonOverloaded && strings.Contains(err.Message, cause)
	}
	c.Eventually("a value to be refused", func() bool { return isRefused(create(fmt.Sprint(time.Now().UnixNano()), "")) })
	for _, req := range []proto.Message{
		&api.ProgressRequest{DeliveryId: task.Id, Fence: task.Fence, Checkpoint: &large},
		&api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: large},
		&api.SendRequest{To: []string{"queue:q"}},
	} {
		if !isRefused(req) {
			t.Errorf("a %T was not refused", req)
		}
	}
	worker := c.Connect(token)
	must(worker.Progress(t.Context(), &api.ProgressRequest{DeliveryId: task.Id, Fence: task.Fence, Note: "nearly"}))(t)
	finish := &api.FinishRequest{DeliveryId: task.Id, Fence: task.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: "done"}
	must(worker.Finish(t.Context(), finish))(t)
	for _, req := range []proto.Message{
		&api.CancelRequest{Queue: "q"}, &api.PurgeRequest{Queue: "q"}, &api.RemoveSwarmRequest{Name: "spare", Confirm: "spare"},
	} {
		if err := (<-submitToLeader(t, c, c.OperatorToken, req)).Err; err != nil {
			t.Errorf("a %T gave %v", req, err)
		}
	}
}

func TestCheckpointsAreRefusedWhileTheDiskIsLow(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	token := c.AddAgent("worker")
	c.AddNeighbour("spare")
	task := takeTask(t, c, token)
	stop(t, c.Nodes[0])
	c.Nodes[0].MinFreeBytes = 1 << 60
	c.Nodes[0].Start()
	checkShortOfRoom(t, c, token, task, "disks are nearly full")
}

func gaugeOf(t *testing.T, n *testcluster.Node, name string) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(n.Running.Metrics()...)
	for _, family := range must(registry.Gather())(t) {
		if family.GetName() == name {
			return family.Metric[0].Gauge.GetValue()
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}

func TestNewDataIsRefusedWhileAnyMemberIsLowOnMemory(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	follower, memory := c.Others(c.Leader())[0], &fakeMemory{}
	stop(t, follower)
	follower.Memory = memory
	follower.Start()
	c.AwaitHealthy()
	token := c.AddAgent("worker")
	c.AddNeighbour("spare")
	task := takeTask(t, c, token)

	memory.live.Store(700)
	memory.Collect()
	checkShortOfRoom(t, c, token, task, "memory is nearly full")
	alarms := c.Status().Alarms
	if !slices.ContainsFunc(alarms, func(alarm string) bool { return strings.Contains(alarm, "the memory of "+follower.Name) }) {
		t.Errorf("the alarms are %q", alarms)
	}
	if gaugeOf(t, follower, "ruche_memory_low") != 1 || !strings.Contains(c.Logs(), "memory is nearly full") {
		t.Error("the metric or the log does not tell of it")
	}

	memory.live.Store(660)
	c.Eventually("a collection", func() bool { return gaugeOf(t, follower, "ruche_memory_used_bytes") == 660 })
	if gaugeOf(t, follower, "ruche_memory_low") != 1 {
		t.Error("a little room ended the alarm")
	}
	memory.live.Store(600)
	writeKeys(t, c.Operator, "room-again", 1)
	c.Eventually("the alarm to end", func() bool { return len(c.Status().Alarms) == 0 })
}
