package fsm

import (
	"cmp"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// maxOutputBytes bounds the output of a task, over all its attempts.
const maxOutputBytes = 64 << 20

// appendOutput emits no event and is no progress: a program can print while it is stuck.
func (t *tx) appendOutput(req *api.AppendOutputRequest) (*api.AppendOutputResponse, *api.Error) {
	if req.DeliveryId == 0 || req.Fence == 0 {
		return nil, refuse.Invalid("AppendOutput needs the deliveryId and the fence that Take returned")
	}
	d, err := t.findWork(req.DeliveryId)
	if err := cmp.Or(err, checkBytes("the text", req.Text, t.limits().BodyBytes, "append it in parts")); err != nil {
		return nil, err
	}
	if d.Fence != req.Fence || !t.holdsFence(req.Fence) {
		return nil, staleFence(req.Fence)
	}
	text, err := newOutput(req, d.OutputBytes-d.OutputBefore)
	if err != nil {
		return nil, err
	}
	if d.OutputBytes+uint64(len(text)) > maxOutputBytes {
		return nil, refuse.With(api.ReasonTooLarge, "a task's output holds at most %d bytes; attach the rest to its result", maxOutputBytes)
	}
	if text != "" {
		t.addsData = true
		t.output.Put(&store.Chunk{
			Swarm: t.swarm, Stream: d.Id, Offset: d.OutputBytes, Data: []byte(text), Attempt: d.Attempt, CreatedMs: t.root.WallMs,
		})
		d = copyDelivery(d)
		d.OutputBytes += uint64(len(text))
		t.deliveries.Put(d)
		t.wake(Topic{kind: topicRecord, id: d.Id})
	}
	return &api.AppendOutputResponse{Bytes: d.OutputBytes, AttemptBytes: d.OutputBytes - d.OutputBefore}, nil
}

// newOutput returns the part of a request's text that comes after what its attempt has already appended.
func newOutput(req *api.AppendOutputRequest, appended uint64) (string, *api.Error) {
	if req.AttemptOffset == nil {
		return req.Text, nil
	}
	if req.GetAttemptOffset() > appended {
		return "", refuse.Invalid("attemptOffset is %d, and this attempt has appended %d bytes; send the text in between first",
			req.GetAttemptOffset(), appended)
	}
	text := req.Text[min(appended-req.GetAttemptOffset(), uint64(len(req.Text))):]
	if text != "" && !utf8.RuneStart(text[0]) {
		return "", refuse.Invalid("the text does not continue the %d bytes that this attempt has appended; count in bytes of UTF-8", appended)
	}
	return text, nil
}

func (t *tx) readOutput(req *api.ReadOutputRequest) (*api.ReadOutputResponse, *api.Error) {
	d, err := t.findTask(req.DeliveryId)
	if err != nil {
		return nil, err
	}
	if req.Offset > d.OutputBytes {
		return nil, refuse.Invalid("offset is %d, and the output has %d bytes; pass a reply's nextOffset", req.Offset, d.OutputBytes)
	}
	response := &api.ReadOutputResponse{NextOffset: req.Offset, Bytes: d.OutputBytes, State: shownState(d)}
	t.eachChunk(t.output, d.Id, req.Offset, func(c *store.Chunk, start int) bool {
		for !utf8.RuneStart(c.Data[start]) && start > 0 {
			start--
		}
		if !t.fits(recordBytes + int64(len(c.Data)-start)) {
			return false
		}
		response.Chunks = append(response.Chunks, &api.OutputChunk{
			Offset: c.Offset + uint64(start), Text: string(c.Data[start:]), Attempt: c.Attempt, Time: showTime(c.CreatedMs),
		})
		response.NextOffset = endOf(c)
		return t.replyBytes < maxChunkBytes
	})
	response.Done = hasEnded(d) && response.NextOffset == d.OutputBytes
	if len(response.Chunks) == 0 && !response.Done {
		t.wait(Topic{kind: topicRecord, id: d.Id})
	}
	return response, nil
}

func (t *tx) dropOutput(d *store.Delivery) {
	if d.OutputBytes > 0 {
		t.startCleanup(&store.Cleanup{Kind: cleanupDropOutput, Target: formatID(d.Id), NextId: d.Id})
	}
}

func (t *tx) dropNextOutput(c *store.Cleanup) (done bool) {
	return !removeFirstWithin(t.output, streamPrefix(t.swarm, c.NextId))
}
