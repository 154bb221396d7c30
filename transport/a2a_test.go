package transport_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/transport"
	"github.com/ruchehq/ruche/transport/internal/gateway"
)

// The official client's tests are in cmd/ruche/e2e. These send what it would not.

func (c caller) a2aRequest(t *testing.T, body string) *http.Request {
	req := c.request(t, "", body)
	req.URL.Path = "/a2a/queue/q/"
	req.Header.Set("A2A-Version", "1.0")
	return req
}

func rpc(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc": "2.0", "id": 7, "method": %q, "params": %s}`, method, params)
}

func messageWith(id, parts string) string {
	return fmt.Sprintf(`{"message": {"messageId": %q, "role": "ROLE_USER", "parts": %s}}`, id, parts)
}

func takeFromQ(t *testing.T, c *testcluster.Cluster, token string) *api.Delivery {
	taken, err := c.Connect(token).Take(t.Context(), &api.TakeRequest{Queue: "q", Wait: durationpb.New(testTimeout)})
	check(t, err)
	return taken.Deliveries[0]
}

func TestAnA2ACardHasTheURLThatItsCallerCanReach(t *testing.T) {
	t.Parallel()
	card := func(c *testcluster.Cluster, host, path string) answer {
		anyone := newCaller(t, c, c.Nodes[0], "")
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, anyone.url+"/a2a/"+path+"/.well-known/agent-card.json", nil)
		check(t, err)
		req.Host = host
		req.Header.Set("X-Forwarded-Host", "other.example")
		return send(t, anyone.http1, req)
	}
	secure := testcluster.Start(t, testcluster.Options{Nodes: 1, TLS: true})
	before := card(secure, "localhost:8420", "agent/Bob")
	before.want(t, "supportedInterfaces.url", "https://localhost:8420/a2a/agent/bob/")
	before.want(t, "capabilities.streaming", true)
	before.want(t, "capabilities.pushNotifications", false)
	before.want(t, "securitySchemes.bearer.httpAuthSecurityScheme.scheme", "Bearer")
	secure.AddAgent("bob")
	if after := card(secure, "localhost:8420", "agent/bob"); after.body != before.body {
		t.Errorf("the card shows that the agent exists: %s", after.body)
	}
	for _, path := range []string{"queue", "group/team", "agent/queue:q", "agent/group:team"} {
		if got := card(secure, "", path); got.status != http.StatusNotFound {
			t.Errorf("%s got %d %s", path, got.status, got.body)
		}
	}

	public := []string{"https://one.example", "https://two.example", "https://two.example:8443"}
	proxied := testcluster.Start(t, testcluster.Options{Nodes: 1, Proxy: transport.Proxy{PublicURLs: public}})
	for host, want := range map[string]string{"127.0.0.1:7420": public[0], "TWO.example": public[1], "two.example:8443": public[2]} {
		card(proxied, host, "queue/q").want(t, "supportedInterfaces.url", want+"/a2a/queue/q/")
	}
}

