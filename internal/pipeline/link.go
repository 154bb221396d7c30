// Package pipeline is the calling end of the Pipeline RPC, which carries many
// calls over one stream. The Go client and forwarding both use it. It does not retry, and does not read what calls hold.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// MaxFrameBytes is the most that a frame of calls can hold.
const MaxFrameBytes = frameBytes + wire.MaxRequestBytes + 1<<16

// UnavailableHeader is set on the reply to a call that reached the node in a version of HTTP that cannot carry the stream.
// The caller cannot see that itself, since a proxy may speak another version on each side.
const UnavailableHeader = "Ruche-No-Pipeline"

// Link is one open stream.
type Link struct {
	url  string
	out  *SendQueue[*api.PipelineCall]
	ctx  context.Context
	stop context.CancelFunc
	prober

	mu     sync.Mutex
	lastID uint64
	// pending is nil once the link has broken.
	pending map[uint64]func(*api.PipelineReply)
}

// Dial returns once the node has accepted the stream; ctx bounds only that. The token may be empty.
func Dial(ctx context.Context, client *http.Client, url, token string) (*Link, error) {
	l := &Link{
		url:     url,
		out:     NewSendQueue(func(call *api.PipelineCall) int { return len(call.Request) }),
		pending: map[uint64]func(*api.PipelineReply){},
	}
	l.client = client
	l.ctx, l.stop = context.WithCancel(context.Background())
	stream := connect.NewClient[api.PipelineRequest, api.PipelineResponse](client, url+wire.PipelinePath,
		connect.WithReadMaxBytes(wire.MaxReplyBytes), connect.WithAcceptCompression("gzip", nil, nil),
	).CallBidiStream(l.tracing(l.ctx))
	if token != "" {
		stream.RequestHeader().Set("Authorization", "Bearer "+token)
	}
	// Cancelling alone does not wake a transport that is waiting for more to send.
	context.AfterFunc(l.ctx, func() { _ = stream.CloseRequest() })

	stopWatching := context.AfterFunc(ctx, l.stop)
	// A failed Send leaves its cause for Receive, which also awaits the node's empty first frame.
	_ = stream.Send(nil)
	_, err := stream.Receive()
	inTime := stopWatching()
	if !inTime || err != nil {
		l.stop()
		return nil, errors.Join(ctx.Err(), err, stream.CloseResponse())
	}
	go func() {
		defer l.Close()
		_ = l.out.Drain(l.ctx, func(calls []*api.PipelineCall) error { return stream.Send(&api.PipelineRequest{Calls: calls}) })
	}()
	go l.receive(stream)
	return l, nil
}

func (l *Link) receive(stream *connect.BidiStreamForClient[api.PipelineRequest, api.PipelineResponse]) {
	defer func() {
		l.Close()
		_ = stream.CloseResponse()
	}()
	for {
		frame, err := stream.Receive()
		if err != nil {
			return
		}
		for _, reply := range frame.Replies {
			l.mu.Lock()
			done := l.pending[reply.Id]
			delete(l.pending, reply.Id)
			l.mu.Unlock()
			if done != nil {
				done(reply)
			}
		}
	}
}

// Call sends a call and returns its id. It calls done once, perhaps before it
// returns. While done blocks, the link reads no more replies.
func (l *Link) Call(call *api.PipelineCall, done func(*api.PipelineReply)) uint64 {
	l.mu.Lock()
	if l.pending == nil {
		l.mu.Unlock()
		done(&api.PipelineReply{Error: refuse.With(api.ReasonNoCoordinator, "the connection to %s is closed; try again", l.url)})
		return 0
	}
	l.lastID++
	id := l.lastID
	l.pending[id] = done
	l.mu.Unlock()
	call.Id = id
	l.out.Add(call)
	return id
}

// Cancel asks the node to stop a call's wait. The call is still answered.
func (l *Link) Cancel(id uint64) {
	l.mu.Lock()
	_, unanswered := l.pending[id]
	l.mu.Unlock()
	if unanswered {
		l.out.Add(&api.PipelineCall{Id: id, Cancel: true})
	}
}

// Open reports whether the link still works, as far as is known.
func (l *Link) Open() bool {
	return l.ctx.Err() == nil
}

// Broken is closed once Open is false.
func (l *Link) Broken() <-chan struct{} {
	return l.ctx.Done()
}

// Close breaks the link. The outcome of each unanswered call is unknown.
func (l *Link) Close() {
	l.stop()
	l.mu.Lock()
	pending := l.pending
	l.pending = nil
	l.mu.Unlock()
	for id, done := range pending {
		done(&api.PipelineReply{Id: id, Error: refuse.Unknown(fmt.Sprintf("the connection to %s broke", l.url))})
	}
}
