package main

import "slices"

const (
	workCAS      = "cas"
	workSend     = "send"
	workTask     = "task"
	workRead     = "read"
	workHTTP     = "http"
	workFailover = "failover"

	systemRuche = "ruche"
	systemEtcd  = "etcd"
	systemNATS  = "nats"
)

var (
	workloads    = []string{workCAS, workSend, workTask, workRead, workHTTP, workFailover}
	systems      = []string{systemRuche, systemEtcd, systemNATS}
	callerCounts = []int{1, 64, 256}
	// supportedBy lists the systems that support each workload. etcd has no messages, and NATS has no linearizable read or
	// single leader.
	supportedBy = map[string][]string{
		workCAS: systems, workHTTP: {systemRuche},
		workSend: {systemRuche, systemNATS}, workTask: {systemRuche, systemNATS},
		workRead: {systemRuche, systemEtcd}, workFailover: {systemRuche, systemEtcd},
	}
)

// cell is one combination of workload, system and number of callers. Each round measures every cell.
type cell struct {
	Work    string `json:"work"`
	System  string `json:"system"`
	Callers int    `json:"callers"`
}

// target compares a cell of Ruche's with another's.
type target struct {
	key, title   string
	ours, theirs cell
	// byTime compares median times, so the goal is a ceiling. Otherwise it compares rates.
	byTime bool
	goal   float64
}

func versus(key, title, work, system string, callers int, goal float64) target {
	return target{key: key, title: title, ours: cell{work, systemRuche, callers}, theirs: cell{work, system, callers}, goal: goal}
}

func (t target) timed() target {
	t.byTime = true
	return t
}

// headlines are the targets whose medians the JSON repeats under ratios.
var headlines = []string{"cas_vs_etcd", "cas_vs_nats", "send_vs_nats", "task_vs_nats"}

var targets = []target{
	versus("cas_vs_etcd", "Compare-and-swap, 256 callers", workCAS, systemEtcd, 256, 3),
	versus("cas_vs_nats", "Compare-and-swap, 256 callers", workCAS, systemNATS, 256, 1.2),
	versus("send_vs_nats", "Send with a key, 256 callers", workSend, systemNATS, 256, 1),
	versus("task_vs_nats", "Whole task, 256 callers", workTask, systemNATS, 256, 1),
	versus("read_vs_etcd", "Linearizable read, 256 callers", workRead, systemEtcd, 256, 2),
	{
		key: "http_vs_etcd", title: "HTTP/JSON write, 64 callers",
		ours: cell{workHTTP, systemRuche, 64}, theirs: cell{workCAS, systemEtcd, 64}, goal: 1,
	},
	versus("latency_vs_etcd", "One caller's write latency", workCAS, systemEtcd, 1, 1.1).timed(),
	versus("failover_vs_etcd", "Leader killed to next write", workFailover, systemEtcd, 1, 0.7).timed(),
}

// plan returns the groups of cells that are compared with each other, and so run one after another.
func (c *comparison) plan(quick bool) (groups [][]cell) {
	for _, callers := range callerCounts {
		for _, work := range workloads {
			var group []cell
			for _, system := range supportedBy[work] {
				this := cell{work, system, callers}
				needed := slices.ContainsFunc(targets, func(t target) bool { return t.ours == this || t.theirs == this })
				if c.only.has(work) && c.systems.has(system) && (needed || !quick && work != workFailover) {
					group = append(group, this)
				}
			}
			if len(group) > 0 {
				groups = append(groups, group)
			}
		}
	}
	// A node that was killed may be slow for a while, so that comes last.
	slices.SortStableFunc(groups, func(a, b []cell) int { return orderOf(a[0]) - orderOf(b[0]) })
	return groups
}

func orderOf(c cell) int {
	switch c.Work {
	case workFailover:
		return 2
	case workCAS, workHTTP:
		return 0
	}
	return 1
}
