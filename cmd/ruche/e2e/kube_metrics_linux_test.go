//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	monitorsAPI = "/apis/monitoring.coreos.com/v1/namespaces/" + kubeNamespace + "/servicemonitors"
	metricsAPI  = "external.metrics.k8s.io/v1beta1"
)

// scraper returns a function that scrapes a pod as the ServiceMonitor tells Prometheus to.
func (k *kube) scraper(name string) func(*pod) string {
	var monitor struct {
		Spec struct {
			Selector  struct{ MatchLabels map[string]string }
			Endpoints []struct {
				Scheme, Port, Path string
				Authorization      struct{ Credentials secretKey }
				TLSConfig          struct {
					ServerName string
					CA         struct{ Secret secretKey }
				}
			}
		}
	}
	k.get(monitorsAPI+"/"+name, &monitor)
	var selector []string
	for label, value := range monitor.Spec.Selector.MatchLabels {
		selector = append(selector, label+"="+value)
	}
	var services struct {
		Items []struct{ Metadata objectMeta }
	}
	k.get(coreAPI+"/services?labelSelector="+strings.Join(selector, ","), &services)
	if len(services.Items) != 1 {
		k.t.Fatalf("the ServiceMonitor selects %v, and each node should be scraped once", services.Items)
	}
	endpoint := monitor.Spec.Endpoints[0]
	ca, token := endpoint.TLSConfig.CA.Secret, endpoint.Authorization.Credentials
	client := k.clientTrusting(k.secret(ca.Name)[ca.Key], endpoint.TLSConfig.ServerName)
	authorization := "Bearer " + string(k.secret(token.Name)[token.Key])
	return func(p *pod) string {
		req := must(http.NewRequest(http.MethodGet, p.url(endpoint.Scheme, endpoint.Port, endpoint.Path), nil))(k.t)
		req.Header.Set("Authorization", authorization)
		status, body := send(client, req)
		if status != http.StatusOK {
			k.t.Fatalf("the scrape of %s got %d: %s", p.Metadata.Name, status, body)
		}
		return string(body)
	}
}

// selectorTerm matches both label=value and label in (one,another).
var selectorTerm = regexp.MustCompile(`(\w+)(?:=([^,]+)| in \(([^)]+)\))`)

// selectSeries returns the values of a metric's series that a label selector matches.
func selectSeries(scraped, metric, selector string) (values []string) {
	for _, series := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(metric)+`\{(.*)\} (.*)$`).FindAllStringSubmatch(scraped, -1) {
		labels := strings.Split(series[1], ",")
		fails := func(term []string) bool {
			return !slices.ContainsFunc(strings.Split(term[2]+term[3], ","), func(value string) bool {
				return slices.Contains(labels, fmt.Sprintf("%s=%q", term[1], value))
			})
		}
		if !slices.ContainsFunc(selectorTerm.FindAllStringSubmatch(selector, -1), fails) {
			values = append(values, series[2])
		}
	}
	return values
}

// serveExternalMetrics stands in for Prometheus and its adapter. It gives the autoscaler the series of the latest scrape.
func (k *kube) serveExternalMetrics(scraped *atomic.Value) {
	routes := http.NewServeMux()
	reply := func(w http.ResponseWriter, body map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body)
	}
	routes.HandleFunc("/apis/"+metricsAPI, func(w http.ResponseWriter, _ *http.Request) {
		resource := map[string]any{"name": "ruche_queue_tasks", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": []string{"get"}}
		reply(w, map[string]any{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": metricsAPI, "resources": []any{resource}})
	})
	routes.HandleFunc("/apis/"+metricsAPI+"/namespaces/", func(w http.ResponseWriter, r *http.Request) {
		var items []any
		for _, value := range selectSeries(scraped.Load().(string), path.Base(r.URL.Path), r.FormValue("labelSelector")) {
			items = append(items, map[string]string{"value": value})
		}
		reply(w, map[string]any{"kind": "ExternalMetricValueList", "apiVersion": metricsAPI, "items": items})
	})
	listener := must(inNetworkOf(k.engine, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:443") }))(k.t)
	server := &http.Server{Handler: routes}
	k.t.Cleanup(func() { server.Close() })
	go func() { _ = server.ServeTLS(listener, k.certFile, k.keyFile) }()

	k.create(coreAPI+"/services", `{"metadata": {"name": "adapter"}, "spec": {"type": "ExternalName", "externalName": "localhost"}}`)
	k.create("/apis/apiregistration.k8s.io/v1/apiservices", `{"metadata": {"name": "v1beta1.external.metrics.k8s.io"},
		"spec": {"group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
		"insecureSkipTLSVerify": true, "service": {"namespace": %q, "name": "adapter"}}}`, kubeNamespace)
}
