package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/ruchehq/ruche/internal/pipeline"
)

// largeRequestBytes is the size past which a request or a frame needs room in a budget before it is read.
const largeRequestBytes = 16 << 10

var errNoRoomForFrame = errors.New("there is no room for the frame")

// withFrameBudget makes each large frame of a client's stream wait for room before it is read.
func (r *router) withFrameBudget(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body := &frameReader{ReadCloser: req.Body, router: r, ctx: req.Context(), credential: credentialOf(req.Header)}
		defer body.held.release()
		req.Body = body
		if takeEncoding(req.Header) {
			req.Body = &inflatedFrames{frameReader: body}
		}
		next.ServeHTTP(w, req)
	})
}

// frameReader follows the envelopes of a stream. A frame has its room until the next one is asked for.
type frameReader struct {
	io.ReadCloser
	router     *router
	ctx        context.Context
	credential []byte

	// envelope is what has come of the next one. left is what has yet to come of the frame after the last.
	envelope []byte
	left     int
	held     hold
}

func (f *frameReader) Read(p []byte) (int, error) {
	if f.left == 0 {
		return f.readEnvelope(p)
	}
	// Connect discards a frame that is over the limit.
	if f.held.budget == nil && f.left > largeRequestBytes && f.left <= pipeline.MaxFrameBytes {
		if err := f.awaitRoom(); err != nil {
			return 0, err
		}
	}
	if f.held.budget != nil {
		// A caller that stops halfway must not keep the room.
		stalled := time.AfterFunc(f.router.patience, func() { _ = f.Close() })
		defer stalled.Stop()
	}
	n, err := f.ReadCloser.Read(p[:min(len(p), f.left)])
	f.left -= n
	return n, err
}

func (f *frameReader) readEnvelope(p []byte) (int, error) {
	f.held.release()
	n, err := f.ReadCloser.Read(p[:min(len(p), envelopeBytes-len(f.envelope))])
	f.envelope = append(f.envelope, p[:n]...)
	if len(f.envelope) == envelopeBytes {
		f.left = int(binary.BigEndian.Uint32(f.envelope[1:]))
		f.envelope = f.envelope[:0]
	}
	return n, err
}

// awaitRoom gives up in the end: streams that wait can fill the window of a connection that they share with one that has room.
func (f *frameReader) awaitRoom() error {
	ctx, cancel := context.WithTimeout(f.ctx, f.router.patience)
	defer cancel()
	room := hold{f.router.frames, f.router.node.SwarmOf(f.credential, ""), f.left}
	if room.budget.Acquire(ctx, room.owner, room.bytes) != nil {
		return errNoRoomForFrame
	}
	f.held = room
	return nil
}
