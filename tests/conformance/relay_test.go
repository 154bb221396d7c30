//go:build system && unix

package conformance

import (
	"net/http"
	"slices"
	"testing"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// The clients in this repository use only some of the encodings that another may.
func TestTheRelayCarriesEveryEncoding(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]connect.ClientOption{
		"protobuf":       nil,
		"JSON with gzip": {connect.WithProtoJSON(), connect.WithSendGzip()},
		"gRPC":           {connect.WithGRPC()},
		"gRPC with gzip": {connect.WithGRPC(), connect.WithSendGzip()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, nil, shared)
			r := must(relay.Start(shared.nodes, s.addAgent("caller")))(s)
			defer r.Close()
			h2c := &http.Client{Transport: httpclient.H2C(s.ctx, 0)}

			describe := connect.NewClient[api.DescribeRequest, api.DescribeResponse](h2c, r.Endpoints[0]+wire.DescribePath, options...)
			found := must(describe.CallUnary(s.ctx, connect.NewRequest(&api.DescribeRequest{})))(s).Msg.Endpoints
			equal(s, "the nodes", len(found), nodeCount)
			for _, node := range found {
				equal(s, "whether the relay has the address "+node.Url, slices.Contains(r.Endpoints, node.Url), true)
			}

			put := func(url string) string {
				req := connect.NewRequest(&api.PutRequest{Key: "plan", Parent: new(uint64(0))})
				req.Header().Set("Authorization", "Bearer "+r.Token)
				client := connect.NewClient[api.PutRequest, api.PutResponse](h2c, url+"/ruche.v1.CoordinatorService/Put", options...)
				_, err := client.CallUnary(s.ctx, req)
				if err != nil && rpcerror.Unwrap(err) == nil {
					return "broken"
				}
				return rpcerror.Unwrap(err).GetReason()
			}
			equal(s, "the answer to a call that goes round the relay", put(shared.nodes[0].Url), api.ReasonUnauthenticated)
			r.Follow(relay.Next(relay.Any, relay.Fault{Refuse: api.ReasonOverloaded}, loseReply))
			equal(s, "the relay's own refusal", put(r.Endpoints[0]), api.ReasonOverloaded)
			equal(s, "the answer that was lost", put(r.Endpoints[0]), "broken")
			equal(s, "the node's refusal", put(r.Endpoints[0]), api.ReasonConflict)

			calls := r.Calls(relay.Op("Put"))
			equal(s, "the recorded request", calls[1].Request.(*api.PutRequest).Key, "plan")
			equal(s, "the recorded response", calls[1].Response.(*api.PutResponse).Entry.Key, "plan")
			equal(s, "the recorded refusal", calls[2].Reason, api.ReasonConflict)
		})
	}
}
