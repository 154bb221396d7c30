package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxMonitoringBytes bounds a health check or a reflection request.
const maxMonitoringBytes = 64 << 10

// maxScrapes bounds the scrapes that are served at once.
const maxScrapes = 8

var services = []string{"ruche.v1.CoordinatorService", "ruche.v1.AdminService", grpchealth.HealthV1ServiceName}

// monitoringRoutes serves probes, metrics and gRPC reflection. They need no token, because probes and scrapers have none.
// They show counts, and the names of swarms and nodes.
func (r *router) monitoringRoutes(more ...prometheus.Collector) map[string]http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(append(more, r.node.Metrics()...)...)

	options := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxMonitoringBytes), connect.WithCompression("gzip", nil, nil))
	healthPath, health := grpchealth.NewHandler(checker{r}, options)
	reflector := grpcreflect.NewStaticReflector(services...)
	reflectionPath, reflection := grpcreflect.NewHandlerV1(reflector, options)
	oldReflectionPath, oldReflection := grpcreflect.NewHandlerV1Alpha(reflector, options)
	return map[string]http.Handler{
		"/livez":   probe(func() error { return nil }),
		"/readyz":  probe(r.ready),
		"/metrics": r.metricsHandler(registry),

		healthPath + "Check":                       health,
		healthPath + "Watch":                       health,
		reflectionPath + "ServerReflectionInfo":    reflection,
		oldReflectionPath + "ServerReflectionInfo": oldReflection,
	}
}

// metricsHandler adds the series that name queues, throttles and schedules only for a scrape that gives a token. One whose
// token does not work still gets the rest, so that a node which has been restored or has lost its state can be watched.
func (r *router) metricsHandler(public prometheus.Gatherer) http.Handler {
	scrapes := make(chan struct{}, maxScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
		default:
			http.Error(w, "too many scrapes are under way; try again", http.StatusServiceUnavailable)
			return
		}
		named := prometheus.NewRegistry()
		if credential := credentialOf(req.Header); credential != nil {
			named.MustRegister(r.node.NamedMetrics(credential))
		}
		promhttp.HandlerFor(prometheus.Gatherers{public, named}, promhttp.HandlerOpts{}).ServeHTTP(w, req)
	})
}

func (r *router) ready() error {
	if r.stopping.Load() {
		return errors.New("the node is stopping")
	}
	return r.node.Ready()
}

func probe(check func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
}

// checker gives gRPC's health check the answer of /readyz.
type checker struct {
	router *router
}

func (c checker) Check(_ context.Context, req *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	switch {
	case req.Service != "" && !slices.Contains(services, req.Service):
		return nil, connect.NewError(connect.CodeNotFound, errors.New("this node has no such service"))
	case c.router.ready() != nil:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}
