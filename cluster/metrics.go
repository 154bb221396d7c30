package cluster

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

// metrics holds the counters and histograms. Gauges are read from the node at each scrape.
type metrics struct {
	commit, fsync, batch prometheus.Histogram
	elections            prometheus.Counter
	expiries             *prometheus.CounterVec
	// commits and commitNs repeat the histogram's count and sum, for GetStatus.
	commits, commitNs atomic.Uint64
	// epoch is the last that was counted in elections. Only Apply uses it.
	epoch uint64
}

func newMetrics() *metrics {
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	seconds := prometheus.ExponentialBuckets(0.00025, 2, 16)
	m := &metrics{
		commit: histogram("ruche_commit_seconds", "Time to replicate and apply one log entry, on the coordinator.", seconds),
		fsync:  histogram("ruche_fsync_seconds", "Time to write and sync one append to this node's log.", seconds),
		batch: histogram("ruche_batch_commands", "Commands in each log entry that has any, on the coordinator.",
			prometheus.ExponentialBuckets(1, 2, 13)),
		elections: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ruche_elections_total", Help: "Epochs that this node has seen begin.",
		}),
		expiries: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ruche_expiries_total", Help: "Leases, attempts and deliveries that ran out of time. Every node counts each.",
		}, []string{"kind"}),
	}
	m.expired(fsm.Expiries{})
	return m
}

func (m *metrics) committed(batch *store.Batch, took time.Duration) {
	m.commits.Add(1)
	m.commitNs.Add(uint64(took))
	m.commit.Observe(took.Seconds())
	if len(batch.Commands) > 0 {
		m.batch.Observe(float64(len(batch.Commands)))
	}
}

func (m *metrics) applied(batch *store.Batch, applied fsm.Applied) {
	if batch.Begin != "" && batch.Epoch > m.epoch && !applied.Rejected {
		m.epoch = batch.Epoch
		m.elections.Inc()
	}
	if applied.Expiries != (fsm.Expiries{}) {
		m.expired(applied.Expiries)
	}
}

func (m *metrics) expired(e fsm.Expiries) {
	m.expiries.WithLabelValues("lease").Add(float64(e.Leases))
	m.expiries.WithLabelValues("attempt").Add(float64(e.Attempts))
	m.expiries.WithLabelValues("delivery").Add(float64(e.Deliveries))
}

// Metrics returns the node's collectors.
func (n *Node) Metrics() []prometheus.Collector {
	m := n.metrics
	return []prometheus.Collector{m.commit, m.fsync, m.batch, m.elections, m.expiries, gauges(func(g gauge) {
		n.measureNode(g)
		n.measureSwarms(g)
	})}
}

// gauge reports one value. Its labels are names and values in turn. One whose name ends in _total is a counter.
type gauge func(name, help string, value float64, labels ...string)

// gauges is a collector whose series come and go with nodes and swarms.
type gauges func(gauge)

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (measure gauges) Collect(out chan<- prometheus.Metric) {
	measure(func(name, help string, value float64, labels ...string) {
		named := prometheus.Labels{}
		for i := 0; i < len(labels); i += 2 {
			named[labels[i]] = labels[i+1]
		}
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), kind, value)
	})
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (n *Node) measureNode(g gauge) {
	header, coordinates, differing := n.Header(), n.proposer.Load() != nil, 0
	g("ruche_node_info", "This node's name, cluster and build.", 1,
		"node", n.config.Self.Name, "cluster_id", header.ClusterId, "version", n.config.Self.Version)
	g("ruche_ready", "1 if this node coordinates, or follows a coordinator and has caught up.", oneIf(n.Ready() == nil))
	g("ruche_coordinator", "1 if this node coordinates.", oneIf(coordinates))
	g("ruche_epoch", "The latest epoch that this node has applied.", float64(header.Epoch))
	g("ruche_applied_index", "The last log entry that this node has applied.", float64(n.index()))
	g("ruche_held_back", "1 if this node has lost data, and stays out of elections until it has caught up.",
		oneIf(n.isHeldBack()))
	g("ruche_disk_low", "1 if this node's disk is below its floor.", oneIf(n.diskLow.Load()))
	g("ruche_memory_low", "1 if this node is near its memory limit.", oneIf(n.memory.low.Load()))
	g("ruche_memory_used_bytes", "Memory in use as of the last garbage collection.", float64(n.memory.used.Load()))
	g("ruche_memory_limit_bytes", "The limit on that, from the cgroup or GOMEMLIMIT; 0 if there is none.", float64(n.memory.limit.Load()))
	g("ruche_unsent_reply_bytes", "Replies that this node has yet to send to its callers.", float64(n.replies.Held()))
	g("ruche_archive_bytes", "What this node's archive takes on its disk.", float64(n.replica.archiveBytes()))
	if free, known := n.freeBytes(); known {
		g("ruche_disk_free_bytes", "Room on the data folder's disk.", float64(free))
	}
	for _, node := range n.members() {
		if n.auditor.differs(node.Id) != 0 {
			differing++
		}
		if coordinates {
			g("ruche_member_healthy", "On the coordinator: 1 if a member answers and has caught up.",
				oneIf(n.isHealthy(node.Id)), "member", node.Name)
			g("ruche_member_too_slow", "On the coordinator: 1 if the log that a member needed to catch up was dropped.",
				oneIf(n.transport.IsTooSlow(node.Id)), "member", node.Name)
		}
	}
	g("ruche_differing_replicas", "Members whose state differed from this node's at their last comparison.", float64(differing))
	if coordinates {
		g("ruche_failure_tolerance", "On the coordinator: how many more voters can fail.", float64(n.failureTolerance()))
	}
}

