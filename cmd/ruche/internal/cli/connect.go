package cli

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/textfile"
	"github.com/ruchehq/ruche/internal/wire"
)

// verb is the part of a command that needs the cluster.
type verb func(ctx context.Context, c *client.Client, args []string) error

// connected returns a cobra RunE that runs a verb with a client for the caller.
func (a *app) connected(who role, run verb) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		ctx := cmd.Context()
		if a.target, err = a.clientConfig(ctx, who); err != nil {
			return err
		}
		c, err := dial(ctx, a.target)
		if err != nil {
			return err
		}
		defer c.Close()
		err = run(ctx, c, args)
		switch api.ReasonOf(err) {
		case api.ReasonForbidden:
			return a.explainForbidden(ctx, c, who, err)
		case api.ReasonInvalid, api.ReasonUnavailableOperation:
			return explainUnknown(ctx, c, err)
		}
		return err
	}
}

// explainUnknown adds what a node of an earlier release cannot say of an operation or a field that it does not know.
func explainUnknown(ctx context.Context, c *client.Client, refusal error) error {
	text := refusal.Error()
	if !strings.Contains(text, "a field that this cluster does not know") && !strings.Contains(text, "there is no operation") {
		return refusal
	}
	upgraded, err := c.Supports(ctx, api.FeatureJobSubmissions)
	if upgraded || err != nil {
		return refusal
	}
	return withHint(refusal, "this needs feature level 2; once every node has it, an operator runs: ruche admin upgrade")
}

// clientConfig settles where to connect and as whom: by flags, then the environment, then the saved context.
func (a *app) clientConfig(ctx context.Context, who role) (config client.Config, err error) {
	config = client.Config{Endpoints: a.givenEndpoints(), Swarm: a.swarm, Timeout: a.timeout}
	if slices.Contains(unusedBy(a.cmd), "swarm") {
		// RUCHE_SWARM may name one that has been removed.
		config.Swarm = ""
	}
	if a.timeout <= 0 {
		return config, refuse.Invalid("--timeout must be above 0, such as 10s")
	}
	if who != noToken {
		if config.Token, err = a.givenToken(ctx); err != nil {
			return config, err
		}
	}
	needsToken := who != noToken && config.Token == ""
	var r *repository
	if needsToken {
		r, err = a.followRepository(ctx)
		if err != nil {
			return config, err
		}
	}
	known, err := a.loadContext()
	if err != nil {
		if needsToken || len(config.Endpoints) == 0 {
			return config, err
		}
		known = &contexts.Context{}
	}
	expected := ""
	if r != nil {
		known.Current = r.clusterID
	}
	if current := known.Clusters[known.Current]; current != nil && len(config.Endpoints) == 0 {
		config.Endpoints, expected = current.Endpoints, known.Current
	}
	config.CA = []byte(known.CAFor(config.Endpoints))
	if a.ca != "" {
		config.CA, err = textfile.ReadPEM(a.ca)
		if err != nil {
			return config, refuse.Invalid("read the CA: %v", err)
		}
	}
	switch {
	case who == noToken:
		return config, nil
	case !needsToken:
		return a.withOperatorsSwarm(ctx, config, known)
	}
	config, err = a.withSavedToken(ctx, config, known, expected, who)
	if r != nil && api.ReasonOf(err) == api.ReasonClusterChanged {
		err = withHint(err, "this repository was set up with the old cluster; run ruche setup here again")
	}
	return config, err
}

// givenEndpoints makes URLs of them, since they are compared with saved ones and given to browsers.
func (c *config) givenEndpoints() (urls []string) {
	for _, endpoint := range namesIn(c.endpoints) {
		urls = append(urls, wire.CompleteURL(endpoint))
	}
	return urls
}

// withSavedToken asks the endpoints which cluster they are before it picks a token, so that none goes to another.
func (a *app) withSavedToken(ctx context.Context, config client.Config, known *contexts.Context, expected string, who role,
) (client.Config, error) {
	if len(known.Clusters) == 0 || len(config.Endpoints) == 0 {
		return config, refuse.With(api.ReasonUnauthenticated, "no token is given and no cluster is saved as current; "+
			"start one with ruche up, or set RUCHE_ENDPOINTS and RUCHE_TOKEN")
	}
	if len(config.CA) == 0 {
		// A node of a saved cluster may be at an address that is not.
		config.CA = []byte(known.CAs())
	}
	endpoint, found, err := identifyPreferring(ctx, config, expected)
	if err != nil {
		return config, err
	}
	id := found.Header.GetClusterId()
	cluster := known.Clusters[id]
	switch {
	case expected != "" && id != expected:
		return config, withHint(refuse.With(api.ReasonClusterChanged,
			"%s is now in cluster %s, not %s, so no saved token was sent; set RUCHE_TOKEN, or choose another context",
			endpoint, id, expected), "see the saved clusters: ruche context list")
	case cluster == nil:
		return config, refuse.With(api.ReasonUnauthenticated,
			"%s is in cluster %s, for which no token is saved; set RUCHE_TOKEN or give --token-file", endpoint, id)
	case inTheClear(endpoint):
		return config, errInTheClear(endpoint)
	}
	a.refreshEndpoints(cluster, endpoint, found)
	// The client learns of the other nodes from this one, and checks that each is of the same cluster.
	config.Endpoints = []string{endpoint}
	// Anyone can claim a cluster's id. Over TLS, only its own CA proves the claim.
	if a.ca == "" {
		config.CA = []byte(cluster.CA)
	}
	if a.resolveCaller(ctx, id, who) {
		config.Swarm = a.swarm
	}
	config.Token, err = a.savedToken(cluster, who)
	return config, err
}

func clusterOf(ctx context.Context, c *client.Client) (string, error) {
	contract, err := c.Describe(ctx, &api.DescribeRequest{})
	return contract.GetHeader().GetClusterId(), err
}

func dial(ctx context.Context, config client.Config) (*client.Client, error) {
	c, err := client.Connect(ctx, config)
	switch {
	case api.ReasonOf(err) == api.ReasonNoCoordinator:
		return nil, withHint(err, "ruche up starts or resumes a local cluster; --endpoints and --ca reach another. "+
			"List several nodes there, so that one may be down")
	case err != nil && !errors.Is(err, ctx.Err()):
		// What is not the cluster's refusal is a malformed token, CA or endpoint.
		return nil, asInvalid(err)
	}
	return c, err
}

func inTheClear(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && u.Scheme == "http" && !wire.IsLoopback(u.Hostname())
}

func errInTheClear(endpoint string) error {
	return refuse.Invalid("a saved token is never sent to another machine in the clear; use https, not %s", endpoint)
}
