package transport_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/ruchehq/ruche/tests/testcluster"
)

func (c caller) get(t *testing.T, path string) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.url+path, nil)
	check(t, err)
	return send(t, c.http1, req)
}

func TestANodeWithoutAQuorumIsLiveAndNotReady(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, TLS: true})
	await := func(n *testcluster.Node, status int, health grpchealth.Status) {
		probe := newCaller(t, c, n, "")
		c.Eventually("the probes to say "+health.String(), func() bool {
			checked, err := grpchealth.NewClient(probe.http2, n.URL, connect.WithGRPC()).Check(t.Context(), &grpchealth.CheckRequest{})
			check(t, err)
			return probe.get(t, "/readyz").status == status && checked.Status == health
		})
		if live := probe.get(t, "/livez"); live.status != http.StatusOK {
			t.Errorf("/livez gave %v", live)
		}
	}
	for _, n := range c.Nodes {
		await(n, http.StatusOK, grpchealth.StatusServing)
	}
	check(t, c.Nodes[1].Stop())
	await(c.Nodes[0], http.StatusServiceUnavailable, grpchealth.StatusNotServing)
}

func TestReflectionGivesTheContract(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	stream := grpcreflect.NewClient(newCaller(t, c, c.Nodes[0], "").http2, c.Nodes[0].URL, connect.WithGRPC()).NewStream(t.Context())
	defer stream.Close()
	services, err := stream.ListServices()
	if err != nil || !slices.Contains(services, "ruche.v1.AdminService") {
		t.Fatalf("got %v, %v", services, err)
	}
	for _, service := range services {
		if files, err := stream.FileContainingSymbol(service); err != nil || len(files) == 0 {
			t.Errorf("%s: %v", service, err)
		}
	}
}

func TestMetricsFollowWhatHappens(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	alice := newCaller(t, c, c.Nodes[0], c.AddAgent("alice"))
	alice.post(t, "Send", `{"to": ["queue:q"], "maxAttempts": 1, "body": "confidential"}`)
	alice.post(t, "Take", `{"queue": "q", "ttl": "1s"}`)
	for range 2 {
		alice.post(t, "Put", `{"key": "k", "parent": 0}`)
	}
	var metrics string
	c.Eventually("the lease to expire", func() bool {
		metrics = alice.get(t, "/metrics").body
		return strings.Contains(metrics, `ruche_expiries_total{kind="lease"} 1`)
	})
	metrics = alice.get(t, "/metrics").body
	for _, line := range []string{
		`ruche_commit_seconds_count [1-9]`, `ruche_fsync_seconds_count [1-9]`, `ruche_batch_commands_sum [5-9]`,
		`ruche_elections_total [1-9]`, `ruche_coordinator 1`, `ruche_failure_tolerance 0`, `ruche_member_healthy{member="n1"} 1`,
		`ruche_dead_deliveries{swarm="default"} 1`, `ruche_open_conflicts{swarm="default"} 1`,
		`ruche_oldest_unfinished_delivery_seconds{swarm="default"} [1-9]`, `ruche_quota_used_bytes{quota="state",swarm="default"} [1-9]`,
	} {
		if !regexp.MustCompile("(?m)^" + line).MatchString(metrics) {
			t.Errorf("no line is like %s", line)
		}
	}
	if strings.Contains(metrics, "confidential") || strings.Contains(metrics, "alice") {
		t.Error("the metrics show content")
	}
}

func TestMetricsNameQueuesOnlyForAToken(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	alice := newCaller(t, c, c.Nodes[0], c.AddAgent("alice"))
	alice.post(t, "Send", `{"to": ["queue:merger"]}`)
	for token, accepted := range map[string]string{"": "", "wrong": "0", alice.token: "1"} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, alice.url+"/metrics", nil)
		check(t, err)
		if token != "" {
			req.Header.Set("Authorization", "Bearer "+token)
		}
		metrics := send(t, alice.http1, req).body
		if !strings.Contains(metrics, `ruche_unfinished_deliveries{swarm="default"} 1`) {
			t.Errorf("with the token %q, the swarm's series are missing", token)
		}
		if named := strings.Contains(metrics, "merger"); named != (token == alice.token) {
			t.Errorf("with the token %q, that the queue is named is %v", token, named)
		}
		if strings.Contains(metrics, "\nruche_metrics_token_accepted "+accepted) != (token != "") {
			t.Errorf("with the token %q, ruche_metrics_token_accepted is not %q", token, accepted)
		}
	}
}
