package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// maxIDBytes bounds a messageId and a contextId.
	maxIDBytes       = 256
	uploadChunkBytes = 256 << 10
)

func (a *agent) SendMessage(ctx context.Context, req *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	defer a.reply.keepOpen(ctx)()
	id, historyLength, err := a.accept(ctx, req)
	if err != nil {
		return nil, err
	}
	if req.Config != nil && req.Config.ReturnImmediately {
		task, refusal := a.getTask(ctx, id, historyLength)
		return task, interrupted(id, refusal)
	}
	for {
		if refusal := a.awaitStop(ctx, id); refusal != nil {
			return nil, interrupted(id, refusal)
		}
		task, refusal := a.getTask(ctx, id, historyLength)
		// The task may have gone on since the wait ended, as when its question has expired.
		if refusal != nil || task.Status.State.Terminal() || task.Status.State == a2a.TaskStateInputRequired {
			return task, interrupted(id, refusal)
		}
	}
}

// awaitStop returns once a task has ended or needs input.
func (a *agent) awaitStop(ctx context.Context, id uint64) *api.Error {
	for seen := uint64(0); ; {
		view, refusal := a.awaitChange(ctx, id, seen, math.MaxUint64)
		if refusal != nil || awaitsCaller(view.Task.State) {
			return refusal
		}
		seen = view.Task.Revision
	}
}

func (a *agent) SendStreamingMessage(ctx context.Context, req *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		id, historyLength, err := a.accept(ctx, req)
		if err != nil {
			yield(nil, err)
			return
		}
		(&stream{agent: a, id: id, yield: yield}).run(ctx, historyLength)
	}
}

// interrupted tells a caller whose task was stored how to find it again. It returns nil for nil.
func interrupted(id uint64, refusal *api.Error) error {
	if isTransient(refusal) {
		refusal = refuse.With(refusal.Reason, "task %d is stored, and this node cannot follow it now; get it or subscribe to it on any node", id)
	}
	return asA2A(refusal)
}

// accept stores a message as a new task or as the answer to a task's question, and returns the task's id.
func (a *agent) accept(ctx context.Context, req *a2a.SendMessageRequest) (id uint64, historyLength uint32, _ error) {
	c := a.content
	a.content = content{}
	defer a.releaseBody()
	config := cmp.Or(req.Config, &a2a.SendMessageConfig{})
	if config.PushConfig != nil {
		return 0, 0, errNoPush
	}
	historyLength, badLength := historyLengthOf(config.HistoryLength, wholeHistory)
	if refusal := cmp.Or(checkMessage(req.Message), c.refusal, badLength); refusal != nil {
		return 0, 0, asA2A(refusal)
	}
	id, refusal := a.store(ctx, req, c)
	switch {
	case refusal.GetReason() == api.ReasonKeyReused:
		refusal = refuse.With(refusal.Reason, "messageId %s was first used for another message; give this one a new id", refuse.Quote(req.Message.ID))
	case isTransient(refusal):
		refusal = refuse.With(refusal.Reason, "the message may or may not be stored, so send it again with the same messageId (%s)", refusal.Message)
	}
	return id, historyLength, asA2A(refusal)
}

func checkMessage(message *a2a.Message) *api.Error {
	switch {
	case message == nil:
		return refuse.Invalid("the request has no message")
	case message.ID == "":
		return refuse.Invalid("the message has no messageId; give each message its own, such as a UUID")
	case len(message.ID) > maxIDBytes, len(message.ContextID) > maxIDBytes:
		return refuse.With(api.ReasonTooLarge, "a messageId or a contextId has at most %d bytes", maxIDBytes)
	case strings.ContainsRune(message.ContextID, 0):
		// A script gets its context in an environment variable, which cannot hold one.
		return refuse.Invalid("a contextId must not hold a NUL character")
	}
	return nil
}

