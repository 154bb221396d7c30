package transport

import (
	"bytes"
	"compress/gzip"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/fair"
)

func TestUnreadRenewalsCostOnlyTheirOwnAgent(t *testing.T) {
	b := newBudgets(fair.NewBudget(0))
	reply := cluster.Reply{Response: make([]byte, 100<<10)}
	renew := func(token string) outgoing {
		return b.reserveReply(inbound{swarm: "swarm", credential: []byte(token), renewal: true}, reply)
	}
	first, last := renew("deaf"), renew("deaf")
	for last.Err == nil && b.renewalReplies.Held() <= maxRenewalReplyBytes {
		last = renew("deaf")
	}
	// The lease was renewed, so the refusal must not say that nothing happened.
	if last.Err.GetApplied() != api.Applied_APPLIED_UNKNOWN {
		t.Fatalf("with %d bytes unread, a renewal gave %v", b.renewalReplies.Held(), last.Err)
	}
	first.release()
	for _, token := range []string{"deaf", "another"} {
		if got := renew(token); got.Err != nil || !got.urgent {
			t.Errorf("%s got %v", token, got.Err)
		}
	}
}

func TestASwarmsLargeRequestsAreDecodedOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgets(nil)
		began, finish := make(chan struct{}, 4), make(chan struct{})
		decode := func(swarm string, bytes int) {
			_ = b.decodeInTurn(t.Context(), swarm, bytes, func() *api.Error {
				began <- struct{}{}
				<-finish
				return nil
			})
		}
		go decode("flood", 1<<20)
		go decode("flood", 1<<20)
		go decode("flood", 100)
		go decode("neighbour", 1<<20)
		synctest.Wait()
		atOnce := len(began)
		close(finish)
		synctest.Wait()
		if atOnce != 3 || len(began) != 4 {
			t.Errorf("%d began at once, and %d in all", atOnce, len(began))
		}
	})
}

func TestPeekMetaAgreesWithDecoding(t *testing.T) {
	for _, metas := range [][]*api.Meta{
		{nil},
		{{Swarm: "a", Epoch: 300, IdempotencyKey: "k", Fences: []uint64{1}}},
		{{Swarm: "a", Epoch: 1}, {Epoch: 2}, {Call: &api.Call{Client: "c"}}},
	} {
		var payload []byte
		for _, meta := range metas {
			payload, _ = proto.MarshalOptions{}.MarshalAppend(payload, &api.PutRequest{Meta: meta, Key: "key", Parent: new(uint64)})
		}
		var want api.PutRequest
		if err := proto.Unmarshal(payload, &want); err != nil {
			t.Fatal(err)
		}
		if swarm, epoch := peekMeta(payload); swarm != want.Meta.GetSwarm() || epoch != want.Meta.GetEpoch() {
			t.Errorf("got %q and %d, want those of %v", swarm, epoch, want.Meta)
		}
	}
}

func TestACompressedRequestCountsAtItsInflatedSize(t *testing.T) {
	const size = 3 << 20
	var body bytes.Buffer
	writer := gzip.NewWriter(&body)
	if _, err := writer.Write(make([]byte, size)); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	b := newBudgets(nil)
	var refusal *api.Error
	admitted := 0
	for ; admitted <= maxBodyBytes/size; admitted++ {
		_, refusal = b.inflateBody(t.Context(), "flood", body.Bytes(), false, &reservation{})
		if refusal != nil {
			break
		}
	}
	if refusal.GetReason() != api.ReasonOverloaded || b.bodies.Held() != admitted*size {
		t.Fatalf("after %d requests, %d bytes are held, and the next got %v", admitted, b.bodies.Held(), refusal)
	}
	if _, refusal := b.inflateBody(t.Context(), "neighbour", body.Bytes(), false, &reservation{}); refusal != nil {
		t.Errorf("another swarm got %v", refusal)
	}
}
