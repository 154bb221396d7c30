package cluster_test

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// metricsOf returns a node's gauges and counters, and the sums of its histograms, by names such as "ruche_leases swarm=default".
func metricsOf(t *testing.T, n *testcluster.Node, more ...prometheus.Collector) map[string]float64 {
	t.Helper()
	registry, values := prometheus.NewRegistry(), map[string]float64{}
	registry.MustRegister(append(more, n.Running.Metrics()...)...)
	for _, family := range must(registry.Gather())(t) {
		for _, metric := range family.Metric {
			series := family.GetName()
			for _, label := range metric.Label {
				series += " " + label.GetName() + "=" + label.GetValue()
			}
			values[series] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue() + metric.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func TestMetricsShowQueuesThrottlesAndPausedJobs(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	ctx, hour := t.Context(), durationpb.New(time.Hour)
	token := c.AddAgent("worker")
	worker := c.Connect(token)
	throttleQueue(t, c, &api.SetThrottleRequest{Concurrency: 5})
	sendTasks(t, c, 6)
	must(worker.Send(ctx, &api.SendRequest{To: []string{"queue:other"}, Delay: hour}))(t)
	lease := must(worker.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: hour}))(t).Lease
	first := must(worker.Take(ctx, &api.TakeRequest{Meta: &api.Meta{LeaseId: lease.Id}, Queue: "q", Limit: 3}))(t).Deliveries[0]
	must(worker.Finish(ctx, &api.FinishRequest{
		DeliveryId: first.Id, Fence: first.Fence, Outcome: api.Outcome_OUTCOME_SUSPENDED, WaitTimeout: hour,
		Usage: map[string]uint64{"tokens": 7},
	}))(t)
	must(c.Operator.CoolDown(ctx, &api.CoolDownRequest{Throttle: "model", Duration: hour}))(t)
	must(c.Operator.SetQueue(ctx, &api.SetQueueRequest{Queue: "q", Paused: new(true)}))(t)
	must(c.Operator.SetJob(ctx, &api.SetJobRequest{Job: "j", Paused: new(true)}))(t)

	metrics := metricsOf(t, c.Nodes[0], c.Nodes[0].Running.NamedMetrics(secret.Hash(token)))
	for series, want := range map[string]float64{
		"ruche_queue_tasks queue=q state=ready swarm=default":       3,
		"ruche_queue_tasks queue=q state=accepted swarm=default":    2,
		"ruche_queue_tasks queue=q state=suspended swarm=default":   1,
		"ruche_queue_tasks queue=q state=dead swarm=default":        0,
		"ruche_queue_tasks queue=other state=delayed swarm=default": 1,
		"ruche_queue_workers queue=q swarm=default":                 1,
		"ruche_queue_workers queue=other swarm=default":             0,
		"ruche_queue_paused queue=q swarm=default":                  1,
		"ruche_queue_paused queue=other swarm=default":              0,
		"ruche_throttle_running swarm=default throttle=model":       2,
		"ruche_throttle_closed swarm=default throttle=model":        1,
		"ruche_queue_usage_total name=tokens queue=q swarm=default": 7,
		"ruche_failing_schedules swarm=default":                     0,
		"ruche_paused_jobs swarm=default":                           1,
		"ruche_metrics_truncated kind=queue swarm=default":          0,
	} {
		if got, present := metrics[series]; !present || got != want {
			t.Errorf("%s is %v (present: %v), want %v", series, got, present, want)
		}
	}
}
