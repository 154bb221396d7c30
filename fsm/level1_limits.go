package fsm

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// At feature level 1, stateBytes covers finished records as well as live ones, and there is no historyBytes.

// level1Limits are the defaults of the first release.
func level1Limits() *store.Limits {
	l := defaultLimits()
	l.HistoryBytes, l.ReceiptBytes, l.RetentionNs, l.MinRetentionNs = 0, 1<<30, int64(7*day), int64(10*time.Minute)
	return l
}

// upgradedLimits gives each limit that still has its first default the present one. Those that an operator has changed stay.
func upgradedLimits(limits *store.Limits) *store.Limits {
	next, first, present := proto.CloneOf(limits), level1Limits(), defaultLimits()
	next.HistoryBytes = max(present.HistoryBytes, limits.StateBytes)
	if limits.ReceiptBytes == first.ReceiptBytes {
		next.ReceiptBytes = present.ReceiptBytes
	}
	if limits.RetentionNs == first.RetentionNs {
		next.RetentionNs = present.RetentionNs
	}
	if limits.MinRetentionNs == first.MinRetentionNs {
		next.MinRetentionNs = present.MinRetentionNs
	}
	return next
}

func (t *tx) checkQuotaAtLevel1(before usage) *api.Error {
	used := t.usage[t.swarm]
	return t.checkStateQuota(before.state+before.history, used.state+used.history,
		"cancel work, delete keys, resolve conflicts, or ask an operator to raise stateBytes")
}

func (m *machine) isHalfFullAtLevel1(swarm string) bool {
	return m.usage[swarm].state+m.usage[swarm].history > int64(m.limitsOf(swarm).StateBytes/2)
}
