package cluster

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// Raft compacts the log with no regard for followers. Under steady writes, one that takes long over a snapshot
// would find the entries after it gone, and need another, for ever. So a leader keeps the entries that a follower
// still needs. It keeps only so many bytes, or one stuck follower would fill its disk; past that it raises an alarm.

// catchUpFactor times the log that triggers a snapshot is the most that is kept for followers.
const catchUpFactor = 4

// followers is how far each follower has got under this node's lead.
type followers struct {
	mu   sync.Mutex
	term uint64
	byID map[raft.ServerID]follower
	// limit, if set, replaces the usual bound on the bytes that are kept.
	limit atomic.Int64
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

// update ignores news of an earlier term.
func (fs *followers) update(id raft.ServerID, term uint64, change func(*follower)) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if term < fs.term {
		return
	}
	if term > fs.term || fs.byID == nil {
		fs.term, fs.byID = term, map[raft.ServerID]follower{}
	}
	f := fs.byID[id]
	change(&f)
	fs.byID[id] = f
}

func (fs *followers) of(id raft.ServerID, term uint64) follower {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if term != fs.term {
		return follower{}
	}
	return fs.byID[id]
}

func (fs *followers) all() (term uint64, byID map[raft.ServerID]follower) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.term, maps.Clone(fs.byID)
}

// retainingLog is the log as Raft sees it. It lets limit shorten each deletion.
type retainingLog struct {
	raft.LogStore
	limit func(from, to uint64) uint64
}

func (l retainingLog) DeleteRange(from, to uint64) error {
	to = l.limit(from, to)
	if to < from {
		return nil
	}
	return l.LogStore.DeleteRange(from, to)
}

// limitCompaction returns the last entry of a range that may be deleted.
// A leader never truncates its log, so each of its deletions is a compaction.
func (n *Node) limitCompaction(from, to uint64) uint64 {
	term, byID := n.peers.followers.all()
	if !n.peers.leadsIn(term) {
		return to
	}
	servers, oldestNeeded := n.servers(), to+1
	for id, f := range byID {
		_, isMember := servers[string(id)]
		// A follower answers no heartbeat while it installs a snapshot, and one lost append must not cost it another.
		isThere := f.catchingUp || !n.peers.of(id).down
		if isMember && isThere {
			oldestNeeded = min(oldestNeeded, max(f.needs, from))
		} else {
			delete(byID, id)
		}
	}
	bound := n.catchUpBytes()
	oldestAllowed := n.storage.oldestWithin(oldestNeeded, to, bound)
	last := to
	for id, f := range byID {
		if needs := max(f.needs, from); needs >= oldestAllowed {
			last = min(last, needs-1)
			continue
		}
		n.peers.followers.update(id, term, func(f *follower) { f.tooSlow, f.catchingUp = true, false })
		if !f.tooSlow {
			n.log.Warn("a node is too slow to catch up, so the log that it needs is dropped; check its disk and network",
				"node", n.peers.nameOf(id), "limit_bytes", bound)
		}
	}
	return last
}

func (n *Node) catchUpBytes() int64 {
	if n.diskLow.Load() {
		return 0
	}
	if limit := n.peers.followers.limit.Load(); limit != 0 {
		return limit
	}
	return catchUpFactor * max(defaultSnapshotBytes, n.config.SnapshotBytes, n.replica.growth.lastSnapshotSize())
}

// oldestWithin returns where the longest end of a range starts that fits in so many bytes. It is to+1 if none does.
func (s *storage) oldestWithin(from, to uint64, bytes int64) uint64 {
	for index := to; index >= max(from, 1); index-- {
		var entry raft.Log
		err := s.read(index, &entry)
		bytes -= entryBytes + int64(len(entry.Data))
		// An entry that cannot be read is of no use to a follower.
		if err != nil || bytes < 0 {
			return index + 1
		}
	}
	return from
}

// isTooSlow means something only on the coordinator.
func (n *Node) isTooSlow(id string) bool {
	return n.peers.followers.of(raft.ServerID(id), n.raft.CurrentTerm()).tooSlow
}
