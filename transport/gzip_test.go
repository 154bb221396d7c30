package transport_test

import (
	"compress/gzip"
	"fmt"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func gzipped(text string) string {
	var compressed strings.Builder
	writer := gzip.NewWriter(&compressed)
	// Writing to memory cannot fail.
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return compressed.String()
}

func TestGzipRequests(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c := newCaller(t, cluster, cluster.Nodes[0], cluster.AddAgent("alice"))
	for protocol, option := range map[string]connect.ClientOption{
		"connect": connect.WithClientOptions(), "json": connect.WithProtoJSON(), "grpc": connect.WithGRPC(), "web": connect.WithGRPCWeb(),
	} {
		// The smallest requests go uncompressed, as a stream that declares gzip allows.
		options := []connect.ClientOption{option, connect.WithSendGzip(), connect.WithCompressMinBytes(100)}
		puts := connect.NewClient[api.PutRequest, api.PutResponse](bearer{c}, c.url+service+"Put", options...)
		stream := connect.NewClient[api.PipelineRequest, api.PipelineResponse](bearer{c}, c.url+wire.PipelinePath, options...).
			CallBidiStream(t.Context())
		for way, put := range map[string]func(*api.PutRequest) error{
			"unary": func(req *api.PutRequest) error {
				_, err := puts.CallUnary(t.Context(), connect.NewRequest(req))
				return err
			},
			"pipeline": func(req *api.PutRequest) error {
				// A failed Send leaves its cause for Receive.
				_ = stream.Send(&api.PipelineRequest{Calls: []*api.PipelineCall{{Id: 1, Operation: "Put", Request: []byte(encode(t, req))}}})
				for {
					if frame, err := stream.Receive(); err != nil || len(frame.Replies) > 0 {
						return err
					}
				}
			},
		} {
			t.Run(protocol+"/"+way, func(t *testing.T) {
				for _, size := range []int{0, 1000, mib} {
					key, value := fmt.Sprint(protocol, way, size), strings.Repeat("v", size)
					check(t, put(&api.PutRequest{Key: key, Value: value, Parent: new(uint64)}))
					got, err := cluster.Operator.Get(t.Context(), &api.GetRequest{Key: key})
					check(t, err)
					if got.Entry.Value != value {
						t.Errorf("%s has %d bytes", key, len(got.Entry.Value))
					}
				}
				err := put(&api.PutRequest{Key: "huge", Value: strings.Repeat("v", 2*wire.MaxRequestBytes), Parent: new(uint64)})
				wantRPCRefusal(t, err, connect.CodeInvalidArgument, api.ReasonTooLarge)
			})
		}
		check(t, stream.CloseRequest())
		check(t, stream.CloseResponse())
	}
}
