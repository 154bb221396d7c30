package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/secret"
)

func (a *app) showToken(did, agent string, o *offer) {
	a.out.Line("%s", o.token)
	if o.saved {
		a.notes.Line("%s %s. Act as it with --as %[2]s, or give it this token as RUCHE_TOKEN.", did, agent)
	} else {
		a.notes.Line("%s %s. Give it this token as RUCHE_TOKEN; there is no other copy.", did, agent)
	}
}

// offer is a token on its way to the cluster.
type offer struct {
	clusterID, key, token string
	// saved is set once the token is in the context, and resumed if an earlier run left it pending.
	saved, resumed bool
	// replaces is set if it is to take the place of the agent's present token.
	replaces bool
	// ephemeral is set if the cluster will retire the agent once it has no lease.
	ephemeral bool
	// agent is the token's owner, if the cluster has shown it.
	agent *api.Agent
}

// reserve saves the token before the cluster hears of it, so that no crash or lost reply can lose it.
func (a *app) reserve(o *offer) {
	err := a.updateContext(func(known *contexts.Context) {
		cluster := a.ensureCluster(known, o.clusterID)
		o.resumed = cluster.Pending[o.key] != ""
		if held := cluster.Agents[o.key]; held != "" && !o.replaces {
			o.token = held
		} else {
			o.token = cmp.Or(cluster.Pending[o.key], o.token)
			cluster.Pending[o.key] = o.token
		}
	})
	if o.saved = err == nil; !o.saved {
		a.notes.Line("warning: %v", err)
	}
}

func (a *app) ensureCluster(known *contexts.Context, id string) *contexts.Cluster {
	cluster := known.Ensure(id)
	if len(cluster.Endpoints) == 0 {
		cluster.Endpoints, cluster.CA = a.target.Endpoints, string(a.target.CA)
	}
	return cluster
}

// register offers the token, and settles the pending token once its fate is known.
func (a *app) register(ctx context.Context, o *offer, add func(tokenHash string) error) error {
	err := add(secret.HexHash(o.token))
	refused, final := err != nil, []string{api.ReasonAlreadyExists, api.ReasonInvalid, api.ReasonNotFound}
	switch reason := api.ReasonOf(err); {
	case reason == api.ReasonOutcomeUnknown && o.saved:
		return withHint(err, "the token is saved; run the same command again to settle it")
	case reason == api.ReasonOutcomeUnknown:
		return fmt.Errorf("%w (if it did, the token is %s)", err, o.token)
	case o.resumed && reason == api.ReasonAlreadyExists:
		switch check := a.tryToken(ctx, o); {
		case check == nil:
			err, refused = nil, false
		case api.ReasonOf(check) != api.ReasonUnauthenticated:
			return check
		}
	case refused && (o.resumed || !slices.Contains(final, reason)):
		// Another run may have got the same token accepted, so it stays.
		return err
	}
	if o.saved {
		// If this fails the token stays pending, where --as finds it too.
		_ = a.updateContext(func(known *contexts.Context) {
			cluster := known.Ensure(o.clusterID)
			delete(cluster.Pending, o.key)
			if !refused {
				cluster.Agents[o.key] = o.token
			}
		})
	}
	return err
}

// tryToken returns nil if the cluster knows the token, and notes whose it is.
func (a *app) tryToken(ctx context.Context, o *offer) error {
	config := a.target
	config.Token = o.token
	caller, err := callerOf(ctx, config)
	o.agent = caller.GetAgent()
	return err
}

// forgetAgent drops a revoked agent's token, if it is saved. One that stays behind is harmless.
func (a *app) forgetAgent(clusterID string, agent *api.Agent) {
	if known, err := a.loadContext(); err == nil && known.Clusters[clusterID] != nil {
		_ = a.updateContext(func(known *contexts.Context) {
			delete(known.Ensure(clusterID).Agents, contexts.AgentKey(agent.GetSwarm(), agent.GetName()))
		})
	}
}
