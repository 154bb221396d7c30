package raftnet

import (
	"maps"
	"sync"
)

// Raft compacts the log with no regard for followers. Under steady writes, one that takes long over a snapshot
// would find the entries after it gone, and need another, for ever. So a leader keeps the entries that a follower
// still needs. It keeps only so many bytes, or one stuck follower would fill its disk; past that it raises an alarm.

// followers is each follower's progress in the last term that this node led.
type followers struct {
	mu   sync.Mutex
	term uint64
	byID map[string]follower
}

type follower struct {
	// matched is Raft's match index: the last entry that the follower has acknowledged in this term.
	matched uint64
	// needs is the entry that the next append will follow. Raft reads its term from the log.
	needs uint64
	// catchingUp is set from the start of a snapshot until the follower has caught up, or needs another.
	catchingUp bool
	// tooSlow is set from when entries that it needs are dropped until it has caught up.
	tooSlow bool
}

// update ignores a change for an earlier term.
func (fs *followers) update(id string, term uint64, change func(*follower)) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if term < fs.term {
		return
	}
	if term > fs.term || fs.byID == nil {
		fs.term, fs.byID = term, map[string]follower{}
	}
	f := fs.byID[id]
	change(&f)
	fs.byID[id] = f
}

func (fs *followers) of(id string, term uint64) follower {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if term != fs.term {
		return follower{}
	}
	return fs.byID[id]
}

func (fs *followers) all() (term uint64, byID map[string]follower) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.term, maps.Clone(fs.byID)
}

// limitCompaction returns the last entry of a range that may be deleted.
// A leader never truncates its log, so each of its deletions is a compaction.
func (t *Transport) limitCompaction(from, to uint64) uint64 {
	term, byID := t.followers.all()
	if !t.LeadsIn(term) {
		return to
	}
	servers, oldestNeeded := t.Servers(), to+1
	for id, f := range byID {
		_, isMember := servers[id]
		// A follower answers no heartbeat while it installs a snapshot, and one lost append must not cost it another.
		isAlive := f.catchingUp || !t.healthOf(id).down
		if isMember && isAlive {
			oldestNeeded = min(oldestNeeded, max(f.needs, from))
		} else {
			delete(byID, id)
		}
	}
	bound := t.config.CatchUpBytes()
	oldestAllowed := t.config.Store.OldestWithin(oldestNeeded, to, bound)
	last := to
	for id, f := range byID {
		if needs := max(f.needs, from); needs >= oldestAllowed {
			last = min(last, needs-1)
			continue
		}
		t.followers.update(id, term, func(f *follower) { f.tooSlow, f.catchingUp = true, false })
		if !f.tooSlow {
			t.config.Logger.Warn("a node is too slow to catch up, so the log that it needs is dropped; check its disk and network",
				"node", t.config.NameOf(id), "limit_bytes", bound)
		}
	}
	return last
}

// IsTooSlow reports whether the entries that a follower needed to catch up were dropped. Only a leader knows.
func (t *Transport) IsTooSlow(id string) bool {
	return t.followers.of(id, t.raft.Load().CurrentTerm()).tooSlow
}
