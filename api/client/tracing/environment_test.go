package tracing_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
	"github.com/ruchehq/ruche/tests/testtraces"
)

// fromEnv returns the tracer for these variables alone, each NAME=VALUE without its OTEL_, and a channel of its warnings.
func fromEnv(t *testing.T, variables ...string) (client.Tracer, chan error) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") || name == "TRACEPARENT" {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
	warnings := make(chan error, 10)
	return tracing.FromEnv(func(err error) { warnings <- err }), warnings
}

func exportAStep(t *testing.T, tracer client.Tracer) {
	tracer.StartStep(t.Context(), "one").End(api.Outcome_OUTCOME_COMPLETED)
	tracer.Flush()
}

func serve(t *testing.T, handler http.HandlerFunc) (endpointVariable string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return "EXPORTER_OTLP_ENDPOINT=" + server.URL
}

func wantOneWarning(t *testing.T, warnings chan error, part string) {
	t.Helper()
	if len(warnings) != 1 {
		t.Fatalf("got %d warnings, want one with %q", len(warnings), part)
	}
	if got := (<-warnings).Error(); !strings.Contains(got, part) || strings.Contains(got, testtraces.Secret) {
		t.Errorf("got the warning %q, want one with %q and no secret", got, part)
	}
}

// No span is made here, so nothing is sent.
func TestTheVariablesTurnTracingOnAndOff(t *testing.T) {
	for variables, on := range map[string]bool{
		"":                                 false,
		"SERVICE_NAME=x":                   false,
		"EXPORTER_OTLP_ENDPOINT=x":         true,
		"EXPORTER_OTLP_TRACES_ENDPOINT=x":  true,
		"EXPORTER_OTLP_METRICS_ENDPOINT=x": false,
		"TRACES_EXPORTER=console,OTLP":     true,
		"TRACES_EXPORTER=none EXPORTER_OTLP_ENDPOINT=x": false,
		"SDK_DISABLED=True EXPORTER_OTLP_ENDPOINT=x":    false,
		"SDK_DISABLED=false EXPORTER_OTLP_ENDPOINT=x":   true,
	} {
		if tracer, _ := fromEnv(t, strings.Fields(variables)...); (tracer != nil) != on {
			t.Errorf("with %q, the tracer is %v", variables, tracer)
		}
	}
}

func TestTheExporterFollowsItsVariables(t *testing.T) {
	receiver := testtraces.Start(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Basic a+b==" || req.Header.Get("Team") != "red" || req.Header.Get("Content-Encoding") != "gzip" {
			t.Errorf("the export has the headers %v", req.Header)
		}
		http.StripPrefix("/base", receiver).ServeHTTP(w, req)
	}))
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	common := []string{
		"EXPORTER_OTLP_ENDPOINT=" + server.URL + "/base/", "EXPORTER_OTLP_COMPRESSION=gzip", "EXPORTER_OTLP_HEADERS=team=blue",
		"EXPORTER_OTLP_TRACES_HEADERS=authorization=Basic%20a+b==, team = red",
	}
	tracer, warnings := fromEnv(t, common...)
	exportAStep(t, tracer)
	wantOneWarning(t, warnings, "certificate")

	for _, more := range []string{"SERVICE_NAME=", "SERVICE_NAME=planner", "TRACES_SAMPLER=always_off"} {
		tracer, _ = fromEnv(t, append(common, "EXPORTER_OTLP_CERTIFICATE="+ca, more)...)
		exportAStep(t, tracer)
	}
	if spans := receiver.Spans(); len(spans) != 2 || spans[0].Service != "ruche" || spans[1].Service != "planner" {
		t.Errorf("got the spans %+v", spans)
	}
}

func TestGRPCIsRefusedOnce(t *testing.T) {
	endpoint := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("spans were exported") })
	tracer, warnings := fromEnv(t, endpoint, "EXPORTER_OTLP_PROTOCOL=grpc")
	tracer.Flush()
	if len(warnings) > 0 {
		t.Error("it was refused before the first span")
	}
	exportAStep(t, tracer)
	exportAStep(t, tracer)
	wantOneWarning(t, warnings, "OTEL_EXPORTER_OTLP_PROTOCOL")
}

func TestABusyCollectorGetsTheSpansAgain(t *testing.T) {
	receiver := testtraces.Start(t)
	var asked atomic.Bool
	tracer, warnings := fromEnv(t, serve(t, func(w http.ResponseWriter, req *http.Request) {
		if asked.Swap(true) {
			receiver.ServeHTTP(w, req)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	exportAStep(t, tracer)
	// This waits for the first export, if that is slow.
	tracer.Flush()
	if len(receiver.Spans()) != 1 || len(warnings) > 0 {
		t.Errorf("got %d spans and %d warnings", len(receiver.Spans()), len(warnings))
	}
}

func TestAnOutageIsReportedOnce(t *testing.T) {
	tracer, warnings := fromEnv(t, serve(t, http.NotFound))
	exportAStep(t, tracer)
	exportAStep(t, tracer)
	wantOneWarning(t, warnings, "404")
}

func TestFlushGivesUpOnACollectorThatNeverAnswers(t *testing.T) {
	flushed := make(chan struct{})
	tracer, warnings := fromEnv(t, serve(t, func(http.ResponseWriter, *http.Request) { <-flushed }))
	exportAStep(t, tracer)
	if len(warnings) > 0 {
		t.Errorf("Flush waited for the export's own timeout: %v", <-warnings)
	}
	close(flushed)
}