func (n *Node) measureSwarms(g gauge) {
	var swarms []fsm.SwarmStats
	n.replica.read(func(m fsm.Machine) { swarms = m.Stats() })
	for _, f := range swarms {
		var age time.Duration
		if !f.Oldest.IsZero() {
			age = max(time.Since(f.Oldest), 0)
		}
		g("ruche_leases", "Leases held.", float64(f.Leases), "swarm", f.Swarm)
		g("ruche_unfinished_deliveries", "Deliveries that are not finished, dead work among them.", float64(f.Unfinished), "swarm", f.Swarm)
		g("ruche_oldest_unfinished_delivery_seconds", "Age of the oldest of those.", age.Seconds(), "swarm", f.Swarm)
		g("ruche_dead_deliveries", "Work that has used up its attempts.", float64(f.Dead), "swarm", f.Swarm)
		g("ruche_open_conflicts", "Losing writes that wait for review.", float64(f.OpenConflicts), "swarm", f.Swarm)
		for _, quota := range quotasOf(f) {
			g("ruche_quota_used_bytes", "What a swarm counts against a quota.", float64(quota.used), "swarm", f.Swarm, "quota", quota.name)
			g("ruche_quota_limit_bytes", "That quota.", float64(quota.limit), "swarm", f.Swarm, "quota", quota.name)
		}
		g("ruche_paused_jobs", "Unfinished jobs that are paused, by hand or by a budget.", float64(f.PausedJobs), "swarm", f.Swarm)
		g("ruche_failing_schedules", "Schedules that could not send their last occurrence, other than for an overlap.",
			float64(f.FailingSchedules), "swarm", f.Swarm)
	}
}

// NamedMetrics returns a collector of the series that name a queue, a throttle or a schedule which a token's holder may list.
func (n *Node) NamedMetrics(credential []byte) prometheus.Collector {
	return gauges(func(g gauge) {
		var (
			swarms   []fsm.NamedStats
			accepted bool
		)
		n.replica.read(func(m fsm.Machine) { swarms, accepted = m.NamedStats(credential) })
		g("ruche_metrics_token_accepted", "1 if the token that this scrape gave works.", oneIf(accepted))
		for _, f := range swarms {
			measureNamed(g, f)
		}
	})
}

func measureNamed(g gauge, f fsm.NamedStats) {
	for _, q := range f.Queues {
		for state, count := range map[string]uint64{
			"blocked": q.Counts.Blocked, "delayed": q.Counts.Delayed, "ready": q.Counts.Ready,
			"accepted": q.Counts.Accepted, "suspended": q.Counts.Suspended, "dead": q.Counts.Dead,
		} {
			g("ruche_queue_tasks", "A queue's unfinished tasks.", float64(count), "swarm", f.Swarm, "queue", q.Name, "state", state)
		}
		g("ruche_queue_workers", "Leases that serve a queue.", float64(q.Workers), "swarm", f.Swarm, "queue", q.Name)
		g("ruche_queue_paused", "1 if a queue is paused.", oneIf(q.Paused), "swarm", f.Swarm, "queue", q.Name)
		for name, amount := range q.Usage {
			g("ruche_queue_usage_total", "What a queue's tasks have reported using. Every node counts each report.", float64(amount),
				"swarm", f.Swarm, "queue", q.Name, "name", name)
		}
	}
	for _, s := range f.Schedules {
		for result, count := range map[string]uint64{"sent": s.Sent, "skipped": s.Skipped} {
			g("ruche_schedule_occurrences_total", "A schedule's occurrences.", float64(count),
				"swarm", f.Swarm, "schedule", s.Name, "result", result)
		}
	}
	for _, t := range f.Throttles {
		g("ruche_throttle_running", "Tasks that are running under a throttle.", float64(t.Running), "swarm", f.Swarm, "throttle", t.Name)
		g("ruche_throttle_closed", "1 if a cool-down has closed a throttle.", oneIf(t.Closed), "swarm", f.Swarm, "throttle", t.Name)
	}
	for kind, truncated := range map[string]bool{"queue": f.MoreQueues, "throttle": f.MoreThrottles, "schedule": f.MoreSchedules} {
		g("ruche_metrics_truncated", "1 if a swarm has more queues, throttles or schedules than get series.", oneIf(truncated),
			"swarm", f.Swarm, "kind", kind)
	}
}
