package raftnet

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// confirmTimeout is how long Confirm waits for heartbeats.
	confirmTimeout = 20 * time.Millisecond
	// confirmPause is how long Confirm then fails at once, so that a cluster with slow links does not wait at every read.
	confirmPause = time.Second
)

// ReadIndex proves with a round of heartbeats that this node still leads, so that a read needs no log entry. Raft's
// VerifyLeader is not safe for that: it counts non-voters, and replies that were sent before it was called.
//
// Only one goroutine at a time may use it.
type ReadIndex struct {
	// inFlight holds the ids of the voters that have yet to answer, so that heartbeats to a frozen one do not pile up.
	inFlight   sync.Map
	timedOutAt time.Time
}

// Confirm reports whether a quorum of the servers were in this term at some time after it was called.
// If so, no later leader had been elected when it was called.
func (r *ReadIndex) Confirm(t *Transport, term uint64, servers map[string]raft.Server) bool {
	if time.Since(r.timedOutAt) < confirmPause {
		return false
	}
	voters, agreed, answers := 0, 0, make(chan bool, len(servers))
	for _, server := range servers {
		if server.Suffrage == raft.Voter {
			voters++
			r.ask(t, server, term, answers)
		}
	}
	timer := time.NewTimer(confirmTimeout)
	defer timer.Stop()
	for left := voters; left > 0 && agreed <= voters/2; left-- {
		select {
		case follows := <-answers:
			if follows {
				agreed++
			}
		case <-timer.C:
			r.timedOutAt = time.Now()
			return false
		}
	}
	return agreed > voters/2
}

// ask sends one voter's answer to a channel, now or later.
func (r *ReadIndex) ask(t *Transport, voter raft.Server, term uint64, answers chan<- bool) {
	if string(voter.ID) == t.config.Self {
		answers <- t.LeadsIn(term)
		return
	}
	_, busy := r.inFlight.LoadOrStore(voter.ID, true)
	if busy {
		answers <- false
		return
	}
	go func() {
		follows := t.heartbeat(voter, term)
		r.inFlight.Delete(voter.ID)
		answers <- follows
	}()
}

// heartbeat reports whether a server accepts this node as the leader of a term.
func (t *Transport) heartbeat(server raft.Server, term uint64) bool {
	if t.healthOf(string(server.ID)).down {
		return false
	}
	self := raft.ServerID(t.config.Self)
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(self), Addr: t.EncodePeer(self, t.LocalAddr())}
	var resp raft.AppendEntriesResponse
	err := t.send(server.ID, server.Address, &raft.AppendEntriesRequest{RPCHeader: header, Term: term}, &resp)
	return err == nil && resp.Success && resp.Term == term
}
