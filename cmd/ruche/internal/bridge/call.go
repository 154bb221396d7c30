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
	// maxPages bounds what one list gathers from a swarm that is far larger than a team.
	maxPages = 10
)

// bridgeState is the state that is kept between tool calls.
type bridgeState struct {
	Config
	lifetime context.Context
	stop     context.CancelFunc

	dialing   sync.Mutex
	connected *client.Client

	// mu lets one call run at a time, so that a repeat sees what the first did. It guards the rest.
	mu sync.Mutex
	leaseState
	notifications
	sendHistory
	spans taskSpans
}

// toolCall is one call of a tool.
type toolCall struct {
	*bridgeState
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

func newBridgeState(ctx context.Context, config Config) *bridgeState {
	s := &bridgeState{Config: config, spans: taskSpans{}}
	s.names, s.updates, s.unanswered = map[uint64]string{}, map[uint64]string{}, map[string]unansweredSend{}
	s.lifetime, s.stop = context.WithCancel(ctx)
	return s
}

// call runs a tool, and returns all that the model is to read.
func (s *bridgeState) call(ctx context.Context, tool tool, arguments json.RawMessage) (string, *api.Error) {
	ctx, cancel := context.WithTimeout(ctx, tool.timeout)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	run, err := tool.bind(arguments)

	s.mu.Lock()
	defer s.mu.Unlock()
	t := &toolCall{bridgeState: s, ctx: ctx}
	// A malformed first call must not take an agent's lease.
	if err == nil || s.started {
		if failure := t.begin(); failure != nil {
			err = failure
		} else if err == nil {
			s.calls++
			t.followHoldings()
			err = run(t)
		}
	}
	var refusal *api.Error
	if err != nil {
		refusal = t.explain(err)
	}
	return t.withNotifications(refusal), refusal
}

func (s *bridgeState) client(ctx context.Context) (_ *client.Client, err error) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if s.connected == nil {
		s.connected, err = s.Connect(ctx)
	}
	return s.connected, err
}

// dropIfStale closes a client whose token or cluster may have been replaced, and reports whether it did.
func (s *bridgeState) dropIfStale(c *client.Client, err error) bool {
	if reason := api.ReasonOf(err); c == nil || reason != api.ReasonUnauthenticated && reason != api.ReasonClusterChanged {
		return false
	}
	s.drop(c)
	return true
}

// drop closes a client, so that the next call connects again.
func (s *bridgeState) drop(c *client.Client) {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	c.Close()
	if s.connected == c {
		s.connected = nil
	}
}

// meta names the lease in a request, so that a bridge that has lost it changes nothing.
func (t *toolCall) meta() *api.Meta {
	return &api.Meta{LeaseId: t.lease}
}

type withHeader interface{ GetHeader() *api.Header }

// do makes a request and records any losses in the reply. Every request must go through it, because
// the cluster reports a loss only once.
func do[Req any, Res withHeader](t *toolCall, operation func(context.Context, Req) (Res, error), req Req) (Res, error) {
	res, err := operation(t.ctx, req)
	t.recordLosses(res.GetHeader())
	t.recordLosses(refusalIn(err).GetHeader())
	return res, err
}

// doList is do for a list.
func doList[Req proto.Message, Res interface {
	pages.Page
	withHeader
}](t *toolCall, list func(context.Context, Req) (Res, error), req Req) (Res, error) {
	return do(t, func(ctx context.Context, req Req) (Res, error) { return pages.First(ctx, maxPages, list, req) }, req)
}
