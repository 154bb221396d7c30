package bridge

import (
	"context"
	"encoding/json"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

const (
	pageSize = 1000
	// mostPages bounds what one list gathers from a swarm that is far larger than a team.
	mostPages = 10
)

// session is what lasts from one tool call to the next.
type session struct {
	Config
	life context.Context
	stop context.CancelFunc

	dialing   sync.Mutex
	connected *client.Client

	// mu lets one call run at a time, so that a repeat sees what the first did. It guards the rest.
	mu sync.Mutex
	tenure
	news
	sends
}

// turn is one tool call.
type turn struct {
	*session
	ctx context.Context
	c   *client.Client
	// holdings is what the lease held as the call began.
	holdings []*api.Holding
	out      reply
	// showedInbox is set by a reply that has already said what is unread.
	showedInbox bool
	// listedLosses need no line of their own, if the reply that lists them is given.
	listedLosses []*loss
}

func newSession(ctx context.Context, config Config) *session {
	s := &session{Config: config}
	s.life, s.stop = context.WithCancel(ctx)
	return s
}

// call runs a tool, and returns all that the model is to read.
func (s *session) call(ctx context.Context, tool tool, arguments json.RawMessage) (string, *api.Error) {
	ctx, cancel := context.WithTimeout(ctx, tool.time)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	run, err := tool.bind(arguments)

	s.mu.Lock()
	defer s.mu.Unlock()
	t := &turn{session: s, ctx: ctx}
	// A malformed first call is no reason to take an agent.
	if err == nil || s.started {
		if failure := t.begin(); failure != nil {
			err = failure
		} else if err == nil {
			s.calls++
			err = run(t)
		}
	}
	var refusal *api.Error
	if err != nil {
		refusal = t.explain(err)
	}
	return t.withNews(refusal), refusal
}

func (s *session) client(ctx context.Context) (_ *client.Client, err error) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if s.connected == nil {
		s.connected, err = s.Connect(ctx)
	}
	return s.connected, err
}

// dropIfStale closes a client whose token or cluster may have been replaced, and reports whether it did.
func (s *session) dropIfStale(c *client.Client, err error) bool {
	if reason := api.ReasonOf(err); c == nil || reason != api.ReasonUnauthenticated && reason != api.ReasonClusterChanged {
		return false
	}
	s.drop(c)
	return true
}

// drop closes a client, so that the next call connects again.
func (s *session) drop(c *client.Client) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	c.Close()
	if s.connected == c {
		s.connected = nil
	}
}

// meta keeps a bridge that has lost its lease from changing anything.
func (t *turn) meta() *api.Meta {
	return &api.Meta{LeaseId: t.lease}
}

type headed interface{ GetHeader() *api.Header }

// do makes every request, because the cluster tells of a loss in one reply and then forgets it.
func do[Req any, Res headed](t *turn, operation func(context.Context, Req) (Res, error), req Req) (Res, error) {
	res, err := operation(t.ctx, req)
	t.hear(res.GetHeader())
	t.hear(refusalIn(err).GetHeader())
	return res, err
}

// gather is do for a list.
func gather[Req proto.Message, Res interface {
	pages.Page
	headed
}](t *turn, list func(context.Context, Req) (Res, error), req Req) (Res, error) {
	return do(t, func(ctx context.Context, req Req) (Res, error) { return pages.First(ctx, mostPages, list, req) }, req)
}
