//go:build system

package transport_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// It is not parallel, since it measures the whole process.
func TestSystemACrowdGetsALargeMessageInBoundedMemory(t *testing.T) {
	const crowd = 1000
	c := testcluster.Start(t, steadyPair)
	tokens := c.AddGroup("crowd", crowd)
	fetch := encode(t, &api.FetchRequest{Wait: durationpb.New(time.Minute)})
	frame := encode(t, &api.PipelineRequest{Calls: []*api.PipelineCall{{Id: 1, Operation: "Fetch", Request: []byte(fetch)}}})
	nodes := []caller{newCaller(t, c, c.Nodes[0], ""), newCaller(t, c, c.Nodes[1], "")}
	for _, n := range nodes {
		// The client must not take in what the agents do not read.
		n.http2.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	}
	runtime.GC()
	before := heapBytes("live")

	// Nobody reads until the nodes have stopped making replies. Each has one try.
	mayRead := make(chan struct{})
	var agents sync.WaitGroup
	for i, token := range tokens {
		agents.Go(func() {
			agent := nodes[i%2]
			agent.token = token
			client, operation, kind, body := agent.http2, "Fetch", "application/grpc", enveloped(fetch)
			switch i % 5 {
			case 0:
				client, kind, body = agent.http1, "application/json", []byte(`{"wait": "60s"}`)
			case 1, 2:
				operation, body = "Pipeline", enveloped(frame)
			}
			res, err := post(t.Context(), &http.Client{Transport: client.Transport}, agent, operation, kind, bytes.NewReader(body))
			if err != nil {
				t.Error(err)
				return
			}
			defer res.Body.Close()
			<-mayRead
			start, _ := io.ReadAll(io.LimitReader(res.Body, 1<<10))
			if size, err := io.Copy(io.Discard, res.Body); len(start)+int(size) < mib {
				t.Errorf("%s by %s gave %q, %v, %v", operation, kind, start, err, res.Trailer)
			}
		})
	}
	_, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"group:crowd"}, Body: strings.Repeat("x", mib)})
	check(t, err)
	leader := c.Leader().Running
	c.Eventually("the replies to be paused", func() bool { return !leader.Replies().HasRoom("default") })
	time.Sleep(time.Second)
	runtime.GC()
	grown := heapBytes("live") - before
	t.Logf("the heap of two nodes and their callers grew by %d MiB", grown/mib)
	if grown > crowd*mib/2 {
		t.Errorf("the heap grew by %d MiB", grown/mib)
	}
	close(mayRead)
	agents.Wait()
	awaitNoUnsentReplies(c)
}

func enveloped(message string) []byte {
	return append(envelopeOf(len(message)), message...)
}

func TestSystemUnreadRepliesHoldUpNobodyElseOnAnyPath(t *testing.T) {
	for _, onLeader := range []bool{false, true} {
		for _, stale := range []bool{false, true} {
			t.Run(fmt.Sprintf("leader=%v,stale=%v", onLeader, stale), func(t *testing.T) { testUnreadReplies(t, onLeader, stale) })
		}
	}
}
