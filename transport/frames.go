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

// largeRequestBytes is the size past which a request or a frame is counted in a budget before it is read.
const largeRequestBytes = 16 << 10

var errFrameOverBudget = errors.New("the frame does not fit in its swarm's budget")

// withFrameBudget makes each large frame of a client's stream wait for its swarm's budget before it is read.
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

// frameReader tracks the frame boundaries of a stream. A frame stays counted until the next one is read.
type frameReader struct {
	io.ReadCloser
	router     *router
	ctx        context.Context
	credential []byte

	// envelope is the part of the next envelope that has been read. left is the unread bytes of the present frame.
	envelope []byte
	left     int
	held     reservation
}

func (f *frameReader) Read(p []byte) (int, error) {
	if f.left == 0 {
		return f.readEnvelope(p)
	}
	// Connect discards a frame that is over the limit.
	if f.held.budget == nil && f.left > largeRequestBytes && f.left <= pipeline.MaxFrameBytes {
		if err := f.reserve(); err != nil {
			return 0, err
		}
	}
	if f.held.budget != nil {
		// A caller that stops halfway must not keep its reservation.
		stalled := time.AfterFunc(f.router.callerTimeout, func() { _ = f.Close() })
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

// reserve has a timeout, to break a deadlock: streams that wait can fill the flow-control window of a connection
// that they share with the stream which holds the budget.
func (f *frameReader) reserve() error {
	ctx, cancel := context.WithTimeout(f.ctx, f.router.callerTimeout)
	defer cancel()
	reserved := reservation{f.router.frames, f.router.node.SwarmOf(f.credential, ""), f.left}
	if err := reserved.budget.Acquire(ctx, reserved.owner, reserved.bytes); err != nil {
		return errFrameOverBudget
	}
	f.held = reserved
	return nil
}
