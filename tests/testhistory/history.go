// Package testhistory gives a cluster history of each kind, and checks later that all of it reads back.
// It uses only the public client.
package testhistory

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	name = "history"
	// bodyBytes is large enough for a body to be stored apart from its message.
	bodyBytes = 4 << 10
)

// History is what one agent has stored.
type History struct {
	t     *testing.T
	tasks []task
	// values maps each revision of one key to its value.
	values map[uint64]string
}

type task struct {
	sent     *api.SendRequest
	finished *api.Delivery
	// file is nil at feature level 1, where a task has neither an attachment nor output.
	file           []byte
	result, output string
}

// Store sends and finishes tasks under idempotency keys. At feature level 2, it also gives each task an attachment and
// output, and writes a key once for each. The client must act as an agent.
func Store(t *testing.T, c *client.Client, tasks, level int) *History {
	t.Helper()
	h, parent := &History{t: t, values: map[uint64]string{}}, uint64(0)
	lease := must(c.OpenLease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(time.Hour)}))(t).Lease
	for i := range tasks {
		h.tasks = append(h.tasks, h.runTask(c, lease.Id, fmt.Sprint(name, i), level))
		if level > 1 {
			value := rand.Text()
			parent = must(c.Put(t.Context(), &api.PutRequest{Key: name, Value: value, Parent: new(parent)}))(t).Entry.Revision
			h.values[parent] = value
		}
	}
	return h
}

func (h *History) runTask(c *client.Client, lease uint64, key string, level int) task {
	t, ctx := h.t, h.t.Context()
	k := task{result: rand.Text(), sent: &api.SendRequest{
		Meta: &api.Meta{IdempotencyKey: key}, To: []string{"queue:" + name}, Body: hex.EncodeToString(randomBytes(bodyBytes / 2)),
	}}
	if level > 1 {
		k.file, k.output = randomBytes(bodyBytes), rand.Text()
		uploaded := must(c.UploadAttachment(ctx, &api.UploadAttachmentRequest{Data: k.file, Last: true}))(t)
		k.sent.Attachments = []*api.Attachment{{Name: "file", Digest: uploaded.Digest}}
	}
	must(c.Send(ctx, proto.CloneOf(k.sent)))(t)
	d := must(c.Take(ctx, &api.TakeRequest{Meta: &api.Meta{LeaseId: lease}, Queue: name}))(t).Deliveries[0]
	if level > 1 {
		must(c.AppendOutput(ctx, &api.AppendOutputRequest{DeliveryId: d.Id, Fence: d.Fence, Text: k.output}))(t)
	}
	finish := &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: k.result}
	k.finished = must(c.Finish(ctx, finish))(t).Delivery
	return k
}

// randomBytes do not compress, so they fill most of the archive's files.
func randomBytes(count int) []byte {
	data := make([]byte, count)
	rand.Read(data)
	return data
}

// Check reads everything back. The client must act as the agent that stored it.
func (h *History) Check(c *client.Client) {
	t, ctx := h.t, h.t.Context()
	t.Helper()
	for _, k := range h.tasks {
		id := k.finished.MessageId
		got := must(c.GetMessage(ctx, &api.GetMessageRequest{MessageId: id}))(t)
		if d := got.Deliveries[0]; got.Message.Body != k.sent.Body || d.Result != k.result || d.State != k.finished.State {
			t.Fatalf("message %d reads back as %v", id, got)
		}
		if again := must(c.Send(ctx, proto.CloneOf(k.sent)))(t); !again.Header.Replayed || again.MessageId != id {
			t.Fatalf("message %d has lost its receipt: %v", id, again)
		}
		if k.file != nil {
			h.checkFileAndOutput(c, k)
		}
	}
	for revision, value := range h.values {
		if got := must(c.Get(ctx, &api.GetRequest{Key: name, Revision: revision}))(t); got.Entry.GetValue() != value {
			t.Fatalf("revision %d reads back as %v", revision, got)
		}
	}
}

func (h *History) checkFileAndOutput(c *client.Client, k task) {
	t, ctx, id := h.t, h.t.Context(), k.finished.MessageId
	file := must(c.ReadAttachment(ctx, &api.ReadAttachmentRequest{MessageId: id, Digest: k.sent.Attachments[0].Digest}))(t)
	if !bytes.Equal(file.Data, k.file) {
		t.Fatalf("the attachment of message %d has changed", id)
	}
	output := must(c.ReadOutput(ctx, &api.ReadOutputRequest{DeliveryId: k.finished.Id}))(t)
	if len(output.Chunks) != 1 || output.Chunks[0].Text != k.output {
		t.Fatalf("the output of message %d reads back as %v", id, output)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
