package raftnet

import (
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// maxAppendEntries is how many entries Raft reads for an append. It is small, because one entry can hold megabytes.
	maxAppendEntries = 16
	// maxCatchUpEntries is how many an append may be extended to. A follower answers nothing else until it has queued them all.
	maxCatchUpEntries = 256
	// maxAppendBytes is where an append is cut, so that a slow link can carry it within RPCTimeout.
	maxAppendBytes = 2 << 20
	reconnectPoll  = 20 * time.Millisecond
)

var errSteppingDown = errors.New("this node is giving up the lead")

// AppendEntries sends Raft's append or heartbeat. A heartbeat waits for as long as appends do its job.
func (t *Transport) AppendEntries(
	id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse,
) error {
	if isHeartbeat(req) {
		waited := t.heartbeats.wait(t.ctx, string(id))
		// A late heartbeat must not make a follower wait for a leader that has stepped down.
		if waited && !t.LeadsIn(req.Term) {
			return errSteppingDown
		}
	}
	return t.send(id, target, req, resp)
}

// send sends an append or a heartbeat at once, and records what the answer shows of the follower.
func (t *Transport) send(
	id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse,
) error {
	if req.Term == t.mutedTerm.Load() {
		return errSteppingDown
	}
	matched := t.followers.of(string(id), req.Term).matched
	// req itself is changed, because Raft reads from it how far the follower has got.
	if len(req.Entries) == maxAppendEntries && req.PrevLogEntry == matched {
		req.Entries = t.extend(req.Entries, req.Term)
	}
	req.Entries = withinBytes(req.Entries, maxAppendBytes)
	heartbeat := isHeartbeat(req)
	reached := req.PrevLogEntry + uint64(len(req.Entries))
	sent := *req
	// A follower commits up to its own last entry, which may be a deposed leader's if it is past those sent.
	// Nor may it commit an entry that this node has yet to sync.
	sent.LeaderCommitIndex = t.config.Store.SyncedIndex(min(req.LeaderCommitIndex, reached))
	goal := req.LeaderCommitIndex
	if r := t.raft.Load(); r != nil {
		// The commit index will not do: it is 0 on a leader that has just restarted.
		goal = r.LastIndex()
	}
	err := t.NetworkTransport.AppendEntries(id, target, &sent, resp)
	caughtUp := !heartbeat && resp.Success && reached+maxAppendEntries >= goal
	t.recordHealth(string(id), err, caughtUp)
	if err != nil {
		if !heartbeat {
			t.awaitReconnect(string(id), target, req.Term)
		}
		return err
	}
	if resp.Term == req.Term && resp.LastLog < matched {
		t.stepDownIfUncommitted(string(id), req.Term, matched)
	}
	// An answer that was already on its way must not complete a quorum either.
	if req.Term == t.mutedTerm.Load() {
		return errSteppingDown
	}
	if !heartbeat {
		t.recordAppend(string(id), req, resp, caughtUp)
	}
	if !heartbeat && resp.Success {
		t.pace(string(id), len(req.Entries) == 0 && sent.LeaderCommitIndex == goal)
	}
	return nil
}

// extend adds the entries that follow, for a follower that is behind. Only one append is in flight, so with Raft's few entries
// in each, a distant follower could never catch up with a busy leader.
func (t *Transport) extend(entries []*raft.Log, term uint64) []*raft.Log {
	if !t.LeadsIn(term) {
		return entries
	}
	extended, size := entries, 0
	for _, entry := range entries {
		size += len(entry.Data)
	}
	last := min(t.raft.Load().LastIndex(), entries[0].Index+maxCatchUpEntries-1)
	for index := entries[len(entries)-1].Index + 1; index <= last && size < maxAppendBytes; index++ {
		entry, err := t.config.Store.Entry(index)
		if err != nil {
			// Raft reads that entry next, and deals with the error.
			break
		}
		extended = append(extended, entry)
		size += len(entry.Data)
	}
	// If this node has been deposed meanwhile, another leader may have replaced the entries that were read.
	if !t.LeadsIn(term) {
		return entries
	}
	return extended
}

// withinBytes returns the longest prefix that fits in a limit, and at least one entry.
func withinBytes(entries []*raft.Log, limit int) []*raft.Log {
	for i, entry := range entries {
		limit -= len(entry.Data)
		if limit < 0 && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

func (t *Transport) recordAppend(id string, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse, caughtUp bool) {
	if !resp.Success {
		t.followers.update(id, req.Term, func(f *follower) { f.needs = min(req.PrevLogEntry, resp.LastLog) })
		return
	}
	end := raftstore.Position{Term: req.PrevLogTerm, Index: req.PrevLogEntry}
	if len(req.Entries) > 0 {
		end = raftstore.PositionOf(req.Entries[len(req.Entries)-1])
	}
	t.config.Store.Marks.Raise(id, raftstore.Mark{Term: req.Term, Log: end})
	t.followers.update(id, req.Term, func(f *follower) {
		f.matched, f.needs = max(f.matched, end.Index), end.Index
		if caughtUp {
			f.catchingUp, f.tooSlow = false, false
		}
	})
}

// stepDownIfUncommitted is called when a node has lost entries that it acknowledged, up to matched. Raft never lowers
// a match index within a term, so it would count them towards a quorum. If any has yet to commit, this node steps down.
func (t *Transport) stepDownIfUncommitted(id string, term, matched uint64) {
	if !t.LeadsIn(term) {
		return
	}
	server, isMember := t.Servers()[id]
	if !isMember || server.Suffrage != raft.Voter || matched <= t.raft.Load().CommitIndex() {
		return
	}
	before := t.mutedTerm.Swap(term)
	if before != term {
		t.config.Logger.Warn("a node has lost entries that it acknowledged, so this node gives up the lead", "node", t.config.NameOf(id))
	}
}

// StepDownAfter makes this node stop sending in a term, from when the limit has passed until stop is called.
func (t *Transport) StepDownAfter(limit time.Duration, term uint64) (stop func()) {
	muted := make(chan struct{})
	timer := time.AfterFunc(limit, func() {
		defer close(muted)
		t.config.Logger.Warn("an entry has not committed, so this node gives up the lead; check the network", "after", limit)
		t.mutedTerm.Store(term)
	})
	return func() {
		if !timer.Stop() {
			<-muted
			t.mutedTerm.Store(0)
		}
	}
}

// InstallSnapshot sends a snapshot, and records that the follower will need the entries after it.
func (t *Transport) InstallSnapshot(
	id raft.ServerID, target raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader,
) error {
	t.followers.update(string(id), req.Term, func(f *follower) { f.needs, f.catchingUp = req.LastLogIndex, true })
	err := t.NetworkTransport.InstallSnapshot(id, target, req, resp, data)
	if err != nil || !resp.Success {
		// Raft starts again from its latest snapshot.
		t.followers.update(string(id), req.Term, func(f *follower) { f.catchingUp = false })
	}
	// The failure is not recorded as health: a node with a full disk fails every snapshot, and is not down.
	if err != nil {
		t.awaitReconnect(string(id), target, req.Term)
	}
	return err
}

// awaitReconnect delays the report of a failure to Raft until the follower answers a heartbeat. Raft backs off further
// at each failure, up to ten seconds, and heartbeats do not reset that.
func (t *Transport) awaitReconnect(id string, target raft.ServerAddress, term uint64) {
	for t.healthOf(id).down && t.LeadsIn(term) && t.Servers()[id].Address == target {
		sleep.For(t.ctx, reconnectPoll)
	}
}
