package node

import (
	"context"
	"errors"
	"net"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/transport"
)

// NewOperatorToken replaces the operator's token, through the running node whose
// folder this is. Being able to read that node's key is the authority. It waits for a node that is being started from a manifest.
func NewOperatorToken(ctx context.Context, dataDir string) (Credentials, error) {
	token, hash := client.NewToken()
	for doubt := false; ; {
		f, err := awaitFolder(ctx, dataDir)
		if err != nil {
			return Credentials{}, err
		}
		// The call is not cancelled with ctx: waiting for the node's refusal is better than an unknown outcome.
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), joinTimeout)
		// The advertised address may not be reachable from the node's own machine.
		err = transport.SetOperator(bounded, f.peerListen(), f.keys, f.key, hash)
		cancel()
		switch reason := api.ReasonOf(err); {
		case err == nil:
			return Credentials{f.identity(), token}, nil
		case isUnreachable(err) && !doubt:
			if !isLocked(dataDir) {
				return Credentials{}, refuse.With(api.ReasonNoCoordinator, "node %s does not answer (%v); start it first", f.Name, err)
			}
			err = refuse.With(api.ReasonNoCoordinator, "node %s is still starting (%v); see its log", f.Name, err)
		case reason == "" || reason == api.ReasonOutcomeUnknown:
			doubt = true
		case reason != api.ReasonNoCoordinator:
			return Credentials{}, err
		}
		if sleep.For(ctx, joinPause) {
			continue
		}
		if doubt {
			return Credentials{}, &api.Error{
				Reason: api.ReasonOutcomeUnknown, Applied: api.Applied_APPLIED_UNKNOWN,
				Message: "no answer came, so the old token may have ended; run this again",
			}
		}
		return Credentials{}, err
	}
}

// awaitFolder loads a folder, and waits while its node is still looking for its cluster.
func awaitFolder(ctx context.Context, dataDir string) (*folder, error) {
	for {
		f, err := load(dataDir)
		if !errors.Is(err, ErrEmpty) || !isLocked(dataDir) {
			return f, err
		}
		if !sleep.For(ctx, joinPause) {
			return nil, refuse.With(api.ReasonNoCoordinator, "the node in %s has yet to form or join a cluster; its log says why", dataDir)
		}
	}
}

func isUnreachable(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}
