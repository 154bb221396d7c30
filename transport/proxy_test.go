package transport_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/transport"
)

func TestOnlyTheOperatorCanVouchForAProxy(t *testing.T) {
	t.Parallel()
	public := []string{"https://Ruche.example"}
	for level, proxy := range []transport.Proxy{{}, {PublicURLs: public}, {PublicURLs: public, EndsTLS: true}} {
		cluster := testcluster.Start(t, testcluster.Options{Nodes: 1, Proxy: proxy})
		c := newCaller(t, cluster, cluster.Nodes[0], "")
		const always, withURL, withTLS, never = 0, 1, 2, 3
		for _, test := range []struct {
			host, origin string
			allowed      int
		}{
			{"127.0.0.1:7420", "", always},
			{"ruche.example", "", withURL},
			{"ruche.example", "https://ruche.example", withURL},
			{"127.0.0.1:7420", "https://ruche.example", withURL},
			{"192.0.2.1:7420", "https://ruche.example", withTLS},
			{"127.0.0.1:7420", "http://ruche.example", never},
			{"127.0.0.1:7420", "https://ruche.example:8443", never},
			{"127.0.0.1:7420", "https://other.ruche.example", never},
			{"127.0.0.1:7420", "null", never},
			{"other.example", "", never},
			{"other.example", "http://other.example", never},
		} {
			req := c.request(t, "Describe", "")
			req.Host = test.host
			req.Header.Set("Origin", test.origin)
			scheme, host, _ := strings.Cut(test.origin, "://")
			req.Header.Set("X-Forwarded-Proto", scheme)
			req.Header.Set("X-Forwarded-Host", host)
			req.Header.Set("Forwarded", fmt.Sprintf("proto=%s;host=%q", scheme, host))
			got := send(t, c.http1, req)
			if (got.status == http.StatusForbidden) != (level < test.allowed) || got.header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("with %+v, %+v got %d %v", proxy, test, got.status, got.header)
			}
		}
	}
}

func TestAReplyInHTTP10DeclaresItsLength(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	conn, err := net.Dial("tcp", cluster.Nodes[0].Clients.Addr())
	check(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "POST %sDescribe HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/proto\r\nContent-Length: 0\r\n\r\n", service)
	check(t, err)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	check(t, err)
	// The server gives the length of a reply under 4 KiB by itself.
	if len(body) < 4<<10 || res.ContentLength != int64(len(body)) || res.Header.Get(pipeline.UnavailableHeader) == "" {
		t.Errorf("%d bytes came with %v", len(body), res.Header)
	}
}
