package raftnet

import "time"

// healthyFor is how long a follower counts as healthy after an append showed that it had caught up.
const healthyFor = time.Second

// health is what this node's appends and heartbeats have shown of another node.
type health struct {
	caughtUpAt time.Time
	// down is set if the last request failed.
	down bool
}

// recordHealth logs only a change, so that a dead node does not flood the log.
func (t *Transport) recordHealth(id string, err error, caughtUp bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.health[id]
	if err != nil {
		if !h.down && t.ctx.Err() == nil {
			t.config.Logger.Warn("a node does not answer", "node", t.config.NameOf(id), "error", err)
		}
		t.health[id] = health{down: true}
		return
	}
	if h.down {
		t.config.Logger.Info("a node answers again", "node", t.config.NameOf(id))
	}
	h.down = false
	if caughtUp {
		h.caughtUpAt = time.Now()
	}
	t.health[id] = h
}

func (t *Transport) healthOf(id string) health {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.health[id]
}

// CaughtUpAt returns when a follower last showed that it had caught up. Only a leader knows.
func (t *Transport) CaughtUpAt(id string) time.Time {
	return t.healthOf(id).caughtUpAt
}

// IsHealthy reports whether a follower has lately shown that it had caught up. Only a leader knows.
func (t *Transport) IsHealthy(id string) bool {
	return time.Since(t.CaughtUpAt(id)) < healthyFor
}
