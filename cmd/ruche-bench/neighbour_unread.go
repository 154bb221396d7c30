package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

// These cases are callers that have stopped reading, as a frozen process has.

const (
	// unreadCalls is how many values each caller asks for. Together they are more than a socket buffers.
	unreadCalls = 16
	unreadTime  = 10 * time.Second
	// unreadBuffer keeps what this program takes in for them small.
	unreadBuffer = 64 << 10
)

func largeKey(i int) string   { return numberedKey("large/", i) }
func largeValue(i int) string { return filler[i : i+1<<20] }

func (h *heavyRun) leaveUnreadAtCoordinator(ctx context.Context) error {
	return h.leaveUnread(ctx, h.urls[h.leader])
}

func (h *heavyRun) leaveUnreadAtFollower(ctx context.Context) error {
	return h.leaveUnread(ctx, h.urls[h.follower().name])
}

// leaveUnread's cleanup lasts from when the callers hang up until the same node serves all the values again.
func (h *heavyRun) leaveUnread(ctx context.Context, url string) error {
	for i := range unreadCalls {
		if _, err := h.defaultAgent.swap(ctx, largeKey(i), largeValue(i), 0); err != nil {
			return err
		}
	}
	askers := []asker{askAsJSON, askOverPipeline}
	connected, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if err := h.operation(func() error {
		err := forEach(ctx, h.size, 64, func(_ context.Context, i int) error {
			_, err := askers[i%len(askers)](connected, url, h.defaultAgent.token)
			return err
		})
		sleep.For(ctx, h.bench.quickDuration(unreadTime))
		return err
	}); err != nil {
		return err
	}
	hangUp()
	// Repeat the calls and read the replies, to show that the unread replies really were large.
	return h.cleanup(ctx, func() error {
		ctx, hangUp := context.WithTimeout(ctx, settleTimeout)
		defer hangUp()
		for _, ask := range askers {
			read, err := ask(ctx, url, h.defaultAgent.token)
			if err == nil {
				err = read()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// asker asks for all the values on a connection of its own, which closes when ctx ends.
// It returns a function that reads the replies and checks them.
type asker func(ctx context.Context, url, token string) (read func() error, err error)

// askAsJSON writes HTTP/1.1 requests one behind another.
func askAsJSON(ctx context.Context, url, token string) (func() error, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", strings.TrimPrefix(url, "http://"))
	if err != nil {
		return nil, err
	}
	if err := conn.(*net.TCPConn).SetReadBuffer(unreadBuffer); err != nil {
		return nil, cmp.Or(err, conn.Close())
	}
	conn = pipeline.CloseWith(ctx, conn)
	requests := bufio.NewWriter(conn)
	for i := range unreadCalls {
		body := strings.NewReader(fmt.Sprintf(`{"key": %q}`, largeKey(i)))
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/"+api.Contract+".CoordinatorService/Get", body)
		if err != nil {
			return nil, err
		}
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
		if err := request.Write(requests); err != nil {
			return nil, err
		}
	}
	return func() error { return readJSONValues(bufio.NewReader(conn)) }, requests.Flush()
}

func readJSONValues(replies *bufio.Reader) error {
	for i := range unreadCalls {
		response, err := http.ReadResponse(replies, nil)
		if err != nil {
			return err
		}
		var reply struct{ Entry struct{ Value string } }
		err = json.NewDecoder(response.Body).Decode(&reply)
		err = cmp.Or(err, response.Body.Close(), expect("the value", reply.Entry.Value, largeValue(i)))
		if err != nil {
			return fmt.Errorf("%s: %w", response.Status, err)
		}
	}
	return nil
}

// askOverPipeline sends all its calls in one frame.
func askOverPipeline(ctx context.Context, url, token string) (func() error, error) {
	transport := pipeline.NewTransport(caseTimeout)
	transport.HTTP2.MaxReceiveBufferPerStream = unreadBuffer
	transport.DialContext = func(dialing context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(dialing, network, address)
		if err != nil {
			return nil, err
		}
		return pipeline.CloseWith(ctx, conn), nil
	}
	stream := connect.NewClient[api.PipelineRequest, api.PipelineResponse](&http.Client{Transport: transport},
		url+wire.PipelinePath, connect.WithAcceptCompression("gzip", nil, nil)).CallBidiStream(ctx)
	stream.RequestHeader().Set("Authorization", "Bearer "+token)
	// Cancelling alone does not wake a transport that is waiting for more to send.
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	frame := &api.PipelineRequest{}
	for i := range unreadCalls {
		request, err := proto.Marshal(&api.GetRequest{Key: largeKey(i)})
		if err != nil {
			return nil, err
		}
		frame.Calls = append(frame.Calls, &api.PipelineCall{Id: uint64(i + 1), Operation: "Get", Request: request})
	}
	return func() error { return readPipelineValues(stream.Receive) }, stream.Send(frame)
}

func readPipelineValues(receive func() (*api.PipelineResponse, error)) error {
	for read := 0; read < unreadCalls; {
		frame, err := receive()
		if err != nil {
			return err
		}
		for _, reply := range frame.Replies {
			if reply.Error != nil {
				return reply.Error
			}
			got := &api.GetResponse{}
			err := proto.Unmarshal(reply.Response, got)
			err = cmp.Or(err, expect("the value", got.Entry.GetValue(), largeValue(int(reply.Id-1))))
			if err != nil {
				return err
			}
		}
		read += len(frame.Replies)
	}
	return nil
}
