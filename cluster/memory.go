package cluster

import (
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	memoryEvery = 100 * time.Millisecond
	// Memory is low from lowPercent of the limit until use falls below roomyPercent. The rest
	// is for garbage, for calls in flight, and for what arrives before the coordinator has heard.
	lowPercent   = 70
	roomyPercent = 65
	// While memory is low, garbage is collected for about a twentieth of the time, with a pause within these bounds.
	collectShare      = 20
	leastCollectPause = 2 * time.Second
	mostCollectPause  = 10 * time.Second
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

// watchMemory keeps the cluster from taking data that one of its nodes would die of.
func (n *Node) watchMemory() {
	var nextCollection time.Time
	for ; n.ctx.Err() == nil; sleep.For(n.ctx, memoryEvery) {
		if n.config.Memory != nil {
			n.measureMemory()
		}
		n.memory.anyLow.Store(n.memory.low.Load() || n.roll.anyLowOnMemory())
		// A node that takes no data makes little garbage, so it would be minutes before a collection showed new room.
		start := time.Now()
		if n.memory.low.Load() && start.After(nextCollection) {
			n.config.Memory.Collect()
			nextCollection = time.Now().Add(min(max(collectShare*time.Since(start), leastCollectPause), mostCollectPause))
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
		percent = roomyPercent
	}
	return limit > 0 && used >= limit/100*percent
}

func (r *roll) anyLowOnMemory() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.heard {
		if h.isFresh() && h.MemoryLow {
			return true
		}
	}
	return false
}
