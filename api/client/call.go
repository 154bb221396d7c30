package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	firstPause = 5 * time.Millisecond
	lastPause  = 250 * time.Millisecond
	// longestWait is past any that a node accepts. It keeps sums of durations from overflowing.
	longestWait = 24 * time.Hour
)

type request interface {
	proto.Message
	GetMeta() *api.Meta
}

type response interface {
	proto.Message
	GetHeader() *api.Header
}

// call is one request, across all its attempts.
type call struct {
	client *Client
	req    request
	// command is set if it matters how many times the request applies.
	command bool
	// number is the call that this client gave a command; nil if the caller gave its own.
	number *api.Call
	start  time.Time
	wait   time.Duration
	// unknown is set once an attempt may have applied. Only a replay or a stored outcome settles that.
	unknown bool
}

// run sends a command until it has an outcome.
func run[Res response](ctx context.Context, c *Client, req request, res Res) (Res, error) {
	k := &call{client: c, req: req, command: true}
	if req.GetMeta().GetCall() == nil {
		k.number = c.ledger.begin()
		defer func() { c.ledger.settle(k.number) }()
	}
	return result(res, k.retry(ctx, res))
}

// ask sends a request that is safe to repeat until it has an answer.
func ask[Res response](ctx context.Context, c *Client, req request, res Res) (Res, error) {
	return result(res, (&call{client: c, req: req}).retry(ctx, res))
}

func result[Res response](res Res, err error) (Res, error) {
	if err != nil {
		var none Res
		return none, err
	}
	return res, nil
}

func (k *call) retry(ctx context.Context, res response) error {
	if m, ok := k.req.(interface{ GetWait() *durationpb.Duration }); ok {
		k.wait = min(max(m.GetWait().AsDuration(), 0), longestWait)
	}
	k.start = time.Now()
	var last error
	for attempt := 0; ctx.Err() == nil; attempt++ {
		via, err := k.client.link(ctx)
		if err == nil {
			err = k.attempt(ctx, via, res, attempt > 0)
			if err == nil {
				return nil
			}
		}
		var refusal *api.Error
		if !errors.As(err, &refusal) {
			if ctx.Err() != nil {
				break
			}
			return k.giveUp(err)
		}
		last = refusal
		if !k.worthRetrying(refusal, via.to) {
			// A node that refused the connection has decided nothing about the command.
			if via.to != nil && isOutcome(refusal) {
				return refusal
			}
			return k.giveUp(refusal)
		}
		if time.Since(k.start)-k.wait > k.client.config.Timeout {
			return k.giveUp(refusal)
		}
		if refusal.Reason != api.ReasonStaleEpoch || attempt > 0 {
			pause(ctx, attempt)
		}
	}
	if last == nil && !k.unknown {
		return ctx.Err()
	}
	return fmt.Errorf("%w (%w)", k.giveUp(last), ctx.Err())
}

// isOutcome tells the state machine's decision on a command from what befell one attempt.
func isOutcome(refusal *api.Error) bool {
	switch refusal.Reason {
	case api.ReasonOutcomeUnknown, api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonStaleEpoch,
		api.ReasonUnauthenticated, api.ReasonClusterChanged, api.ReasonCallForgotten, api.ReasonUnavailableOperation,
		api.ReasonCallCancelled:
		return false
	}
	return true
}

// worthRetrying also readies the next attempt. from is nil if no node was reached.
func (k *call) worthRetrying(refusal *api.Error, from *endpoint) bool {
	switch refusal.Reason {
	case api.ReasonOutcomeUnknown, api.ReasonNoCoordinator:
		k.unknown = k.unknown || k.command && refusal.Reason == api.ReasonOutcomeUnknown
		k.client.nodes.leave(from)
		return true
	case api.ReasonOverloaded, api.ReasonCallCancelled:
		// This caller is still here, so it was a node on the way that cancelled.
		return true
	case api.ReasonStaleEpoch:
		return k.req.GetMeta().GetEpoch() == 0
	case api.ReasonCallForgotten:
		// A new number is safe if nothing can have applied under the old one, or a key stands behind it.
		if k.number == nil || k.unknown && k.req.GetMeta().GetIdempotencyKey() == "" {
			return false
		}
		k.client.ledger.settle(k.number)
		k.number = k.client.ledger.begin()
		return true
	}
	return false
}

// giveUp returns the last failure, unless the command may have applied before it.
func (k *call) giveUp(last error) error {
	switch reason := api.ReasonOf(last); {
	case !k.command && reason == api.ReasonOutcomeUnknown:
		return refuse.With(api.ReasonNoCoordinator, "no answer came from the coordinator; try again")
	case !k.unknown || reason == api.ReasonOutcomeUnknown:
		return last
	case last == nil:
		return refuse.Unknown("the caller stopped waiting")
	case errors.Is(last, ErrClosed):
		return fmt.Errorf("%w (%w)", refuse.Unknown("the client was closed"), last)
	}
	return refuse.Unknown(fmt.Sprintf("one attempt got no answer, and the last got %q", last.Error()))
}

// pause backs off, with jitter so that callers who failed together do not return together.
func pause(ctx context.Context, attempt int) {
	longest := min(firstPause<<min(attempt, 10), lastPause)
	sleep.For(ctx, longest/2+rand.N(longest/2))
}
