package transport

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Requests are inflated here and not by Connect, so that the limits and the budgets count what they become.

const (
	// compressedFlag is the first byte of an envelope whose message is compressed.
	compressedFlag = 1
	// gzipOverheadBytes is more than gzip adds to a request that it cannot shrink.
	gzipOverheadBytes = 64 << 10
)

// encodingHeaders name a request's compression in Connect's unary calls, in its streams, and in gRPC.
var encodingHeaders = []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"}

// takeEncoding reports whether a request declares gzip, and hides that from Connect.
func takeEncoding(header http.Header) (gzipped bool) {
	for _, name := range encodingHeaders {
		gzipped = gzipped || strings.EqualFold(header.Get(name), "gzip")
		header.Del(name)
	}
	return gzipped
}

// inflateUpTo returns at most one byte more than the limit, which is enough to show that there is more.
func inflateUpTo(compressed []byte, limit int) ([]byte, *api.Error) {
	if len(compressed) == 0 {
		return nil, nil
	}
	var message []byte
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		message, err = io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	}
	if err != nil {
		return nil, refuse.Invalid("the request is declared as gzip, and cannot be inflated (%v)", err)
	}
	return message, nil
}

// inflate returns the decompressed message. A large one waits for its swarm's turn, because a few bytes from a caller can cost
// the node milliseconds and megabytes. Its whole size then replaces the compressed size in reserved. If that does not fit
// in the budget it is refused, because waiting would keep the turn from the requests that hold the budget.
func (b *budgets) inflate(
	ctx context.Context, compressed []byte, limit int, budget *fair.Budget, swarm string, reserved *reservation,
) ([]byte, *api.Error) {
	message, refusal := inflateUpTo(compressed, largeRequestBytes)
	if len(message) <= largeRequestBytes {
		return message, refusal
	}
	message = nil
	refusal = b.decodeInTurn(ctx, swarm, limit, func() (refusal *api.Error) {
		message, refusal = inflateUpTo(compressed, limit)
		switch {
		case refusal != nil:
			return refusal
		case len(message) > limit:
			return wire.RequestTooLarge()
		}
		reserved.release()
		if !budget.TryAdd(swarm, len(message)) {
			return tooManyLargeRequests()
		}
		*reserved = reservation{budget, swarm, len(message)}
		return nil
	})
	return message, refusal
}

// inflateBody returns a request's body as it would have been without gzip.
func (b *budgets) inflateBody(ctx context.Context, swarm string, body []byte, enveloped bool, reserved *reservation) ([]byte, *api.Error) {
	if enveloped {
		// Each message of gRPC says for itself whether it is compressed.
		if body[0] != compressedFlag {
			return body, nil
		}
		body = body[envelopeBytes:]
	}
	message, refusal := b.inflate(ctx, body, wire.MaxRequestBytes, b.bodies, swarm, reserved)
	if refusal != nil || !enveloped {
		return message, refusal
	}
	return withEnvelope(message), nil
}

func withEnvelope(message []byte) []byte {
	envelope := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	return append(envelope, message...)
}

// inflatedFrames reads a Pipeline stream as it would have been without gzip.
type inflatedFrames struct {
	*frameReader
	// unread is what Connect has yet to read of the last frame.
	unread bytes.Reader
}

func (f *inflatedFrames) Read(p []byte) (int, error) {
	if f.unread.Len() == 0 {
		// An idle stream must not keep its last frame in memory.
		f.unread.Reset(nil)
		frame, err := f.next()
		if err != nil {
			return 0, err
		}
		f.unread.Reset(frame)
	}
	return f.unread.Read(p)
}

// next returns a whole frame, with its envelope.
func (f *inflatedFrames) next() ([]byte, error) {
	envelope := make([]byte, envelopeBytes)
	if _, err := io.ReadFull(f.frameReader, envelope); err != nil {
		return nil, err
	}
	size := f.left
	if size > pipeline.MaxFrameBytes {
		return nil, wire.RequestTooLarge()
	}
	// The buffer grows only as the bytes come, and so after the frame has its reservation.
	data, err := io.ReadAll(io.LimitReader(f.frameReader, int64(size)))
	switch {
	case err != nil:
		return nil, err
	case len(data) < size:
		return nil, io.ErrUnexpectedEOF
	case envelope[0] != compressedFlag:
		return append(envelope, data...), nil
	}
	swarm := f.router.node.SwarmOf(f.credential, "")
	message, refusal := f.router.inflate(f.ctx, data, pipeline.MaxFrameBytes, f.router.frames, swarm, &f.held)
	if refusal != nil {
		return nil, refusal
	}
	return withEnvelope(message), nil
}
