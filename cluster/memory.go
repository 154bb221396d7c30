package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// memoryInterval is how often memory is measured while entries are being applied.
	memoryInterval = 100 * time.Millisecond
	// Memory is low from lowPercent of the limit until use falls below recoveredPercent. The rest
	// is for garbage, for calls in flight, and for what arrives before the coordinator has heard.
	lowPercent       = 70
	recoveredPercent = 65
	// While memory is low, garbage is collected for about a twentieth of the time, with a pause within these bounds.
	collectShare    = 20
	minCollectPause = 2 * time.Second
	maxCollectPause = 10 * time.Second
)

// Memory measures the process that a node runs in.
type Memory interface {
	// Usage returns the bytes in use as of the last garbage collection, and their limit, or 0 if there is none.
	Usage() (used, limit uint64)
	// Collect collects garbage now.
	Collect()
}

// memoryState is what a node knows of its own memory and of its members'.
type memoryState struct {
	used, limit atomic.Uint64
	// low is about this node. anyLow is about any member, since each holds all state.
	low, anyLow atomic.Bool
}

// watchMemory has new data refused before any node runs out of memory.
func (n *Node) watchMemory() {
	var nextCollection time.Time
	for range sleep.Rounds(n.ctx, n.memoryDue, memoryInterval) {
		if n.config.Memory != nil {
			n.measureMemory()
		}
		n.memory.anyLow.Store(n.memory.low.Load() || slices.ContainsFunc(n.reports.fresh(), (*store.Report).GetMemoryLow))
		// A node that takes no data makes little garbage, so it would be minutes before a collection showed the freed memory.
		start := time.Now()
		if n.memory.low.Load() && start.After(nextCollection) {
			n.config.Memory.Collect()
			nextCollection = time.Now().Add(min(max(collectShare*time.Since(start), minCollectPause), maxCollectPause))
		}
	}
}

func (n *Node) measureMemory() {
	used, limit := n.config.Memory.Usage()
	n.memory.used.Store(used)
	n.memory.limit.Store(limit)
	was := n.memory.low.Load()
	low := isMemoryLow(used, limit, was)
	n.memory.low.Store(low)
	if low && !was {
		n.log.Warn("memory is nearly full, so the cluster takes no new data; remove data or raise the limit", "used", used, "limit", limit)
	} else if was && !low {
		n.log.Info("memory has room again", "used", used, "limit", limit)
	}
}

func isMemoryLow(used, limit uint64, was bool) bool {
	percent := uint64(lowPercent)
	if was {
		percent = recoveredPercent
	}
	return limit > 0 && used >= limit/100*percent
}
