package transport_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const (
	service = "/ruche.v1.CoordinatorService/"
	// testTimeout bounds a wait for something that must happen.
	testTimeout = time.Minute
)

func TestMain(m *testing.M) {
	testcluster.Main(m)
}

// caller uses one node as curl or a gRPC library would, without the Go client.
type caller struct {
	url, token   string
	http1, http2 *http.Client
}

func newCaller(t testing.TB, c *testcluster.Cluster, n *testcluster.Node, token string) caller {
	roots := x509.NewCertPool()
	roots.AddCert(c.CA.Cert)
	var one, two http.Protocols
	one.SetHTTP1(true)
	two.SetHTTP2(true)
	two.SetUnencryptedHTTP2(true)
	speaking := func(protocols *http.Protocols) *http.Client {
		transport := &http.Transport{Protocols: protocols, TLSClientConfig: &tls.Config{RootCAs: roots}, ExpectContinueTimeout: testTimeout}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport, Timeout: testTimeout}
	}
	return caller{n.URL, token, speaking(&one), speaking(&two)}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// answer is a reply to plain HTTP.
type answer struct {
	status int
	// header includes the trailers.
	header http.Header
	body   string
}

// request is what curl -d would send.
func (c caller) request(t *testing.T, operation, body string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+service+operation, strings.NewReader(body))
	check(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Authorization", "Bearer "+c.token)
	return req
}

func send(t *testing.T, client *http.Client, req *http.Request) answer {
	t.Helper()
	res, err := client.Do(req)
	check(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	check(t, err)
	for name, values := range res.Trailer {
		res.Header[name] = values
	}
	return answer{res.StatusCode, res.Header, string(body)}
}

// post tries again during an election, which a busy machine can bring on at any time.
func (c caller) post(t *testing.T, operation, body string) (a answer) {
	t.Helper()
	for range 20 {
		a = send(t, c.http1, c.request(t, operation, body))
		if !isTransient(a.header.Get("Ruche-Reason")) {
			break
		}
	}
	return a
}

func isTransient(reason string) bool {
	return reason == api.ReasonNoCoordinator || reason == api.ReasonOutcomeUnknown
}

// field returns the value at a path such as "entry.key".
func (a answer) field(t *testing.T, path string) any {
	t.Helper()
	var value any
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		t.Fatalf("%v: %.300s", err, a.body)
	}
	for name := range strings.SplitSeq(path, ".") {
		if list, ok := value.([]any); ok && len(list) > 0 {
			value = list[0]
		}
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

func (a answer) want(t *testing.T, path string, want any) {
	t.Helper()
	if got := a.field(t, path); got != want {
		t.Errorf("%s is %#v, want %#v, in %.300s", path, got, want, a.body)
	}
}

func (a answer) wantRefusal(t *testing.T, reason string) {
	t.Helper()
	if a.header.Get("Ruche-Reason") != reason || a.header.Get("Ruche-Applied") != "no" {
		t.Errorf("got %d %v %.300s, want %s and not applied", a.status, a.header, a.body, reason)
	}
}

// grpc returns a client for one operation.
func grpc[Req, Res any](c caller, operation string) *connect.Client[Req, Res] {
	return connect.NewClient[Req, Res](bearer{c}, c.url+service+operation, connect.WithGRPC())
}

type bearer struct {
	caller
}

func (b bearer) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer "+b.token)
	return b.http2.Do(req)
}

// unary is post for gRPC.
func unary[Res, Req any](ctx context.Context, c caller, operation string, req *Req) (*Res, error) {
	for tries := 1; ; tries++ {
		res, err := grpc[Req, Res](c, operation).CallUnary(ctx, connect.NewRequest(req))
		if err == nil {
			return res.Msg, nil
		} else if tries == 20 || !isTransient(rpcerror.Unwrap(err).GetReason()) {
			return nil, err
		}
	}
}

// wantRPCRefusal checks every form in which an RPC error gives its reason.
func wantRPCRefusal(t *testing.T, err error, code connect.Code, reason string) {
	t.Helper()
	var failed *connect.Error
	refusal := rpcerror.Unwrap(err)
	if !errors.As(err, &failed) || failed.Code() != code || refusal.GetReason() != reason ||
		!strings.HasPrefix(failed.Message(), reason+": ") ||
		failed.Meta().Get("Ruche-Reason") != reason || failed.Meta().Get("Ruche-Applied") != "no" {
		t.Fatalf("got %v with detail %v, want %v and %s", err, refusal, code, reason)
	}
}
