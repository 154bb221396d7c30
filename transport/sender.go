package transport

import (
	"context"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
)

// maxUrgentBytes is how far a client may fall behind in reading refusals and renewals
// before its stream takes no more calls. Other replies count against its swarm.
const maxUrgentBytes = 64 << 10

// sender writes the replies of one Pipeline stream. Its three lanes take turns a frame at a time,
// so a renewal is never behind a backlog, and a small reply never waits for memory to encode a large one.
type sender struct {
	router *router
	ctx    context.Context
	stop   context.CancelFunc
	write  func(*api.PipelineResponse) error
	// writing is held over each write.
	writing              sync.Mutex
	urgent, small, large replyLane
	// unsent counts the calls whose replies have been neither sent nor abandoned.
	unsent sync.WaitGroup
}

// replyLane gets a goroutine when it is first used, since a node may have thousands of quiet streams.
type replyLane struct {
	*pipeline.SendQueue[*pipelineReply]
	start func()
}

type pipelineReply struct {
	id uint64
	outgoing
}

// newSender returns a sender whose ctx ends if a write fails.
func newSender(ctx context.Context, r *router, write func(*api.PipelineResponse) error) *sender {
	s := &sender{router: r, write: write}
	s.ctx, s.stop = context.WithCancel(ctx)
	s.urgent, s.small, s.large = s.newLane(s.sendTogether), s.newLane(s.sendTogether), s.newLane(s.sendEach)
	return s
}

func (s *sender) newLane(send func([]*pipelineReply) error) replyLane {
	out := pipeline.NewSendQueue((*pipelineReply).Size)
	drain := func() {
		_ = out.Drain(s.ctx, send)
		s.stop()
		s.finish(out.Close()...)
	}
	return replyLane{out, sync.OnceFunc(func() { go drain() })}
}

// add never blocks.
func (s *sender) add(id uint64, out outgoing) {
	lane := &s.small
	if out.urgent {
		lane = &s.urgent
	} else if out.large {
		lane = &s.large
	}
	reply := &pipelineReply{id, out}
	lane.start()
	if !lane.Add(reply) {
		s.finish(reply)
	}
}

func (s *sender) sendTogether(replies []*pipelineReply) error {
	defer s.finish(replies...)
	frame := &api.PipelineResponse{Replies: make([]*api.PipelineReply, len(replies))}
	for i, reply := range replies {
		frame.Replies[i] = &api.PipelineReply{Id: reply.id, Response: reply.Response, Error: s.router.withHeader(reply.Err)}
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	return s.write(frame)
}

func (s *sender) sendEach(replies []*pipelineReply) error {
	for i, reply := range replies {
		if err := s.router.awaitEncoding(s.ctx, &reply.outgoing, binaryCopies); err != nil {
			s.finish(replies[i:]...)
			return err
		}
		if err := s.sendTogether(replies[i : i+1]); err != nil {
			s.finish(replies[i+1:]...)
			return err
		}
	}
	return nil
}

func (s *sender) finish(replies ...*pipelineReply) {
	for _, reply := range replies {
		reply.release()
		s.unsent.Done()
	}
}

// close abandons what is unsent, and returns once nothing more will be written.
func (s *sender) close() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.stop()
}
