package pipeline

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// freezing loses what is written to it once it is frozen.
type freezing struct {
	net.Conn
	frozen *atomic.Bool
}

func (c freezing) Write(p []byte) (int, error) {
	if c.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestAProbeDropsAFrozenNodeAndKeepsOneThatIsOnlySlow(t *testing.T) {
	t.Parallel()
	routes := http.NewServeMux()
	routes.Handle(wire.PipelinePath, connect.NewBidiStreamHandler(wire.PipelinePath,
		func(ctx context.Context, stream *connect.BidiStream[api.PipelineRequest, api.PipelineResponse]) error {
			err := stream.Send(&api.PipelineResponse{})
			<-ctx.Done()
			return err
		}))
	server := httptest.NewUnstartedServer(routes)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	var frozen atomic.Bool
	transport := NewTransport(time.Hour)
	transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	transport.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		if err != nil {
			return nil, err
		}
		return CloseWith(t.Context(), freezing{conn, &frozen}), nil
	}
	link, err := Dial(t.Context(), &http.Client{Transport: transport}, server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	probe := func() {
		link.Probe()
		for link.probing.Load() {
			time.Sleep(time.Millisecond)
		}
	}
	probe()
	if !link.Open() {
		t.Fatal("a node that answers was dropped")
	}
	frozen.Store(true)
	replies := make(chan *api.PipelineReply, 1)
	link.Call(&api.PipelineCall{}, func(reply *api.PipelineReply) { replies <- reply })
	// One probe may still meet the last bytes from before the freeze.
	for i := 0; i < 3 && link.Open(); i++ {
		probe()
	}
	select {
	case reply := <-replies:
		if reply.Error.GetReason() != api.ReasonOutcomeUnknown {
			t.Errorf("the call got %v", reply)
		}
	case <-time.After(time.Minute):
		t.Error("a frozen node was kept")
	}
}
