// Package testtraces is an OTLP/HTTP receiver on loopback, for tests of the spans that clients export.
package testtraces

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Secret is for a test to put in bodies, results, errors and headers. A receiver fails the test if any export holds it.
const Secret = "not-for-spans"

// Receiver keeps the spans that it is sent.
type Receiver struct {
	// URL is the value for OTEL_EXPORTER_OTLP_ENDPOINT.
	URL     string
	t       testing.TB
	secrets []string

	mu    sync.Mutex
	spans Spans
}

// Start returns a receiver that lasts until the test ends. It treats more secrets as it does [Secret].
func Start(t testing.TB, secrets ...string) *Receiver {
	r := &Receiver{t: t, secrets: append(secrets, Secret)}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Spans returns those that have arrived so far.
func (r *Receiver) Spans() Spans {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

func (r *Receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := readBody(req)
	if err != nil {
		// The exporter has been killed.
		return
	}
	// TracesData has the same encoding as an export request.
	var export tracepb.TracesData
	err = proto.Unmarshal(body, &export)
	if err != nil || req.URL.Path != "/v1/traces" || req.Header.Get("Content-Type") != "application/x-protobuf" {
		r.t.Errorf("%s %s with %v is not an OTLP export (%v)", req.Method, req.URL, req.Header, err)
	}
	for _, secret := range r.secrets {
		if bytes.Contains(body, []byte(secret)) {
			r.t.Errorf("an export holds %q, which is a task's content: %.5000v", secret, &export)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, process := range export.ResourceSpans {
		service := valuesOf(process.Resource.GetAttributes())["service.name"]
		for _, scope := range process.ScopeSpans {
			for _, span := range scope.Spans {
				r.spans = append(r.spans, spanOf(span, service, scope.Scope.GetName()))
			}
		}
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
}

func readBody(req *http.Request) ([]byte, error) {
	if req.Header.Get("Content-Encoding") != "gzip" {
		return io.ReadAll(req.Body)
	}
	unpacked, err := gzip.NewReader(req.Body)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unpacked)
}

func spanOf(span *tracepb.Span, service, scope string) *Span {
	return &Span{
		Name: span.Name, Service: service, Scope: scope, Kind: span.Kind, State: span.TraceState,
		Trace: hex.EncodeToString(span.TraceId), ID: hex.EncodeToString(span.SpanId), Parent: hex.EncodeToString(span.ParentSpanId),
		Start: time.Unix(0, int64(span.StartTimeUnixNano)), End: time.Unix(0, int64(span.EndTimeUnixNano)),
		Attributes: valuesOf(span.Attributes), Failed: span.Status.GetCode() == tracepb.Status_STATUS_CODE_ERROR,
		hasText: span.Status.GetMessage() != "" || len(span.Events) > 0,
	}
}

func valuesOf(attributes []*commonpb.KeyValue) map[string]string {
	values := map[string]string{}
	for _, attribute := range attributes {
		values[attribute.Key] = attribute.Value.GetStringValue()
		if number, ok := attribute.Value.GetValue().(*commonpb.AnyValue_IntValue); ok {
			values[attribute.Key] = strconv.FormatInt(number.IntValue, 10)
		}
	}
	return values
}
