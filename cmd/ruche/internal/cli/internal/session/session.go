// Package session decides which cluster a verb talks to and as whom, and connects it. The choice comes from the
// settings, the enclosing repository, the coding session and the saved context. It has no verbs.
package session

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/textfile"
)

// Session is the state of one run of one command.
type Session struct {
	*settings.Settings
	*stdio.Streams
	// Cmd is the command that runs. It is nil until the command line has been parsed and checked.
	Cmd *cobra.Command
	// Target is the configuration with which the verb's client connected.
	Target client.Config
	// Enrolled is the token of an agent that this run created, and did not save.
	Enrolled string

	// tree is the worktree that the command runs in, or nil. treeKnown is set once it has been looked up.
	tree      *worktree.Tree
	treeKnown bool
	// skipsRepository is set if that worktree's repository must not choose the cluster and the swarm.
	skipsRepository bool
}

// New returns a session whose settings are filled in when the command line is parsed.
func New(std *stdio.Streams) *Session {
	return &Session{Settings: &settings.Settings{}, Streams: std}
}

// Verb is the part of a command that needs the cluster.
type Verb func(ctx context.Context, c *client.Client, args []string) error

// Connected returns a cobra RunE that runs a verb with a client for the caller.
func (s *Session) Connected(who Role, run Verb) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		c, err := s.Dial(ctx, who)
		if err != nil {
			return err
		}
		defer c.Close()
		err = run(ctx, c, args)
		switch api.ReasonOf(err) {
		case api.ReasonForbidden:
			return s.explainForbidden(ctx, c, who, err)
		case api.ReasonInvalid, api.ReasonUnavailableOperation:
			return explainUnknown(ctx, c, err)
		}
		return err
	}
}

// Dial connects as the caller, and sets Target.
func (s *Session) Dial(ctx context.Context, who Role) (_ *client.Client, err error) {
	s.Target, err = s.ClientConfig(ctx, who)
	if err != nil {
		return nil, err
	}
	return dialer.Dial(ctx, s.Target)
}

// explainUnknown suggests an upgrade when a node of an earlier release refuses an operation or a field that it does not know.
func explainUnknown(ctx context.Context, c *client.Client, refusal error) error {
	text := refusal.Error()
	if !strings.Contains(text, "a field that this cluster does not know") && !strings.Contains(text, "there is no operation") {
		return refusal
	}
	upgraded, err := c.Supports(ctx, api.FeatureJobSubmissions)
	if upgraded || err != nil {
		return refusal
	}
	return exit.WithHint(refusal, "this needs feature level 2; once every node has it, an operator runs: ruche admin upgrade")
}

// ClientConfig decides where to connect and as whom: by flags, then the environment, then the saved context.
func (s *Session) ClientConfig(ctx context.Context, who Role) (config client.Config, err error) {
	config = client.Config{Endpoints: s.GivenEndpoints(), Swarm: s.Swarm, Timeout: s.Timeout, OnNewCA: s.onNewCA}
	if slices.Contains(cmdline.UnusedBy(s.Cmd), "swarm") {
		// RUCHE_SWARM may name one that has been removed.
		config.Swarm = ""
	}
	if s.Timeout <= 0 {
		return config, refuse.Invalid("--timeout must be above 0, such as 10s")
	}
	if who != NoToken {
		config.Token, err = s.GivenToken(ctx)
		if err != nil {
			return config, err
		}
	}
	needsToken := who != NoToken && config.Token == ""
	known, inRepository, err := s.CallersContext(ctx, needsToken)
	if err != nil {
		if needsToken || len(config.Endpoints) == 0 {
			return config, err
		}
		known = &contexts.Context{}
	}
	expected := ""
	if current := known.Clusters[known.Current]; current != nil && len(config.Endpoints) == 0 {
		config.Endpoints, expected = current.Endpoints, known.Current
	}
	config.CA = []byte(known.CAFor(config.Endpoints))
	if s.CA != "" {
		config.CA, err = textfile.ReadPEM(s.CA)
		if err != nil {
			return config, refuse.Invalid("read the CA: %v", err)
		}
	}
	switch {
	case who == NoToken:
		return config, nil
	case !needsToken:
		return s.withOperatorsSwarm(ctx, config, known)
	}
	config, err = s.withSavedToken(ctx, config, known, expected, who)
	if inRepository && api.ReasonOf(err) == api.ReasonClusterChanged {
		err = exit.WithHint(err, "this repository was set up with the old cluster; run ruche setup here again")
	}
	return config, err
}

// withSavedToken asks the endpoints which cluster they are before it picks a token, so that none goes to another.
func (s *Session) withSavedToken(ctx context.Context, config client.Config, known *contexts.Context, expected string, who Role,
) (client.Config, error) {
	if len(known.Clusters) == 0 || len(config.Endpoints) == 0 {
		return config, refuse.With(api.ReasonUnauthenticated, "no token is given and no cluster is saved as current; "+
			"start one with ruche up, or set RUCHE_ENDPOINTS and RUCHE_TOKEN")
	}
	if len(config.CA) == 0 {
		// The endpoint is not saved, but it may be a new node of any saved cluster.
		config.CA = []byte(known.CAs())
	}
	endpoint, found, err := dialer.Identify(ctx, config, expected)
	if err != nil {
		return config, err
	}
	id := found.Header.GetClusterId()
	cluster := known.Clusters[id]
	switch {
	case expected != "" && id != expected:
		return config, exit.WithHint(refuse.With(api.ReasonClusterChanged,
			"%s is now in cluster %s, not %s, so no saved token was sent; set RUCHE_TOKEN, or choose another context",
			endpoint, id, expected), "see the saved clusters: ruche context list")
	case cluster == nil:
		return config, refuse.With(api.ReasonUnauthenticated,
			"%s is in cluster %s, for which no token is saved; set RUCHE_TOKEN or give --token-file", endpoint, id)
	case dialer.IsPlaintext(endpoint):
		return config, dialer.PlaintextError(endpoint)
	}
	s.refreshEndpoints(cluster, endpoint, found)
	if cluster.FollowRotations(found.CaRotations) {
		s.SaveRotations(found.CaRotations)
	}
	// The client learns of the other nodes from this one, and checks that each is of the same cluster.
	config.Endpoints = []string{endpoint}
	// Anyone can claim a cluster's id. Over TLS, only its own CA proves the claim.
	if s.CA == "" {
		config.CA = []byte(cluster.CA)
	}
	if s.ResolveCaller(ctx, id, who) {
		config.Swarm = s.Swarm
	}
	config.Token, err = s.SavedToken(cluster, who)
	return config, err
}

// refreshEndpoints updates a cluster's saved endpoints as nodes join, move and leave. If no node
// advertises the endpoint in use, it may be a proxy, and nothing changes.
func (s *Session) refreshEndpoints(cluster *contexts.Cluster, heardAt string, found *api.DescribeResponse) {
	if urls := dialer.Advertised(found.Endpoints, heardAt); slices.Contains(urls, heardAt) && !slices.Equal(urls, cluster.Endpoints) {
		// A read-only context must not fail the command.
		_ = s.UpdateContext(func(known *contexts.Context) { known.Ensure(found.Header.GetClusterId()).Endpoints = urls })
	}
}