func TestABadA2ARequestGetsItsCodeAndItsCause(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	alice := newCaller(t, c, c.Nodes[0], c.AddAgent("alice"))
	sending := func(parts string) string { return rpc("SendMessage", messageWith("m", parts)) }
	text := func(bytes int) string { return `[{"text": "` + strings.Repeat("x", bytes) + `"}]` }
	for _, test := range []struct {
		body, header string
		status, code int
		cause        string
	}{
		{sending(text(1)), "Authorization: Bearer wrong", 401, -31401, "UNAUTHENTICATED"},
		{sending(text(1)), "A2A-Version: ", 200, -32009, `"0.3"`},
		{sending(text(1)), "Content-Encoding: gzip", 400, -32600, "uncompressed"},
		{sending(text(1))[:90], "", 200, -32700, "cannot be parsed"},
		{sending(text(gateway.MaxRequestBytes)), "Expect: 100-continue", 413, -32600, "32 MiB"},
		{sending(text(1<<20 + 1)), "", 200, -32602, "the body"},
		{sending(text(5 << 20)), "", 200, -32602, "as a file"},
		{sending(`[]`), "", 200, -32602, "no parts"},
		{sending(`null`), "", 200, -32602, "no parts"},
		{sending(`[null]`), "", 200, -32602, "part 1 must have exactly one"},
		{sending(`[{"text": "a"}, {"text": "a", "url": "b"}]`), "", 200, -32602, "part 2 must have exactly one"},
		{sending(`[{"raw": "?"}]`), "", 200, -32602, "base64"},
		{sending(`[{"raw": "", "filename": ".."}]`), "", 200, -32602, "no name for an attachment"},
		{sending(`[` + strings.Repeat(`{"raw": ""},`, 16) + `{"raw": ""}]`), "", 200, -32602, "17 attachments"},
		{sending(`[` + strings.Repeat(`{"text": ""},`, 1000) + `{"text": ""}]`), "", 200, -32602, "1000 parts"},
		{rpc("SendMessage", messageWith("", text(1))), "", 200, -32602, "no messageId"},
		{rpc("SendStreamingMessage", `{}`), "", 200, -32602, "no message"},
		{rpc("SendMessage", `{"metadata": `+text(70<<10)+`}`), "", 413, -32600, "64 KiB"},
		{rpc("SendMessage", `{"configuration": {"taskPushNotificationConfig": {}}}`), "", 200, -32003, "no push"},
		{rpc("CreateTaskPushNotificationConfig", `{}`), "", 200, -32003, "no push"},
		{rpc("GetExtendedAgentCard", `{}`), "", 200, -32004, "no extended card"},
		{rpc("GetTask", `{}`), "", 200, -32602, "no task id"},
		{rpc("GetTask", `{"id": "abc"}`), "", 200, -32001, `"abc"`},
		{rpc("GetTask", `{"id": "18446744073709551615"}`), "", 200, -32001, "no task"},
		{rpc("GetTask", `{"id": "1", "historyLength": -1}`), "", 200, -32602, "historyLength"},
		{rpc("ListTasks", `{"pageSize": 101}`), "", 200, -32602, "pageSize"},
		{rpc("ListTasks", `{"pageToken": "x"}`), "", 200, -32602, "pageToken"},
		{rpc("ListTasks", `{"status": "completed"}`), "", 200, -32602, `"completed" is no state`},
		{rpc("ListTasks", `{"pageToken": "5-3x"}`), "", 200, -32602, "pageToken"},
		{rpc("SendMessage", `{"message": {"messageId": "m", "contextId": "a\u0000"}}`), "", 200, -32602, "NUL"},
		{rpc("Send", `{}`), "", 200, -32601, "not found"},
	} {
		req := alice.a2aRequest(t, test.body)
		if name, value, found := strings.Cut(test.header, ": "); found {
			req.Header.Set(name, value)
		}
		got := send(t, alice.http1, req)
		message, _ := got.field(t, "error.message").(string)
		if got.status != test.status || got.field(t, "error.code") != float64(test.code) || !strings.Contains(message, test.cause) {
			t.Errorf("%.150s with %q got %d %.300s", test.body, test.header, got.status, got.body)
		}
	}
	fromPage := alice.a2aRequest(t, sending(text(1)))
	fromPage.Header.Set("Origin", "https://other.example")
	send(t, alice.http1, fromPage).wantRefusal(t, api.ReasonForbidden)
	send(t, alice.http1, alice.a2aRequest(t, `{"jsonrpc": "2.0", "id": 7, "method": "ListTasks"}`)).want(t, "result.totalSize", 0.0)
}

// Together the requests are larger than the budget for bodies, so none may hold its part while it waits.
func TestWaitingA2ACallsHoldNoBodyAndAreAnsweredByADrain(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Drain: true})
	token := c.AddAgent("alice")
	alice := newCaller(t, c, c.Nodes[0], token)
	parts := `[{"data": {"id": 9007199254740993}}, {"raw": "` + base64.StdEncoding.EncodeToString([]byte("file")) + `"}` +
		strings.Repeat(" ", 17<<20) + `]`
	var callers sync.WaitGroup
	defer callers.Wait()
	for i, method := range []string{"SendMessage", "SendStreamingMessage", "SendMessage", "SendStreamingMessage", "SendMessage"} {
		req := alice.a2aRequest(t, rpc(method, messageWith(fmt.Sprint(i), parts)))
		callers.Go(func() {
			if got := send(t, alice.http1, req); !strings.Contains(got.body, "is stored, and this node cannot follow it now") {
				t.Errorf("%s got %d %s", method, got.status, got.body)
			}
		})
		if taken := takeFromQ(t, c, token); taken.Body != `{"id":9007199254740993}` {
			t.Errorf("the body is %s", taken.Body)
		}
	}
	check(t, c.Nodes[0].Stop())
}

func TestAnA2AStreamEndsWithItsToken(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	alice := newCaller(t, c, c.Nodes[0], c.AddAgent("alice"))
	res, err := alice.http2.Do(alice.a2aRequest(t, rpc("SendStreamingMessage", messageWith("m", `[{"text": "a\u0085b"}]`))))
	check(t, err)
	defer res.Body.Close()
	events := bufio.NewReader(res.Body)
	for line := ""; !strings.Contains(line, `a\u0085b`); {
		line, err = events.ReadString('\n')
		check(t, err)
	}
	_, err = c.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: "alice"})
	check(t, err)
	if rest, err := io.ReadAll(events); err != nil || !strings.Contains(string(rest), "-31401") {
		t.Errorf("the stream ended with %v: %s", err, rest)
	}
}

// Proxies and clients give up on a reply that stays silent.
func TestABlockingA2ASendKeepsItsReplyOpenWithSpaces(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	token := c.AddAgent("alice")
	alice := newCaller(t, c, c.Nodes[0], token)
	// Nothing has taken the task, so only a space can begin the reply.
	res, err := alice.http1.Do(alice.a2aRequest(t, rpc("SendMessage", messageWith("m", `[{"text": "x"}]`))))
	check(t, err)
	defer res.Body.Close()
	_, err = c.Operator.Cancel(t.Context(), &api.CancelRequest{DeliveryId: takeFromQ(t, c, token).Id})
	check(t, err)
	body, err := io.ReadAll(res.Body)
	check(t, err)
	answer{body: string(body)}.want(t, "result.task.status.state", "TASK_STATE_CANCELED")
}
