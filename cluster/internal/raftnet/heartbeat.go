package raftnet

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/sleep"
)

// Raft sends each follower two streams of requests: heartbeats, and appends, which go even when they are empty so that they
// carry the commit index. An append that succeeds does all that a heartbeat does. So heartbeats wait while appends succeed,
// which halves an idle cluster's requests. They resume when an append is slow, fails or is not sent. No answer is made up.
//
// Raft's interval for empty appends is fixed. So once the log is idle, and a follower knows that all of it has committed,
// the transport pauses before it gives Raft that follower's answer. A new entry ends the pause at once.

const (
	// emptyAppendInterval is Raft's CommitTimeout. With nothing to send, it appends after one to two times this.
	emptyAppendInterval = 50 * time.Millisecond
	// heartbeatHold is how long heartbeats wait after an append has succeeded. The next append is due before that.
	heartbeatHold = 3 * emptyAppendInterval
	// idleAfter is how long the log must be unchanged before appends pause.
	idleAfter = 2 * time.Second
	// idleTick is when the pauses end, for all followers together. Appends then come 200 to 300 ms apart.
	idleTick = 250 * time.Millisecond
)

// pace follows an append that succeeded. upToDate is set if the follower now knows that the whole log has committed.
func (t *Transport) pace(id string, upToDate bool) {
	var appended <-chan struct{}
	if upToDate {
		appended = t.config.Store.IdleFor(idleAfter)
	}
	if appended == nil {
		t.heartbeats.hold(id, heartbeatHold)
		return
	}
	pause := sleep.UntilTick(idleTick)
	t.heartbeats.hold(id, pause+heartbeatHold)
	select {
	case <-appended:
	case <-time.After(pause):
	case <-t.ctx.Done():
	}
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0
}

// heartbeatGates has a gate for each follower whose heartbeats must wait, by id.
type heartbeatGates struct {
	mu   sync.Mutex
	byID map[string]heartbeatGate
}

type heartbeatGate struct {
	// timer removes the gate and closes opened.
	timer  *time.Timer
	opened chan struct{}
}

// hold makes a follower's heartbeats wait for a time from now.
func (gs *heartbeatGates) hold(id string, d time.Duration) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gate, held := gs.byID[id]; held {
		// A timer that has just fired is left to open its gate.
		if gate.timer.Stop() {
			gate.timer.Reset(d)
		}
		return
	}
	if gs.byID == nil {
		gs.byID = map[string]heartbeatGate{}
	}
	opened := make(chan struct{})
	gs.byID[id] = heartbeatGate{opened: opened, timer: time.AfterFunc(d, func() {
		gs.mu.Lock()
		defer gs.mu.Unlock()
		delete(gs.byID, id)
		close(opened)
	})}
}

// wait returns once a follower needs a heartbeat, or ctx ends. It reports whether it had to wait.
func (gs *heartbeatGates) wait(ctx context.Context, id string) bool {
	gs.mu.Lock()
	gate, held := gs.byID[id]
	gs.mu.Unlock()
	if held {
		sleep.Until(ctx, gate.opened)
	}
	return held
}
