package transport_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const shortTimeout = 600 * time.Millisecond

func dialRaw(t *testing.T, addr, text string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, err = io.WriteString(conn, text)
	check(t, err)
	return conn
}

func TestSlowAndIdleCallersAreDropped(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: shortTimeout})
	const host = " HTTP/1.1\r\nHost: localhost\r\n"
	conns := map[string]net.Conn{}
	for name, text := range map[string]string{
		"silent":          "",
		"half a header":   "GET /livez" + host,
		"half a body":     "POST " + service + "Get" + host + "Content-Length: 100\r\n\r\n{",
		"an unread body":  "POST /livez" + host + "Content-Length: 100\r\n\r\n{",
		"idle after one":  "GET /livez" + host + "\r\n",
		"idle over HTTP2": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00",
	} {
		conns[name] = dialRaw(t, c.Nodes[0].Clients.Addr(), text)
	}
	for name, conn := range conns {
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stayed open", name)
		}
	}
}

func TestACallerThatTakesNoRepliesIsDropped(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: shortTimeout})
	_, err := c.Operator.Put(t.Context(), &api.PutRequest{Key: "k", Value: strings.Repeat("x", 1<<20), Parent: new(uint64)})
	check(t, err)
	get := fmt.Sprintf("POST %sGet HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 11\r\n\r\n"+`{"key":"k"}`,
		service, c.OperatorToken)
	// The replies fill the socket's buffers. From then on, a write fails only if the node has hung up.
	conn := dialRaw(t, c.Nodes[0].Clients.Addr(), strings.Repeat(get, 64))
	c.Eventually("the node to hang up", func() bool {
		_, err := io.WriteString(conn, "\r\n")
		return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	})
}

func TestOnlyAStreamWithAWorkingTokenStaysOpen(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, CallerTimeout: shortTimeout})
	alice := newCaller(t, c, c.Nodes[0], c.AddAgent("alice"))
	known, err := pipeline.Dial(t.Context(), alice.http2, alice.url, alice.token)
	check(t, err)
	defer known.Close()
	stranger, err := pipeline.Dial(t.Context(), alice.http2, alice.url, "ruche_stranger")
	check(t, err)
	defer stranger.Close()

	// A wait outlasts the caller timeout too.
	if waited := alice.post(t, "Fetch", `{"wait": "2s"}`); waited.status != 200 {
		t.Errorf("the wait gave %v", waited)
	}
	c.Eventually("the stranger's stream to close", func() bool { return !stranger.Open() })
	if !known.Open() {
		t.Fatal("the agent's stream was closed")
	}
	_, err = c.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: "alice"})
	check(t, err)
	c.Eventually("the revoked agent's stream to close", func() bool { return !known.Open() })
}
