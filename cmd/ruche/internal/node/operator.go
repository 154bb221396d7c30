package node

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/transport"
)

// NewOperatorToken replaces the operator's token, through the running node whose
// folder this is. Being able to read that node's key is the authority.
func NewOperatorToken(ctx context.Context, dataDir string) (Founded, error) {
	f, err := load(dataDir)
	if err != nil {
		return Founded{}, err
	}
	token, hash := client.NewToken()
	for doubt := false; ; {
		// The advertised address may not be reachable from the node's own machine.
		err := transport.SetOperator(ctx, f.peerListen(), f.ca, f.key, hash)
		switch reason := api.ReasonOf(err); {
		case err == nil:
			return Founded{f.identity(), token}, nil
		case isUnreachable(err) && !doubt:
			return Founded{}, refuse.With(api.ReasonNoCoordinator, "node %s does not answer (%v); start it first", f.Name, err)
		case reason == "" || reason == api.ReasonOutcomeUnknown:
			doubt = true
		case reason != api.ReasonNoCoordinator:
			return Founded{}, err
		}
		if sleep.For(ctx, joinPause) {
			continue
		}
		if doubt {
			return Founded{}, fmt.Errorf("no answer came, so the old token may have ended; run this again (%w)", ctx.Err())
		}
		return Founded{}, err
	}
}

func isUnreachable(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}
