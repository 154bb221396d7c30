package transport_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const mib = 1 << 20

// longTimeout keeps a node from dropping a caller that a test has stalled.
const longTimeout = time.Hour

// steadyPair keeps its coordinator on a busy machine, since an election would end the calls under test.
var steadyPair = testcluster.Options{Nodes: 2, CallerTimeout: longTimeout, ElectionTimeout: 3 * time.Second}

// heapBytes returns those that are "live", or all the "allocs" so far.
func heapBytes(kind string) int {
	sample := []metrics.Sample{{Name: "/gc/heap/" + kind + ":bytes"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

func awaitNoUnsentReplies(c *testcluster.Cluster) {
	for _, n := range c.Nodes {
		c.Eventually("every reply to be released", func() bool { return n.Running.Replies().Held() == 0 })
	}
}

// post returns the response with its body unread.
func post(ctx context.Context, client *http.Client, c caller, operation, kind string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+service+operation, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", kind)
	req.Header.Set("Authorization", "Bearer "+c.token)
	return client.Do(req)
}

func envelopeOf(size int) []byte {
	return binary.BigEndian.AppendUint32([]byte{0}, uint32(size))
}

// stallReads asks for a large value many times on one stream, and reads nothing.
func stallReads(t *testing.T, c *testcluster.Cluster, n *testcluster.Node, count uint64, stale bool) *pipe {
	get := encode(t, &api.GetRequest{Key: "large", Stale: stale})
	var calls []*api.PipelineCall
	for id := range count {
		calls = append(calls, &api.PipelineCall{Id: id + 1, Operation: "Get", Request: []byte(get)})
	}
	return openPipe(t, newCaller(t, c, n, c.OperatorToken), calls...)
}

func putLarge(t *testing.T, c *testcluster.Cluster) {
	written, err := c.Operator.Put(t.Context(), &api.PutRequest{Key: "large", Value: strings.Repeat("x", mib), Parent: new(uint64)})
	check(t, err)
	for _, n := range c.Nodes {
		c.Eventually("the value", func() bool { return n.Running.Header().Revision >= written.Entry.Revision })
	}
}

// The crowd is only just large enough to fill the budgets, so that the race detector can afford it. The system test measures the memory.
func TestACrowdThatFillsTheReplyBudgetGetsItsMessage(t *testing.T) {
	t.Parallel()
	sendLargeToCrowd(t, 200)
}

// sendLargeToCrowd checks that each of many agents gets a large message whole, over every protocol and through both nodes.
// It returns how much the heap had grown while none of them was reading.
func sendLargeToCrowd(t *testing.T, crowd int) (grown int) {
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
	grown = heapBytes("live") - before
	close(mayRead)
	agents.Wait()
	awaitNoUnsentReplies(c)
	return grown
}

func enveloped(message string) []byte {
	return append(envelopeOf(len(message)), message...)
}

func TestUnreadRepliesHoldUpNeitherRenewalsNorNeighbours(t *testing.T) {
	testUnreadReplies(t, false, false, 300)
}

// These paths have only one node's budget to fill. The system test runs them with enough reads to check the memory too.
func TestUnreadRepliesHoldUpNobodyElseWhenTheyAreNotForwarded(t *testing.T) {
	t.Parallel()
	for _, path := range []struct{ onLeader, stale bool }{{false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("leader=%v,stale=%v", path.onLeader, path.stale), func(t *testing.T) {
			t.Parallel()
			testUnreadReplies(t, path.onLeader, path.stale, 90)
		})
	}
}

// testUnreadReplies stalls one caller's large reads on a follower or on the leader.
func testUnreadReplies(t *testing.T, onLeader, stale bool, reads uint64) {
	c := testcluster.Start(t, steadyPair)
	putLarge(t, c)
	mate, neighbour := c.AddAgent("mate"), c.AddNeighbour("neighbour")
	lease, err := c.Connect(mate).OpenLease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(5 * time.Minute)})
	check(t, err)
	leader := c.Leader()
	node := leader
	if !onLeader {
		node = c.Others(leader)[0]
	}
	stalled := stallReads(t, c, node, reads, stale)
	c.Eventually("the swarm to be paused", func() bool {
		return !node.Running.Replies().HasRoom("default") && (stale || !leader.Running.Replies().HasRoom("default"))
	})
	renewal := fmt.Sprintf(`{"meta": {"leaseId": %d}}`, lease.Lease.Id)
	newCaller(t, c, node, mate).post(t, "RenewLease", renewal).want(t, "lease.agent", "mate")
	put := fmt.Sprintf(`{%s, "key": %q, "parent": 0}`, once(t.Name()), t.Name())
	newCaller(t, c, node, neighbour).post(t, "Put", put).want(t, "entry.key", t.Name())
	for _, n := range c.Nodes {
		if held := n.Running.Replies().Held(); held > 128*mib {
			t.Errorf("%s holds %d MiB of replies", n.Name, held/mib)
		}
	}
	for answered := uint64(0); answered < reads; {
		frame, err := stalled.Receive()
		check(t, err)
		for _, reply := range frame.Replies {
			answered++
			if len(reply.Response) < mib {
				t.Fatalf("a read got %v", reply)
			}
		}
	}
	awaitNoUnsentReplies(c)
}

func TestAFollowerCancelsTheReadsOfACallerThatHasGone(t *testing.T) {
	const reads = 3000
	c := testcluster.Start(t, steadyPair)
	putLarge(t, c)
	leader := c.Leader()
	follower := c.Others(leader)[0]
	before := heapBytes("allocs")
	t.Run("caller", func(t *testing.T) {
		stallReads(t, c, follower, reads, false)
		c.Eventually("the swarm to be paused", func() bool { return !leader.Running.Replies().HasRoom("default") })
	})
	// This is behind all the others.
	newCaller(t, c, follower, c.OperatorToken).post(t, "Get", `{"key": "large"}`).want(t, "entry.key", "large")
	// To send a reply through a follower takes several copies of it.
	if allocated := heapBytes("allocs") - before; allocated > reads*mib {
		t.Errorf("the nodes allocated %d MiB", allocated/mib)
	}
}

func TestASwarmGoesOnOnceItsStuckCallerIsDropped(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: 12 * time.Second})
	putLarge(t, c)
	stallReads(t, c, c.Nodes[0], 300, false)
	c.Eventually("the swarm to be paused", func() bool { return !c.Nodes[0].Running.Replies().HasRoom("default") })
	newCaller(t, c, c.Nodes[0], c.OperatorToken).post(t, "Get", `{"key": "large"}`).want(t, "entry.key", "large")
	awaitNoUnsentReplies(c)
}

