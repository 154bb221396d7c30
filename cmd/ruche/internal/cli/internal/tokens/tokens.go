// Package tokens gives agents new tokens. A token is saved as pending before the cluster learns its hash,
// so that no crash or lost reply can lose it. It has no verbs.
package tokens

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/secret"
)

// Offer is a new token that the cluster may not have accepted yet.
type Offer struct {
	ClusterID, Key, Token string
	// Saved is set once the token is in the context, and resumed if an earlier run left it pending.
	Saved, resumed bool
	// Replaces is set if it is to take the place of the agent's present token.
	Replaces bool
	// Ephemeral is set if the cluster will retire the agent once it has no lease.
	Ephemeral bool
	// Agent is the token's owner, if the cluster has shown it.
	Agent *api.Agent
}

// Reserve saves the token before the cluster hears of it, so that no crash or lost reply can lose it.
func Reserve(s *session.Session, o *Offer) {
	err := s.UpdateContext(func(known *contexts.Context) {
		cluster := EnsureCluster(s, known, o.ClusterID)
		o.resumed = cluster.Pending[o.Key] != ""
		if held := cluster.Agents[o.Key]; held != "" && !o.Replaces {
			o.Token = held
		} else {
			o.Token = cmp.Or(cluster.Pending[o.Key], o.Token)
			cluster.Pending[o.Key] = o.Token
		}
	})
	o.Saved = err == nil
	if !o.Saved {
		s.Notes.Line("warning: %v", err)
	}
}

// EnsureCluster returns a cluster's entry. A new one gets the session's endpoints and CA.
func EnsureCluster(s *session.Session, known *contexts.Context, id string) *contexts.Cluster {
	cluster := known.Ensure(id)
	if len(cluster.Endpoints) == 0 {
		cluster.Endpoints, cluster.CA = s.Target.Endpoints, string(s.Target.CA)
	}
	return cluster
}

// Register calls add with the token's hash. Once the outcome is known, it confirms or drops the pending token in the context.
func Register(ctx context.Context, s *session.Session, o *Offer, add func(tokenHash string) error) error {
	err := add(secret.HexHash(o.Token))
	final := []string{api.ReasonAlreadyExists, api.ReasonInvalid, api.ReasonNotFound}
	switch reason := api.ReasonOf(err); {
	case reason == api.ReasonOutcomeUnknown && o.Saved:
		return exit.WithHint(err, "the token is saved; run the same command again to settle it")
	case reason == api.ReasonOutcomeUnknown:
		return fmt.Errorf("%w (if it did, the token is %s)", err, o.Token)
	case o.resumed && reason == api.ReasonAlreadyExists:
		switch check := Try(ctx, s, o); {
		case check == nil:
			err = nil
		case api.ReasonOf(check) != api.ReasonUnauthenticated:
			return check
		}
	case err != nil && (o.resumed || !slices.Contains(final, reason)):
		// Another run may have got the same token accepted, so it stays.
		return err
	}
	if o.Saved {
		// If this fails the token stays pending, where --as finds it too.
		_ = s.UpdateContext(func(known *contexts.Context) {
			cluster := known.Ensure(o.ClusterID)
			delete(cluster.Pending, o.Key)
			if err == nil {
				cluster.Agents[o.Key] = o.Token
			}
		})
	}
	return err
}

// ForgetAgent drops a revoked agent's token, if it is saved. One that stays behind is harmless.
func ForgetAgent(cfg *settings.Settings, clusterID string, agent *api.Agent) {
	if known, err := cfg.LoadContext(); err == nil && known.Clusters[clusterID] != nil {
		_ = cfg.UpdateContext(func(known *contexts.Context) {
			delete(known.Ensure(clusterID).Agents, contexts.AgentKey(agent.GetSwarm(), agent.GetName()))
		})
	}
}

// Enrol adds an agent with the enrolment token, and saves its token if it has a name. For a wrapper, it returns a nil
// Offer if that name's token is already saved, and makes an agent ephemeral if its token is not saved.
func Enrol(ctx context.Context, s *session.Session, name string, wrapper bool) (agent string, o *Offer, err error) {
	// The enrolment token says which swarm the agent is in.
	s.IgnoreRepository()
	s.Target, err = s.ClientConfig(ctx, session.NoToken)
	if err != nil {
		return "", nil, err
	}
	s.Target.Token = s.EnrolmentToken()
	c, err := dialer.Dial(ctx, s.Target)
	if err != nil {
		return "", nil, err
	}
	defer c.Close()
	o = &Offer{Key: contexts.AgentKey(s.Swarm, name), Token: secret.New()}
	o.ClusterID, err = dialer.ClusterOf(ctx, c)
	if err != nil {
		return "", nil, err
	}
	if name != "" {
		// The enrolment token may be long gone by the time that a worker restarts.
		if known, err := s.LoadContext(); wrapper && err == nil && known.Ensure(o.ClusterID).Agents[o.Key] != "" {
			return name, nil, nil
		}
		Reserve(s, o)
	}
	if wrapper && !o.Saved {
		o.Ephemeral, err = c.Supports(ctx, api.FeatureEphemeralAgents)
		if err != nil {
			return "", nil, err
		}
	}
	err = Register(ctx, s, o, func(hash string) error {
		res, err := c.Enrol(ctx, &api.EnrolRequest{TokenHash: hash, Name: name, Ephemeral: o.Ephemeral})
		agent = res.GetAgent().GetName()
		return err
	})
	if err != nil {
		return "", nil, err
	}
	return agent, o, nil
}

// Show prints the token to standard output, and how to use it to standard error.
func Show(std *stdio.Streams, did, agent string, o *Offer) {
	std.Out.Line("%s", o.Token)
	if o.Saved {
		std.Notes.Line("%s %s. Act as it with --as %[2]s, or give it this token as RUCHE_TOKEN.", did, agent)
	} else {
		std.Notes.Line("%s %s. Give it this token as RUCHE_TOKEN; there is no other copy.", did, agent)
	}
}

// Try returns nil if the cluster knows the token, and notes whose it is.
func Try(ctx context.Context, s *session.Session, o *Offer) error {
	config := s.Target
	config.Token = o.Token
	caller, err := dialer.CallerOf(ctx, config)
	o.Agent = caller.GetAgent()
	return err
}
