package cluster_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// throttleQueue puts the queue "q" under a throttle named "model".
func throttleQueue(t *testing.T, c *testcluster.Cluster, limits *api.SetThrottleRequest) {
	t.Helper()
	limits.Name = "model"
	must(c.Operator.SetThrottle(t.Context(), limits))(t)
	must(c.Operator.SetQueue(t.Context(), &api.SetQueueRequest{Queue: "q", Throttles: []string{"model"}}))(t)
}

func sendTasks(t *testing.T, c *testcluster.Cluster, count int) {
	t.Helper()
	for range count {
		must(c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"queue:q"}, Job: "j", FairnessKey: "tenant"}))(t)
	}
}

// takers each wait for one task of the queue "q".
type takers struct {
	t      *testing.T
	c      *testcluster.Cluster
	worker *client.Client
	taken  chan *api.Delivery
}

func startTakers(t *testing.T, c *testcluster.Cluster, count int) *takers {
	w := &takers{t, c, c.Connect(c.AddAgent("worker")), make(chan *api.Delivery, count)}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for range count {
		running.Go(func() {
			req := &api.TakeRequest{Queue: "q", Wait: durationpb.New(time.Minute), Ttl: durationpb.New(time.Hour)}
			for t.Context().Err() == nil {
				reply, err := w.worker.Take(t.Context(), req)
				if err != nil && t.Context().Err() == nil {
					t.Error(err)
					return
				}
				if len(reply.GetDeliveries()) > 0 {
					w.taken <- reply.Deliveries[0]
					return
				}
			}
		})
	}
	return w
}

func (w *takers) await(count int) {
	w.t.Helper()
	w.c.Eventually("tasks to be taken", func() bool { return len(w.taken) >= count })
}

// settleAt checks that the log falls silent, with just so many tasks taken.
func (w *takers) settleAt(count int) {
	w.t.Helper()
	w.await(count)
	awaitSilentLog(w.c, 1500*time.Millisecond)
	if len(w.taken) != count {
		w.t.Fatalf("%d tasks were taken, want %d", len(w.taken), count)
	}
}

// failOver stops the coordinator, and starts it again once another has its place.
func failOver(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	c.AwaitHealthy()
	old := c.Leader()
	stop(t, old)
	c.Status()
	old.Start()
	c.AwaitHealthy()
}

func TestAConcurrencyHoldsThroughAFailover(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	throttleQueue(t, c, &api.SetThrottleRequest{Concurrency: 2})
	w := startTakers(t, c, 6)
	sendTasks(t, c, 6)
	w.settleAt(2)
	failOver(t, c)
	w.settleAt(2)

	d := <-w.taken
	must(w.worker.Finish(t.Context(), &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED}))(t)
	w.settleAt(2)
}

func TestARateHoldsThroughAFailover(t *testing.T) {
	const rate, per = 2, 5 * time.Second
	c := start(t, testcluster.Options{Nodes: 3})
	throttleQueue(t, c, &api.SetThrottleRequest{Rate: rate, Per: durationpb.New(per)})
	w := startTakers(t, c, 3*rate)
	sendTasks(t, c, 3*rate)
	w.await(rate)
	failOver(t, c)
	w.await(3 * rate)

	var starts []time.Time
	for range 3 * rate {
		stamps := (<-w.taken).Stamps
		starts = append(starts, stamps[len(stamps)-1].Time.AsTime())
	}
	slices.SortFunc(starts, time.Time.Compare)
	// Stamps are in calendar time, which each coordinator estimates from the nodes' reports.
	const tolerance = 250 * time.Millisecond
	for i := rate; i < len(starts); i++ {
		if starts[i].Sub(starts[i-rate]) < per-tolerance {
			t.Fatalf("more than %d tasks started within %v: %v", rate, per, starts)
		}
	}
}

func TestTakersThatAreHeldUpCauseNoEntries(t *testing.T) {
	hour := durationpb.New(time.Hour)
	throttle := func(limits *api.SetThrottleRequest) func(*testing.T, *testcluster.Cluster, bool) {
		return func(t *testing.T, c *testcluster.Cluster, holds bool) {
			if !holds {
				limits = &api.SetThrottleRequest{}
			}
			throttleQueue(t, c, limits)
		}
	}
	t.Parallel()
	for name, test := range map[string]struct {
		// hold holds up all but so many tasks, or lets them go.
		hold   func(t *testing.T, c *testcluster.Cluster, holds bool)
		passed int
	}{
		"a rate":              {throttle(&api.SetThrottleRequest{Rate: 1, Per: hour}), 1},
		"a key's rate":        {throttle(&api.SetThrottleRequest{Rate: 1, Per: hour, PerKey: true}), 1},
		"a key's concurrency": {throttle(&api.SetThrottleRequest{Concurrency: 1, PerKey: true}), 1},
		"a cool-down": {hold: func(t *testing.T, c *testcluster.Cluster, holds bool) {
			req := &api.CoolDownRequest{Queue: "q", Reopen: !holds}
			if holds {
				throttleQueue(t, c, &api.SetThrottleRequest{})
				req.Duration = hour
			}
			must(c.Operator.CoolDown(t.Context(), req))(t)
		}},
		"a paused queue": {hold: func(t *testing.T, c *testcluster.Cluster, holds bool) {
			must(c.Operator.SetQueue(t.Context(), &api.SetQueueRequest{Queue: "q", Paused: &holds}))(t)
		}},
		"a paused job": {hold: func(t *testing.T, c *testcluster.Cluster, holds bool) {
			must(c.Operator.SetJob(t.Context(), &api.SetJobRequest{Job: "j", Paused: &holds}))(t)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			const tasks = 5
			c := start(t, testcluster.Options{Nodes: 1})
			test.hold(t, c, true)
			w := startTakers(t, c, tasks)
			sendTasks(t, c, tasks)
			w.settleAt(test.passed)
			test.hold(t, c, false)
			w.await(tasks)
		})
	}
}