func TestLargeBodiesAreRefusedOnlyForTheSwarmThatSendsTooMany(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: longTimeout})
	flood, neighbour := newCaller(t, c, c.Nodes[0], c.AddAgent("flood")), newCaller(t, c, c.Nodes[0], c.AddNeighbour("neighbour"))
	large := `{"key": "k"}` + strings.Repeat(" ", mib)
	isRefused := func(c caller, body string) bool {
		return c.post(t, "Get", body).header.Get("Ruche-Reason") == api.ReasonOverloaded
	}
	t.Run("while they are half sent", func(t *testing.T) {
		const head = "POST %sGet HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s"
		for range 12 {
			dialRaw(t, c.Nodes[0].Clients.Addr(), fmt.Sprintf(head, service, flood.token, 4*mib, large))
		}
		c.Eventually("a refusal", func() bool { return isRefused(flood, large) })
		if isRefused(flood, `{"key": "k"}`) || isRefused(neighbour, large) {
			t.Error("a small request, or another swarm's, was refused")
		}
	})
	c.Eventually("room again", func() bool { return !isRefused(flood, large) })
}

func TestLargeFramesWaitForTheirSwarmsRoom(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: longTimeout})
	flood, neighbour := c.AddAgent("flood"), c.AddNeighbour("neighbour")
	get := []byte(encode(t, &api.GetRequest{Key: strings.Repeat("k", mib)}))
	sendLarge := func(token string) <-chan *api.PipelineReply {
		from := newCaller(t, c, c.Nodes[0], token)
		link, err := pipeline.Dial(t.Context(), from.http2, from.url, token)
		check(t, err)
		t.Cleanup(link.Close)
		replies := make(chan *api.PipelineReply, 1)
		link.Call(&api.PipelineCall{Operation: "Get", Request: get}, func(r *api.PipelineReply) { replies <- r })
		return replies
	}
	var halfSent []*io.PipeWriter
	for range 8 {
		from := newCaller(t, c, c.Nodes[0], flood)
		body, writer := io.Pipe()
		res, err := post(t.Context(), from.http2, from, "Pipeline", "application/grpc", body)
		check(t, err)
		defer res.Body.Close()
		// This is more than the buffers hold, so the node has begun to read it.
		_, err = writer.Write(append(envelopeOf(4*mib), make([]byte, 2*mib)...))
		check(t, err)
		halfSent = append(halfSent, writer)
	}
	waiting := sendLarge(flood)
	for range 3 {
		if reply := <-sendLarge(neighbour); reply.Error.GetHeader() == nil {
			t.Fatalf("the neighbour got %v", reply)
		}
	}
	if len(waiting) > 0 {
		t.Fatalf("a frame with no room was read, and gave %v", <-waiting)
	}
	for _, writer := range halfSent {
		check(t, writer.Close())
	}
	if reply := <-waiting; reply.Error.GetHeader() == nil {
		t.Fatalf("once there was room, the call got %v", reply)
	}
}

func TestANodeSendsOnlyAFewBackupsAtOnce(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: longTimeout})
	for i := range 8 {
		_, err := c.Operator.Put(t.Context(), &api.PutRequest{Key: fmt.Sprint(i), Value: strings.Repeat("x", mib), Parent: new(uint64)})
		check(t, err)
	}
	operator := newCaller(t, c, c.Nodes[0], c.OperatorToken)
	backups := connect.NewClient[api.BackupRequest, api.BackupResponse](
		bearer{operator}, operator.url+"/ruche.v1.AdminService/Backup", connect.WithGRPC())
	begin := func(ctx context.Context) string {
		stream, err := backups.CallServerStream(ctx, connect.NewRequest(&api.BackupRequest{}))
		check(t, err)
		stream.Receive()
		return rpcerror.Unwrap(stream.Err()).GetReason()
	}
	unread, hangUp := context.WithCancel(t.Context())
	if got := []string{begin(unread), begin(unread), begin(unread)}; got[0]+got[1] != "" || got[2] != api.ReasonOverloaded {
		t.Errorf("three backups gave %q", got)
	}
	hangUp()
	c.Eventually("a backup to begin", func() bool { return begin(t.Context()) == "" })
}
