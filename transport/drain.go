package transport

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	stepAsideLimit = 3 * time.Second
	drainLimit     = 5 * time.Second
	// drainLinger lets the last replies reach the network.
	drainLinger = 100 * time.Millisecond
)

// drain ends the node's part so that no caller is left with an unknown outcome.
func (r *router) drain() {
	r.stopping.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), stepAsideLimit)
	defer cancel()
	r.node.StepDown(ctx)

	r.stopServing()
	for start := time.Now(); r.unanswered.Load() > 0 && time.Since(start) < drainLimit; {
		time.Sleep(electionPoll)
	}
	time.Sleep(drainLinger)
}

func stoppingRefusal() *api.Error {
	return refuse.With(api.ReasonNoCoordinator, "this node is stopping, and did nothing with the request; try another")
}

// count returns the context and the done that make a call known to drain, which cuts waits short.
func (r *router) count(ctx context.Context, waits bool, done func(cluster.Reply)) (context.Context, func(cluster.Reply)) {
	r.unanswered.Add(1)
	release := func() {}
	if waits {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		unhook := context.AfterFunc(r.serving, cancel)
		release = func() {
			unhook()
			cancel()
		}
	}
	return ctx, func(reply cluster.Reply) {
		if release(); reply.Err.GetReason() == api.ReasonCallCancelled && r.serving.Err() != nil {
			reply.Err = stoppingRefusal()
		}
		done(reply)
		r.unanswered.Add(-1)
	}
}
