package raftnet

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
)

// Consumer gives Raft the requests that Serve has let through.
func (t *Transport) Consumer() <-chan raft.RPC {
	return t.toRaft
}

// Serve filters the inbound requests, one at a time, and passes them to Raft until the transport's context ends.
func (t *Transport) Serve() {
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			t.restoreTerm()
			switch req := rpc.Command.(type) {
			case *raft.InstallSnapshotRequest:
				t.filterSnapshot(rpc, req)
			case *raft.AppendEntriesRequest:
				t.config.Store.Marks.Raise(string(req.ID), markOfLeader(req))
				skipCheckOfSnapshotEnd(req, t.config.Store.Snapshots.Latest())
				t.deliver(rpc)
			case *raft.RequestPreVoteRequest:
				t.filterPreVote(rpc, req)
			case *raft.RequestVoteRequest:
				t.filterVote(rpc, req)
			case *raft.TimeoutNowRequest:
				t.filterTimeoutNow(rpc, req)
			default:
				t.deliver(rpc)
			}
		case term := <-t.vacantTerms:
			t.startElection(term)
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *Transport) deliver(rpc raft.RPC) {
	select {
	case t.toRaft <- rpc:
	case <-t.ctx.Done():
	}
}

// localHeader names no sender.
var localHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// inject gives Raft a request that no peer sent, and drops the answer.
func (t *Transport) inject(request any) {
	t.deliver(raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)})
}

// barrier returns once Raft has finished with every request delivered so far.
// Raft takes one request at a time, and ignores an append of term 0.
func (t *Transport) barrier() {
	t.inject(&raft.AppendEntriesRequest{RPCHeader: localHeader})
}

// filterSnapshot acknowledges and discards a snapshot that arrives after the entries it covers. Raft would take its
// configuration in place of a later one in the log, and so count votes against the wrong quorum.
func (t *Transport) filterSnapshot(rpc raft.RPC, req *raft.InstallSnapshotRequest) {
	r, store := t.raft.Load(), t.config.Store
	t.barrier()
	if req.Term == r.CurrentTerm() && store.HasCommitted(raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex}) {
		go func() {
			_, err := io.Copy(io.Discard, rpc.Reader)
			rpc.Respond(&raft.InstallSnapshotResponse{Term: req.Term, Success: true}, err)
		}()
		return
	}
	t.deliver(rpc)
	t.barrier()
	// Raft would go on with its old state, and the check above would acknowledge the leader's next attempt.
	if store.Snapshots.Latest().Index > r.AppliedIndex() {
		t.config.Fail(errors.New("a snapshot was stored and could not be loaded; start the node again"))
	}
}

// skipCheckOfSnapshotEnd removes an append's previous entry if that is the snapshot's last, which is known to match.
// Once an entry follows the snapshot, Raft looks for it only in the log. One lost reply would then make it refuse every append.
func skipCheckOfSnapshotEnd(req *raft.AppendEntriesRequest, snapshot raft.SnapshotMeta) {
	if req.PrevLogEntry == snapshot.Index && req.PrevLogTerm == snapshot.Term {
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
}

// markOfLeader returns what an append proves of its sender. A leader sends entries before it has synced them,
// so only those that it calls committed are sure to be on its disk.
func markOfLeader(req *raft.AppendEntriesRequest) raftstore.Mark {
	mark := raftstore.Mark{Term: req.Term, VoteTerm: req.Term}
	if req.PrevLogEntry <= req.LeaderCommitIndex {
		mark.Log = raftstore.Position{Term: req.PrevLogTerm, Index: req.PrevLogEntry}
	}
	for _, entry := range req.Entries {
		if entry.Index <= req.LeaderCommitIndex {
			mark.Log = raftstore.PositionOf(entry)
		}
	}
	return mark
}
