package transport_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// A gRPC frame begins with a byte of flags and its length in four.
const frameHeadBytes = 5

// FuzzPipeline requires that a stream's calls are each answered once, or the stream
// refused with a reason, and that the node goes on serving.
func FuzzPipeline(f *testing.F) {
	cluster := testcluster.Start(f, testcluster.Options{Nodes: 1})
	// An agent's token, so that no input can change the cluster's nodes or limits.
	c := newCaller(f, cluster, cluster.Nodes[0], cluster.AddAgent("a"))
	call := func(id uint64, operation string, request proto.Message) *api.PipelineCall {
		return &api.PipelineCall{Id: id, Operation: operation, Request: []byte(encode(f, request))}
	}
	frame := func(calls ...*api.PipelineCall) []byte {
		data := encode(f, &api.PipelineRequest{Calls: calls})
		return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(data))), data...)
	}
	get := call(1, "Get", &api.GetRequest{Key: "k"})
	put := frame(call(2, "Put", &api.PutRequest{Key: "k", Value: "v", Parent: new(uint64)}))
	wait := call(3, "Take", &api.TakeRequest{Queue: "empty", Wait: durationpb.New(time.Minute)})
	for _, body := range [][]byte{
		nil, frame(), slices.Concat(put, frame(get, get)), frame(wait), frame(wait, &api.PipelineCall{Id: 3, Cancel: true}),
		frame(call(4, "Send", &api.SendRequest{To: []string{"a"}, Work: true}), call(5, "Take", &api.TakeRequest{})),
		frame(&api.PipelineCall{Operation: "Join"}, &api.PipelineCall{Id: 6, Operation: "Put", Request: []byte{0xff}}),
		frame(&api.PipelineCall{Operation: "GetCaller", Credential: []byte("another's")}),
		put[:3], put[:frameHeadBytes], put[:len(put)-1], slices.Concat(frame(get), []byte{0, 0, 0, 0, 1, 0xff}),
		slices.Concat([]byte{1}, put[1:]), slices.Concat([]byte{0x80}, put[1:]), {0, 0xff, 0xff, 0xff, 0xff},
	} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if asked, waits, whole := callsIn(body); waits {
			hangUpOn(t, c, body)
		} else {
			checkAnswers(t, c, body, asked, whole)
		}
		if _, err := cluster.Operator.Put(t.Context(), &api.PutRequest{Key: rand.Text(), Parent: new(uint64)}); err != nil {
			t.Fatalf("the node no longer serves: %v", err)
		}
	})
}

// eachFrame decodes frames into message until one is bad, and reports whether none was.
func eachFrame(body []byte, message proto.Message, visit func()) (whole bool) {
	for len(body) >= frameHeadBytes {
		flags, size, rest := body[0], uint64(binary.BigEndian.Uint32(body[1:])), body[frameHeadBytes:]
		// Connect lets an empty frame say that it is compressed.
		plain := flags == 0 || flags == 1 && size == 0
		if !plain || size > uint64(len(rest)) || proto.Unmarshal(rest[:size], message) != nil {
			return false
		}
		visit()
		body = rest[size:]
	}
	return len(body) == 0
}

func callsIn(body []byte) (ids []uint64, waits, whole bool) {
	var frame api.PipelineRequest
	whole = eachFrame(body, &frame, func() {
		for _, call := range frame.Calls {
			if !call.Cancel {
				r, refusal := fsm.Prepare(call.Operation, nil, call.Request)
				ids, waits = append(ids, call.Id), waits || refusal == nil && r.Wait > 0
			}
		}
	})
	return ids, waits, whole
}

// hangUpOn leaves a stream early, since its answers could take a minute.
func hangUpOn(t *testing.T, c caller, body []byte) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	req := c.request(t, "Pipeline", string(body)).WithContext(ctx)
	req.Header.Set("Content-Type", "application/grpc")
	if res, err := c.http2.Do(req); err == nil {
		_, _ = io.Copy(io.Discard, res.Body)
		res.Body.Close()
	}
}

func checkAnswers(t *testing.T, c caller, body []byte, unanswered []uint64, whole bool) {
	req := c.request(t, "Pipeline", string(body))
	req.Header.Set("Content-Type", "application/grpc")
	a := send(t, c.http2, req)
	var frame api.PipelineResponse
	if !eachFrame([]byte(a.body), &frame, func() {
		for _, reply := range frame.Replies {
			i := slices.Index(unanswered, reply.Id)
			refused := reply.Error.GetReason() != "" && reply.Error.Message != ""
			if i < 0 || refused == (len(reply.Response) > 0) {
				t.Fatalf("got %v, with calls %v unanswered", reply, unanswered)
			}
			unanswered = slices.Delete(unanswered, i, i+1)
		}
	}) {
		t.Fatalf("the answer is not whole frames: %q", a.body)
	}
	ended := a.header.Get("Grpc-Status") == "0"
	if ended != whole || ended && len(unanswered) > 0 || !ended && a.header.Get("Ruche-Reason") == "" {
		t.Fatalf("a body (whole: %v) ended in %v, with calls %v unanswered", whole, a.header, unanswered)
	}
}
