package transport_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestOnlyAMembersPageMayCallAnotherNode(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := cluster.Leader()
	c, member := newCaller(t, cluster, leader, cluster.AddAgent("alice")), cluster.Others(leader)[0].URL
	for origin, allowed := range map[string]bool{
		member: true,
		strings.Replace(member, "127.0.0.1", "localhost", 1):     true,
		strings.Replace(member, "127.0.0.1", "ruche.example", 1): false,
		strings.Replace(member, "http", "https", 1):              false,
		"http://127.0.0.1": false,
	} {
		for _, method := range []string{http.MethodOptions, http.MethodPost} {
			req := c.request(t, "Describe", "")
			req.Method = method
			req.Header.Set("Origin", origin)
			got := send(t, c.http1, req)
			if !allowed {
				got.wantRefusal(t, api.ReasonForbidden)
			}
			if (got.header.Get("Access-Control-Allow-Origin") == origin) != allowed || (got.status < 300) != allowed {
				t.Errorf("%s from %s: got %d %v", method, origin, got.status, got.header)
			}
		}
	}
}
