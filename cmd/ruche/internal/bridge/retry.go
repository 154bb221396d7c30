package bridge

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// A model makes the same call twice for two reasons: it never got the reply, or it means to. A send
// or an assign is taken for a retry only if it is the very next call, or if the first had no answer.

const (
	// retryWindow covers the minute after which hosts give up on a call.
	retryWindow = 90 * time.Second
	// unansweredWindow is how long the key of a call that had no answer is kept for its retry.
	unansweredWindow = 10 * time.Minute
	// recentEvents is how far back a new bridge looks for the last message of the one before.
	recentEvents = 500
)

// sendHistory is what a bridge remembers in order to detect a retry.
type sendHistory struct {
	// calls counts the tool calls that have run.
	calls int
	// lastMessage was sent, or found to be repeated, in call number lastCall.
	lastMessage uint64
	lastCall    int
	// unanswered is keyed by content.
	unanswered map[string]unansweredSend
}

type unansweredSend struct {
	key  string
	work bool
	time time.Time
}

// sendOnce sends a message, unless the call is a retry. Then it returns the earlier message.
func (t *toolCall) sendOnce(req *api.SendRequest) (sent *api.SendResponse, earlier *message, err error) {
	content := keyFor(req)
	maps.DeleteFunc(t.unanswered, func(other string, u unansweredSend) bool {
		// After "Stop" and "Go", a second "Stop" must arrive even if the first did.
		overtaken := other != content && !u.work && !req.Work
		return overtaken || time.Since(u.time) > unansweredWindow
	})
	first, isRetry := t.unanswered[content]
	if !isRetry {
		earlier, err = t.justSent(req)
	}
	if earlier == nil && err == nil {
		sent, err = t.sendWithKey(req, content, cmp.Or(first.key, "mcp/"+rand.Text()))
	}
	if err == nil && isRetry && sent.Header.Replayed {
		earlier, err = t.find(sent.MessageId)
	}
	if err != nil {
		return nil, nil, err
	}
	t.lastMessage, t.lastCall = sent.GetMessageId(), t.calls
	if earlier != nil {
		t.lastMessage = earlier.Id
	}
	// A host drops the reply to a call that it cancelled.
	if t.ctx.Err() == nil {
		delete(t.unanswered, content)
	}
	return sent, earlier, nil
}

// sendWithKey keeps the key, so that a retry cannot send a second message whatever became of the first.
func (t *toolCall) sendWithKey(req *api.SendRequest, content, key string) (*api.SendResponse, error) {
	_, isRetry := t.unanswered[content]
	t.unanswered[content] = unansweredSend{key, req.Work, time.Now()}
	req.Meta = &api.Meta{LeaseId: t.lease, IdempotencyKey: key}
	sent, err := do(t, t.c.Send, req)
	if !isRetry && refusalIn(err).GetApplied() == api.Applied_APPLIED_NO {
		delete(t.unanswered, content)
	}
	return sent, err
}

// justSent returns the message of the previous call, if that was this same call and a task that it made is unfinished.
func (t *toolCall) justSent(req *api.SendRequest) (*message, error) {
	id, err := t.previousMessage()
	if id == 0 || err != nil {
		return nil, err
	}
	m, err := t.find(id)
	if api.ReasonOf(err) == api.ReasonNotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	isSame := m.Work == req.Work && m.Subject == req.Subject && m.Body == req.Body && sameSet(m.To, folded(req.To)) &&
		sameSet(m.After, req.After)
	hasEnded := m.Work && m.delivery.State.HasEnded()
	if !isSame || hasEnded || time.Since(m.CreateTime.AsTime()) > retryWindow {
		return nil, nil
	}
	return m, nil
}

// previousMessage returns what the call before this one sent, or 0. For a bridge's first call, that was
// the last call of its predecessor, which may have died before it could reply.
func (t *toolCall) previousMessage() (id uint64, err error) {
	if t.calls > 1 && t.lastCall == t.calls-1 {
		return t.lastMessage, nil
	}
	if t.calls > 1 {
		return 0, nil
	}
	_, err = t.eachEvent(t.renewedAt-min(t.renewedAt, recentEvents), func(e *api.Event) {
		if e.Type == api.EventType_EVENT_TYPE_MESSAGE_SENT && e.Actor == t.agent {
			id = e.MessageId
		}
	})
	return id, err
}

func sameSet[T cmp.Ordered](a, b []T) bool {
	set := func(items []T) []T { return slices.Compact(slices.Sorted(slices.Values(items))) }
	return slices.Equal(set(a), set(b))
}

func folded(names []string) (all []string) {
	for _, name := range names {
		all = append(all, wire.Fold(name))
	}
	return all
}

// keyFor makes an idempotency key from a request that has no meta yet.
func keyFor(req proto.Message) string {
	// Text that cannot be encoded is refused when it is sent.
	content, _ := proto.MarshalOptions{Deterministic: true}.Marshal(req)
	return fmt.Sprintf("mcp/%.16x", sha256.Sum256(content))
}
