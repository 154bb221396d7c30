package cluster

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// confirmLimit is how long reads wait for heartbeats before they take an entry instead.
	confirmLimit = 20 * time.Millisecond
	// confirmRest then spares a cluster with slow links that wait.
	confirmRest = time.Second
)

// confirmer proves that this node still leads, with no write to any disk. Raft's
// VerifyLeader cannot: it counts non-voters, and replies that were sent before it was called.
type confirmer struct {
	// asked holds the ids of the voters that have yet to answer, so that a frozen one is asked once.
	asked    sync.Map
	timedOut time.Time
}

// confirm reports whether most voters were still in this term at some time after it was called.
// If so, no later leader had been elected when it was.
func (c *confirmer) confirm(p *peers, self raft.ServerID, term uint64, servers map[string]raft.Server) bool {
	if time.Since(c.timedOut) < confirmRest {
		return false
	}
	voters, agreed, answers := 0, 0, make(chan bool, len(servers))
	for _, server := range servers {
		if server.Suffrage != raft.Voter {
			continue
		}
		if voters++; server.ID == self {
			answers <- p.leadsIn(term)
		} else if _, busy := c.asked.LoadOrStore(server.ID, true); busy {
			answers <- false
		} else {
			go func() {
				follows := p.isFollowedBy(server, self, term)
				c.asked.Delete(server.ID)
				answers <- follows
			}()
		}
	}
	timer := time.NewTimer(confirmLimit)
	defer timer.Stop()
	for left := voters; left > 0 && agreed <= voters/2; left-- {
		select {
		case follows := <-answers:
			if follows {
				agreed++
			}
		case <-timer.C:
			c.timedOut = time.Now()
			return false
		}
	}
	return agreed > voters/2
}

// isFollowedBy sends a heartbeat of its own.
func (p *peers) isFollowedBy(server raft.Server, id raft.ServerID, term uint64) bool {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(id), Addr: p.EncodePeer(id, p.LocalAddr())}
	var answer raft.AppendEntriesResponse
	return !p.of(server.ID).down &&
		p.AppendEntries(server.ID, server.Address, &raft.AppendEntriesRequest{RPCHeader: header, Term: term}, &answer) == nil &&
		answer.Success && answer.Term == term
}
