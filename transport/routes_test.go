package transport_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestLeaderAndFollowerServeAlike(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := cluster.Leader()
	for role, node := range map[string]*testcluster.Node{"leader": leader, "follower": cluster.Others(leader)[0]} {
		for name, test := range map[string]func(*testing.T, caller, string){
			"json-and-grpc": testJSONAndGRPC, "refusal": testRefusal, "many-conflicts": testManyConflicts, "discovery": testDiscovery,
		} {
			agent := role + "." + name
			t.Run(agent, func(t *testing.T) { test(t, newCaller(t, cluster, node, cluster.AddAgent(agent)), agent) })
		}
	}
}

// once makes a write safe for a caller to repeat.
func once(key string) string {
	return fmt.Sprintf(`"meta": {"idempotencyKey": %q}`, key)
}

func testJSONAndGRPC(t *testing.T, c caller, key string) {
	put := c.post(t, "Put", fmt.Sprintf(`{%s, "key": %q, "value": "", "parent": 0}`, once("put"), key))
	got, err := unary[api.GetResponse](t.Context(), c, "Get", &api.GetRequest{Key: key})
	check(t, err)
	put.want(t, "entry.revision", fmt.Sprint(got.Entry.Revision))

	read := c.post(t, "Get", fmt.Sprintf(`{"key": %q}`, key))
	read.want(t, "entry.value", "")
	read.want(t, "header.replayed", false)
	read.want(t, "header.clusterId", got.Header.ClusterId)

	// An empty body is an empty request.
	inbox := c.post(t, "Fetch", "")
	inbox.want(t, "cursor", "0")
	if list, ok := inbox.field(t, "deliveries").([]any); !ok || len(list) > 0 {
		t.Errorf("an empty inbox is %s", inbox.body)
	}
}

func testRefusal(t *testing.T, c caller, key string) {
	lost := c.post(t, "Put", fmt.Sprintf(`{%s, "key": %q, "parent": "1"}`, once("json"), key))
	lost.wantRefusal(t, api.ReasonConflict)
	lost.want(t, "code", "aborted")
	lost.want(t, "details.type", "ruche.v1.Error")
	lost.want(t, "details.debug.conflicts.kind", "CONFLICT_KIND_DELETED")
	if message, _ := lost.field(t, "message").(string); lost.status != http.StatusConflict || !strings.HasPrefix(message, "CONFLICT: ") {
		t.Errorf("got %d %q", lost.status, message)
	}

	_, err := unary[api.PutResponse](t.Context(), c, "Put", &api.PutRequest{Key: key, Parent: new(uint64(1))})
	wantRPCRefusal(t, err, connect.CodeAborted, api.ReasonConflict)
	if refusal := rpcerror.Unwrap(err); len(refusal.Conflicts) != 1 || refusal.Header.GetEpoch() == 0 {
		t.Errorf("the detail is %v", refusal)
	}

	for _, c.token = range []string{"", "ruche_unknown"} {
		c.post(t, "Fetch", "{}").wantRefusal(t, api.ReasonUnauthenticated)
	}
}

func testManyConflicts(t *testing.T, c caller, prefix string) {
	const losers = 40
	commit := &api.CommitRequest{Meta: &api.Meta{IdempotencyKey: "commit"}}
	for i := range losers {
		put := &api.PutRequest{Key: fmt.Sprint(prefix, strings.Repeat("k", 900), i), Parent: new(uint64(1))}
		commit.Steps = append(commit.Steps, &api.Step{Step: &api.Step_Put{Put: put}})
	}
	_, err := unary[api.CommitResponse](t.Context(), c, "Commit", commit)
	wantRPCRefusal(t, err, connect.CodeAborted, api.ReasonConflict)
	refusal := rpcerror.Unwrap(err)
	var (
		failed  *connect.Error
		trailer strings.Builder
	)
	errors.As(err, &failed)
	check(t, failed.Meta().Write(&trailer))
	if trailer.Len() > 8<<10 || len(refusal.Conflicts) == 0 || !strings.Contains(refusal.Message, fmt.Sprint("of ", losers)) {
		t.Errorf("a trailer of %d bytes holds %d conflicts and says %q", trailer.Len(), len(refusal.Conflicts), refusal.Message)
	}
}

func testDiscovery(t *testing.T, c caller, _ string) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.url+wire.DiscoveryPath, nil)
	check(t, err)
	found := send(t, c.http1, req)
	found.want(t, "contract", api.Contract)
	if operations, _ := found.field(t, "operations").([]any); len(operations) != len(wire.Methods()) {
		t.Errorf("discovery lists %d operations, want %d", len(operations), len(wire.Methods()))
	}

	// Join exists, but only on the peer port.
	for _, operation := range []string{"Teleport", "Join"} {
		c.post(t, operation, "{}").wantRefusal(t, api.ReasonUnavailableOperation)
		_, err = unary[api.GetResponse](t.Context(), c, operation, &api.GetRequest{})
		wantRPCRefusal(t, err, connect.CodeUnimplemented, api.ReasonUnavailableOperation)
	}
}

func TestClientPortWithTLS(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1, TLS: true})
	c := newCaller(t, cluster, cluster.Nodes[0], cluster.AddAgent("alice"))
	testJSONAndGRPC(t, c, "k")

	// The certificate vouches for the node, so any name that leads to it will do.
	req := c.request(t, "GetCaller", "")
	req.Host = "ruche.example"
	send(t, c.http1, req).want(t, "agent.name", "alice")

	var untrusted *tls.CertificateVerificationError
	conn, err := tls.Dial("tcp", cluster.Nodes[0].Clients.Addr(), &tls.Config{})
	if err == nil {
		conn.Close()
	}
	if !errors.As(err, &untrusted) {
		t.Errorf("without the cluster's CA: %v", err)
	}
	c.url = strings.Replace(c.url, "https", "http", 1)
	if res, err := c.http1.Do(c.request(t, "GetCaller", "")); err == nil {
		res.Body.Close()
		if res.StatusCode != http.StatusBadRequest {
			t.Errorf("plain HTTP got %s", res.Status)
		}
	}
}