func (a *agent) store(ctx context.Context, req *a2a.SendMessageRequest, c content) (id uint64, refusal *api.Error) {
	message := req.Message
	if message.TaskID != "" {
		id, refusal = parseTaskID(message.TaskID)
		if refusal != nil {
			return 0, refusal
		}
	}
	var uploads []uint64
	defer func() {
		// After an unknown outcome the command may still need them. They expire by themselves.
		if refusal != nil && !isTransient(refusal) {
			a.cancelUploads(ctx, uploads)
		}
	}()
	var attachments []*api.Attachment
	for _, f := range c.files {
		var uploaded api.UploadAttachmentResponse
		refusal = a.upload(ctx, f.data, &uploaded)
		uploads = append(uploads, uploaded.UploadId)
		if refusal != nil {
			return 0, refusal
		}
		attachments = append(attachments, &api.Attachment{Name: f.name, ContentType: f.contentType, Digest: uploaded.Digest})
	}

	// A caller may pass one message on to several agents, so the key names the recipient.
	key := "a2a:" + a.recipient() + "/" + message.ID
	meta := &api.Meta{IdempotencyKey: key}
	if message.TaskID != "" {
		return id, a.call(ctx, &store.AnswerA2ATaskRequest{
			Meta: meta, Recipient: a.recipient(), TaskId: id, CallerMessageId: message.ID,
			CorrelationId: a.correlationID(message.ContextID), Text: c.body, Attachments: attachments,
		}, &store.AnswerA2ATaskResponse{})
	}
	// A new context is named after the key, so that the message is the same when it is sent again.
	sum := sha256.Sum256([]byte(key))
	sent := &api.SendResponse{}
	refusal = a.call(ctx, &api.SendRequest{
		Meta: meta, To: []string{a.recipient()}, Work: true, Body: c.body, ContentType: c.contentType, Attachments: attachments,
		CorrelationId: a.correlationID(cmp.Or(message.ContextID, fmt.Sprintf("%x", sum[:16]))), Headers: a.headersOf(req),
	}, sent)
	return sent.MessageId, refusal
}

// correlationID begins with the caller's name, so that two callers who choose the same contextId share nothing.
// It returns "" for "".
func (a *agent) correlationID(contextID string) string {
	if contextID == "" {
		return ""
	}
	return a.caller + "/" + contextID
}

// contextIDOf gives a context of its own to a task that was sent through the API with no correlation id.
func contextIDOf(view *store.GetA2ATaskResponse) string {
	return cmp.Or(strings.TrimPrefix(view.Task.CorrelationId, view.Task.Caller+"/"), fmt.Sprint(view.DeliveryId))
}

func (a *agent) headersOf(req *a2a.SendMessageRequest) map[string]string {
	headers := map[string]string{wire.A2AMessageID: req.Message.ID}
	addJSON := func(name string, length int, value any) {
		if length > 0 {
			// The value came from JSON, so it can be encoded.
			text, _ := json.Marshal(value)
			headers[name] = string(text)
		}
	}
	addJSON("a2a-metadata", len(req.Message.Metadata), req.Message.Metadata)
	addJSON("a2a-request-metadata", len(req.Metadata), req.Metadata)
	addJSON("a2a-reference-task-ids", len(req.Message.ReferenceTasks), req.Message.ReferenceTasks)
	for _, name := range []string{wire.TraceParent, wire.TraceState} {
		if value := strings.Join(a.req.Header.Values(name), ","); value != "" {
			headers[name] = strings.ToValidUTF8(value, "")
		}
	}
	return headers
}

// upload leaves the reply to its last chunk in uploaded.
func (a *agent) upload(ctx context.Context, data []byte, uploaded *api.UploadAttachmentResponse) *api.Error {
	for offset := 0; uploaded.Digest == ""; offset += uploadChunkBytes {
		end := min(offset+uploadChunkBytes, len(data))
		refusal := a.call(ctx, &api.UploadAttachmentRequest{
			Meta: &api.Meta{IdempotencyKey: rand.Text()}, UploadId: uploaded.UploadId,
			Offset: uint64(offset), Data: data[offset:end], Last: end == len(data),
		}, uploaded)
		if refusal != nil {
			return refusal
		}
	}
	return nil
}

func (a *agent) cancelUploads(ctx context.Context, ids []uint64) {
	for _, id := range ids {
		// If this fails, the upload expires.
		_ = a.call(ctx, &api.CancelUploadRequest{UploadId: id}, &api.CancelUploadResponse{})
	}
}
