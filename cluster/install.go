package cluster

import (
	"io"

	"github.com/hashicorp/raft"
)

// Consumer gives Raft the requests that screen has let through.
func (p *peers) Consumer() <-chan raft.RPC {
	return p.screened
}

// screen closes two traps in how a follower's snapshot and log meet.
func (p *peers) screen(s *storage) {
	for {
		var rpc raft.RPC
		select {
		case rpc = <-p.NetworkTransport.Consumer():
		case <-p.ctx.Done():
			return
		}
		switch req := rpc.Command.(type) {
		case *raft.AppendEntriesRequest:
			s.snapshots.vouch(req)
		case *raft.InstallSnapshotRequest:
			// Raft would install one that comes late, take its list of nodes in place
			// of a later one in the log, and so count votes against the wrong quorum.
			if req.Term == p.term() && s.holds(req.LastLogIndex, req.LastLogTerm) {
				go func() {
					_, err := io.Copy(io.Discard, rpc.Reader)
					rpc.Respond(&raft.InstallSnapshotResponse{Term: req.Term, Success: true}, err)
				}()
				continue
			}
		}
		select {
		case p.screened <- rpc:
		case <-p.ctx.Done():
			return
		}
	}
}

// vouch spares an append the check of its previous entry, if that is the snapshot's last. Raft looks for it
// only in the log, so once an entry follows the snapshot, one lost reply would have it refuse every append.
func (sh *shelf) vouch(req *raft.AppendEntriesRequest) {
	if end := sh.end.Load(); end != nil && req.PrevLogEntry == end.Index && req.PrevLogTerm == end.Term {
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
}

func (p *peers) term() uint64 {
	return p.raft.Load().CurrentTerm()
}

// holds reports whether the log, or a snapshot, has an entry that has committed.
func (s *storage) holds(index, term uint64) bool {
	var entry raft.Log
	return s.read(index, &entry) == nil && entry.Term == term || s.snapshots.end.Load().Index >= index
}
