package fsm

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Turning tracing on must never get a Send refused. So the headers of a trace have a limit of their own, past which
// they are dropped.

const (
	maxHeaders     = 16
	maxHeaderBytes = 4 << 10
	// maxTraceHeaderBytes is how much of a tracestate the W3C standard asks every system to pass on.
	maxTraceHeaderBytes = 512
)

// mergeHeaders returns the inherited headers with a request's own laid over them.
func mergeHeaders(inherited []*store.Header, own map[string]string) ([]*store.Header, *api.Error) {
	if len(own) == 0 {
		return inherited, nil
	}
	if _, unnamed := own[""]; unnamed {
		return nil, refuse.Invalid("a header has no name")
	}
	// A tracestate belongs to the traceparent that it came with, so the two are replaced together or not at all.
	newTrace := own[wire.TraceParent] != "" && len(own[wire.TraceParent]) <= maxTraceHeaderBytes
	merged := slices.DeleteFunc(slices.Clone(inherited), func(h *store.Header) bool {
		if wire.IsTraceHeader(h.Name) {
			return newTrace
		}
		_, replaced := own[h.Name]
		return replaced
	})
	for name, value := range own {
		if !wire.IsTraceHeader(name) || newTrace && len(value) <= maxTraceHeaderBytes {
			merged = append(merged, &store.Header{Name: name, Value: value})
		}
	}
	trace := traceHeaders(merged)
	if len(merged)-len(trace) > maxHeaders || headerBytes(merged)-headerBytes(trace) > maxHeaderBytes {
		return nil, refuse.With(api.ReasonTooLarge,
			"a message has at most %d headers and %d bytes of them, with those that it inherits; put the rest in the body",
			maxHeaders, maxHeaderBytes)
	}
	slices.SortFunc(merged, func(a, b *store.Header) int { return strings.Compare(a.Name, b.Name) })
	return merged, nil
}

func hasTrace(headers []*store.Header) bool {
	return slices.ContainsFunc(headers, func(h *store.Header) bool { return h.Name == wire.TraceParent })
}

func traceHeaders(headers []*store.Header) (trace []*store.Header) {
	for _, h := range headers {
		if wire.IsTraceHeader(h.Name) {
			trace = append(trace, h)
		}
	}
	return trace
}

// deliveredHeaders returns a message's headers, and after them its job's trace if it has none of its own. The message may be nil.
func (m *machine) deliveredHeaders(message *store.Message) []*store.Header {
	headers := message.GetHeaders()
	if message.GetJob() == "" || hasTrace(headers) {
		return headers
	}
	return append(slices.Clip(headers), m.job(jobOfMessage(message)).GetTrace()...)
}

func headerBytes(headers []*store.Header) (size int64) {
	for _, h := range headers {
		size += int64(len(h.Name) + len(h.Value))
	}
	return size
}

func showHeaders(headers []*store.Header) map[string]string {
	if len(headers) == 0 {
		return nil
	}
	shown := make(map[string]string, len(headers))
	for _, h := range headers {
		shown[h.Name] = h.Value
	}
	return shown
}
