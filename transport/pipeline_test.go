package transport

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
)

func TestSlowReaderLosesLargeReplies(t *testing.T) {
	// The router has no node: the header must be the reply's own.
	s := &stream{router: &router{}, out: pipeline.NewOutbox(replyBytes)}
	header, megabyte := &api.Header{ClusterId: "c", Epoch: 3}, strings.Repeat("v", 1<<20)
	// Refusals fill the backlog like any reply.
	for range maxUnsentBytes >> 20 {
		s.out.Add(&api.PipelineReply{Error: refuse.Invalid("%s", megabyte)})
	}
	large, err := proto.Marshal(&api.GetResponse{Header: header, Entry: &api.Entry{Value: megabyte}})
	if err != nil {
		t.Fatal(err)
	}
	s.unanswered.Add(1)
	s.answer(7, cluster.Reply{Response: large})

	var last *api.PipelineReply
	_ = s.out.Drain(t.Context(), func(frame []*api.PipelineReply) error {
		if last = frame[len(frame)-1]; last.Id == 7 {
			return errors.New("that is all")
		}
		return nil
	})
	if last.Response != nil || last.Error.GetApplied() != api.Applied_APPLIED_UNKNOWN || !proto.Equal(last.Error.Header, header) {
		t.Errorf("got %d bytes and %v, want an unknown outcome with the reply's header", len(last.Response), last.Error)
	}
}
