package raftnet

import (
	"net"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

type openStream struct {
	net.Listener
}

func (openStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

func TestOnlyMostVotersAskedAfreshConfirmALeader(t *testing.T) {
	const term, silent = 5, 0
	type member struct {
		suffrage raft.ServerSuffrage
		term     uint64
	}
	for name, test := range map[string]struct {
		members []member
		want    bool
	}{
		"two of three":         {[]member{{raft.Voter, term}, {raft.Voter, term}, {raft.Voter, silent}}, true},
		"one of three":         {[]member{{raft.Voter, term}, {raft.Voter, silent}, {raft.Voter, silent}}, false},
		"half":                 {[]member{{raft.Voter, term}, {raft.Voter, term + 1}}, false},
		"with non-voters":      {[]member{{raft.Voter, term}, {raft.Nonvoter, term}, {raft.Nonvoter, term}, {raft.Voter, silent}}, false},
		"most in a later term": {[]member{{raft.Voter, term}, {raft.Voter, term + 1}, {raft.Voter, term + 1}}, false},
	} {
		leader, servers := newLeader(t), map[string]raft.Server{}
		for i, m := range test.members {
			follower, id := newLoopback(t), string(rune('a'+i))
			servers[id] = raft.Server{Suffrage: m.suffrage, ID: raft.ServerID(id), Address: follower.LocalAddr()}
			go func() {
				for m.term != silent {
					select {
					case rpc := <-follower.NetworkTransport.Consumer():
						rpc.Respond(&raft.AppendEntriesResponse{Term: m.term, Success: m.term == term}, nil)
					case <-t.Context().Done():
						return
					}
				}
			}()
		}
		// A busy machine may miss the limit, and a late answer must not count for the next round.
		c, got := &ReadIndex{}, false
		for i := 0; !got && (i < 5 || test.want && i < 3000); i++ {
			time.Sleep(confirmTimeout / 2)
			c.timedOutAt = time.Time{}
			got = c.Confirm(leader, term, servers)
		}
		if got != test.want {
			t.Errorf("%s: confirmed is %v", name, got)
		}
	}
}
