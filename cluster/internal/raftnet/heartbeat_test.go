package raftnet

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/sleep"
)

func TestHeartbeatsWaitOnlyWhileAppendsSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gates heartbeatGates
		start := time.Now()
		gates.hold("a", heartbeatHold)
		go func() {
			for range 10 {
				time.Sleep(2 * emptyAppendInterval)
				gates.hold("a", heartbeatHold)
			}
		}()
		if gates.wait(t.Context(), "b") {
			t.Error("another follower's heartbeat waited")
		}
		gates.wait(t.Context(), "a")
		if waited := time.Since(start); waited != 20*emptyAppendInterval+heartbeatHold {
			t.Errorf("the heartbeat waited for %v", waited)
		}
		if gates.wait(t.Context(), "a") {
			t.Error("the next heartbeat waited too")
		}
	})
}

func TestAppendsPauseOnlyWhileTheLogIsIdleAndAnEntryEndsThePause(t *testing.T) {
	s := openStore(t, t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		p := &Transport{ctx: t.Context(), config: Config{Store: s}}
		index := uint64(0)
		store := func() {
			index++
			if err := s.StoreLogs([]*raft.Log{{Index: index, Term: 1}}); err != nil {
				t.Error(err)
			}
		}
		expect := func(when string, upToDate bool, want time.Duration) {
			start := time.Now()
			p.pace("a", upToDate)
			if paused := time.Since(start); paused != want {
				t.Errorf("%s, the pause was %v", when, paused)
			}
		}
		store()
		expect("after an entry", true, 0)
		time.Sleep(idleAfter)
		expect("for a follower that is behind", false, 0)
		expect("on an idle log", true, sleep.UntilTick(idleTick))
		time.AfterFunc(time.Millisecond, store)
		expect("when an entry came", true, time.Millisecond)
		p.heartbeats.wait(t.Context(), "a")
	})
}

func TestHeartbeatsResumeWhenAnAppendHangs(t *testing.T) {
	leader, follower := newLeader(t), newLoopback(t)
	r := bootstrap(t, leader, hclog.NewNullLogger(), 50*time.Millisecond,
		raft.Server{ID: "follower", Address: follower.LocalAddr(), Suffrage: raft.Nonvoter})
	// The fourth append gets no answer. The test ends only if heartbeats follow it.
	const answered = 3
	for appends, heartbeats := 0, 0; heartbeats < 3; {
		rpc := <-follower.NetworkTransport.Consumer()
		req := rpc.Command.(*raft.AppendEntriesRequest)
		if !isHeartbeat(req) {
			appends++
		} else if appends > answered {
			heartbeats++
		}
		if isHeartbeat(req) || appends <= answered {
			rpc.Respond(&raft.AppendEntriesResponse{Term: req.Term, Success: true, LastLog: r.LastIndex()}, nil)
		}
	}
}

func TestAPeerThatHangsUpIsReported(t *testing.T) {
	var hangUps atomic.Int64
	listener := newListener(t)
	defer listener.Close()
	stream := streamLayer{StreamLayer: openStream{listener}, onHangUp: func() { hangUps.Add(1) }}
	peer, err := stream.StreamLayer.Dial(raft.ServerAddress(listener.Addr().String()), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := stream.Accept()
	if err != nil {
		t.Fatal(err)
	}
	peer.Close()
	if _, err := conn.Read(make([]byte, 1)); err == nil || hangUps.Load() != 1 {
		t.Errorf("the read gave %v, after %d reports", err, hangUps.Load())
	}
}
