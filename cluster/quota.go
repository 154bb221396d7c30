package cluster

import (
	"fmt"

	"github.com/ruchehq/ruche/fsm"
)

// AlarmPercent is how full a quota is when it raises an alarm.
const AlarmPercent = 90

// quota is one of a swarm's limits on what it stores.
type quota struct {
	name        string
	used, limit int64
	// remedy is empty for a quota that raises no alarm.
	remedy string
}

// quotasOf leaves out history at feature level 1, where it has no limit of its own.
func quotasOf(f fsm.SwarmStats) []quota {
	receipts := quota{"receipts", f.ReceiptBytes, f.ReceiptLimit, "shorten receipt-retention, or raise receipt-bytes"}
	if f.HistoryLimit == 0 {
		return []quota{{"state", f.StateBytes + f.HistoryBytes, f.StateLimit, ""}, receipts}
	}
	history := quota{"history", f.HistoryBytes, f.HistoryLimit, "purge jobs, queues or keys, shorten retention, or raise history-bytes"}
	return []quota{{"state", f.StateBytes, f.StateLimit, ""}, history, receipts}
}

// quotaAlarms are for the quotas that fill with time alone, since nothing is dropped early to make room.
func (n *Node) quotaAlarms() (alarms []string) {
	var swarms []fsm.SwarmStats
	n.replica.read(func(m fsm.Machine) { swarms = m.Stats() })
	for _, f := range swarms {
		for _, q := range quotasOf(f) {
			if percent := q.used * 100 / max(q.limit, 1); q.remedy != "" && percent >= AlarmPercent {
				alarms = append(alarms, fmt.Sprintf("swarm %s has used %d%% of its quota for %s, and takes no new data at 100%%; "+
					"%s (see: ruche admin limits --help)", f.Swarm, percent, q.name, q.remedy))
			}
		}
	}
	return alarms
}
