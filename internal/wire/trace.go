package wire

// The headers of a message that hold W3C trace context.
const (
	TraceParent = "traceparent"
	TraceState  = "tracestate"
)

// IsTraceHeader reports whether a header holds trace context. Such a header counts neither against the limits on
// headers nor as a request's content.
func IsTraceHeader(name string) bool {
	return name == TraceParent || name == TraceState
}
