package transport

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	stepDownTimeout = 3 * time.Second
	drainTimeout    = 5 * time.Second
	// drainGrace lets the last replies reach the network.
	drainGrace = 100 * time.Millisecond
)

// drain hands over the lead and finishes the calls in flight, so that no caller is left with an unknown outcome.
func (r *router) drain() {
	r.stopping.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), stepDownTimeout)
	defer cancel()
	r.node.StepDown(ctx)

	r.stopServing()
	for start := time.Now(); r.unanswered.Load() > 0 && time.Since(start) < drainTimeout; {
		time.Sleep(electionPoll)
	}
	time.Sleep(drainGrace)
}

func stoppingRefusal() *api.Error {
	return refuse.With(api.ReasonNoCoordinator, "this node is stopping, and did nothing with the request; try another")
}

// trackCall wraps a call's context and done, so that drain waits for the call. If the call has a wait, drain cancels it.
func (r *router) trackCall(ctx context.Context, waits bool, done func(cluster.Reply)) (context.Context, func(cluster.Reply)) {
	r.unanswered.Add(1)
	release := func() {}
	if waits {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		stopWatching := context.AfterFunc(r.serving, cancel)
		release = func() {
			stopWatching()
			cancel()
		}
	}
	return ctx, func(reply cluster.Reply) {
		release()
		if reply.Err.GetReason() == api.ReasonCallCancelled && r.serving.Err() != nil {
			reply.Err = stoppingRefusal()
		}
		done(reply)
		r.unanswered.Add(-1)
	}
}
