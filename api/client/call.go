package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	minBackoff = 5 * time.Millisecond
	maxBackoff = 250 * time.Millisecond
	// maxWait is longer than any wait that a node accepts. It keeps sums of durations from overflowing.
	maxWait = 24 * time.Hour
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
	// isCommand is set if the request must apply at most once.
	isCommand bool
	// id identifies a command across its attempts. It is nil if the caller supplied its own meta.call.
	id    *api.Call
	start time.Time
	wait  time.Duration
	// mayHaveApplied is set once an attempt may have applied. After that, only a decision by the state machine shows the
	// outcome.
	mayHaveApplied bool
	// ignoresTimeout keeps the call trying until its context ends.
	ignoresTimeout bool
	// withdrawn is set once the call has given up what was left of its wait.
	withdrawn bool
}

// command sends a command until it has an outcome.
func command[Res response](ctx context.Context, c *Client, req request, res Res) (Res, error) {
	return result(res, (&call{client: c, req: req}).asCommand(ctx, res))
}

// commandUntilAnswered is command without [Config.Timeout]. It is for a command that a second call could apply again.
func (c *Client) commandUntilAnswered(ctx context.Context, req request, res response) error {
	return (&call{client: c, req: req, ignoresTimeout: true}).asCommand(ctx, res)
}

func (k *call) asCommand(ctx context.Context, res response) error {
	k.isCommand = true
	if k.req.GetMeta().GetCall() == nil {
		k.id = k.client.session.begin()
		defer func() { k.client.session.settle(k.id) }()
	}
	return k.retry(ctx, res)
}

// query sends a request that is safe to repeat until it has an answer.
func query[Res response](ctx context.Context, c *Client, req request, res Res) (Res, error) {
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
		k.wait = min(max(m.GetWait().AsDuration(), 0), maxWait)
	}
	k.start = time.Now()
	var last error
	for attempt := 0; ctx.Err() == nil; attempt++ {
		via, err := k.client.link(ctx)
		if err == nil {
			err = k.attempt(ctx, via, res, attempt > 0)
		}
		if err == nil {
			return nil
		}
		var refusal *api.Error
		if !errors.As(err, &refusal) {
			if ctx.Err() != nil {
				break
			}
			return k.giveUp(err)
		}
		last = refusal
		if !k.prepareRetry(refusal, via.to) {
			// A node that refused the connection has decided nothing about the command. Nor has a proxy, whose refusal has no header.
			if via.to != nil && refusal.Header != nil && isDecision(refusal) {
				return refusal
			}
			return k.giveUp(refusal)
		}
		if !k.ignoresTimeout && time.Since(k.start)-k.wait > k.client.config.Timeout {
			return k.giveUp(refusal)
		}
		if refusal.Reason != api.ReasonStaleEpoch || attempt > 0 {
			backoff(ctx, attempt)
		}
	}
	if last == nil && !k.mayHaveApplied {
		return ctx.Err()
	}
	return fmt.Errorf("%w (%w)", k.giveUp(last), ctx.Err())
}

// isDecision reports whether a refusal is the state machine's decision on the command, rather than the failure of one
// attempt.
func isDecision(refusal *api.Error) bool {
	switch refusal.Reason {
	case api.ReasonOutcomeUnknown, api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonStaleEpoch,
		api.ReasonUnauthenticated, api.ReasonClusterChanged, api.ReasonCallForgotten, api.ReasonUnavailableOperation,
		api.ReasonCallCancelled:
		return false
	}
	return true
}

// prepareRetry reports whether to send the request again, and if so prepares the next attempt. from is nil if no node
// was reached.
func (k *call) prepareRetry(refusal *api.Error, from *endpoint) bool {
	switch refusal.Reason {
	case api.ReasonOutcomeUnknown, api.ReasonNoCoordinator:
		k.mayHaveApplied = k.mayHaveApplied || k.isCommand && refusal.Reason == api.ReasonOutcomeUnknown
		k.client.nodes.failOver(from)
		return true
	case api.ReasonOverloaded, api.ReasonCallCancelled:
		// This caller did not cancel, so the cancellation came from a forwarding node.
		return true
	case api.ReasonStaleEpoch:
		return k.req.GetMeta().GetEpoch() == 0
	case api.ReasonCallForgotten:
		// A new id is safe if nothing can have applied under the old one, or if the request has an idempotency key.
		if k.id == nil || k.mayHaveApplied && k.req.GetMeta().GetIdempotencyKey() == "" {
			return false
		}
		k.client.session.settle(k.id)
		k.id = k.client.session.begin()
		return true
	}
	return false
}

// giveUp returns the error for the caller: the last failure, or OUTCOME_UNKNOWN if an earlier attempt may have applied.
func (k *call) giveUp(last error) error {
	switch reason := api.ReasonOf(last); {
	case !k.isCommand && reason == api.ReasonOutcomeUnknown:
		unknown, _ := errors.AsType[*api.Error](last)
		cause := strings.TrimSuffix(unknown.Message, refuse.Unknown("").Message)
		return refuse.With(api.ReasonNoCoordinator, "no answer came from the coordinator (%s); try again", cause)
	case !k.mayHaveApplied || reason == api.ReasonOutcomeUnknown:
		return last
	case last == nil:
		return refuse.Unknown("the caller stopped waiting")
	case errors.Is(last, ErrClosed):
		return fmt.Errorf("%w (%w)", refuse.Unknown("the client was closed"), last)
	}
	return refuse.Unknown(fmt.Sprintf("one attempt got no answer, and the last got %q", last.Error()))
}

// backoff sleeps before a retry, with jitter so that callers that failed together do not retry together.
func backoff(ctx context.Context, attempt int) {
	limit := min(minBackoff<<min(attempt, 10), maxBackoff)
	sleep.For(ctx, limit/2+rand.N(limit/2))
}
