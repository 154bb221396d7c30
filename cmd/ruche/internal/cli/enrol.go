package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/sleep"
)

// enrolPause spaces out a worker's tries at enrolling again.
const enrolPause = time.Second

const enrolHelp = `With RUCHE_ENROLMENT_TOKEN and no other token, it first adds an agent for itself. With
--as NAME, that is saved and kept across restarts. Otherwise it is ephemeral: the cluster
retires it once this process has gone, and this process enrols again if it was only cut off.`

func (a *app) enrol() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enrol [NAME]",
		Short: "Add an agent with an enrolment token, and print its own",
		Long: `Add an agent with the token in RUCHE_ENROLMENT_TOKEN, and print the agent's own.

With a NAME, the token is saved, so that --as NAME works and a repeat gives the same agent.
Without one, the cluster picks a name and nothing is saved. Either agent stays until it is revoked.`,
		Example: "  ruche enrol worker-7\n  ruche enrol --json",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.enrolmentToken() == "" {
			return refuse.With(api.ReasonUnauthenticated, "RUCHE_ENROLMENT_TOKEN is not set; an operator makes one with: %s",
				a.nextByOperator("enrolment", "create", "PREFIX"))
		}
		name, o, err := a.enrolAs(cmd.Context(), strings.Join(args, ""), false)
		if err != nil {
			return err
		}
		return a.print(map[string]string{"name": name, "token": o.token}, func() { a.showToken("Added", name, o) })
	}
	return cmd
}

func (c *config) enrolmentToken() string {
	return strings.TrimSpace(c.env.GetString("enrolment-token"))
}

// enrolIfNeeded gives a wrapper an agent if it has an enrolment token and no other.
func (a *app) enrolIfNeeded(ctx context.Context, w *wrapper) error {
	if a.enrolmentToken() == "" || a.tokenFile != "" || a.env.GetString("token") != "" && !a.wasTyped("as") {
		return nil
	}
	return a.enrolWrapper(ctx, w, a.as)
}

// enrolAgain replaces an ephemeral agent that has been retired. Like the worker, it rides out an outage.
func (a *app) enrolAgain(ctx context.Context, w *wrapper) error {
	passing := []string{api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonOutcomeUnknown}
	for sleep.For(ctx, enrolPause) {
		err := a.enrolWrapper(ctx, w, "")
		if !slices.Contains(passing, api.ReasonOf(err)) {
			return err
		}
	}
	return ctx.Err()
}

func (a *app) enrolWrapper(ctx context.Context, w *wrapper, name string) error {
	name, o, err := a.enrolAs(ctx, name, true)
	if o == nil {
		return err
	}
	if !o.saved {
		a.enrolled, w.ephemeral = o.token, o.ephemeral
	}
	a.note("ruche: enrolled as %s", name)
	return nil
}

// enrolAs adds an agent, whose token is saved if it has a name. For a wrapper, it returns no offer
// if one is saved already, and an agent whose token is not saved is ephemeral, since nobody else will see the token.
func (a *app) enrolAs(ctx context.Context, name string, wrapper bool) (agent string, o *offer, err error) {
	// The enrolment token says which swarm the agent is in.
	a.ignoreRepository()
	if a.target, err = a.clientConfig(ctx, noToken); err != nil {
		return "", nil, err
	}
	a.target.Token = a.enrolmentToken()
	c, err := dial(ctx, a.target)
	if err != nil {
		return "", nil, err
	}
	defer c.Close()
	o = &offer{key: contexts.AgentKey(a.swarm, name), token: secret.New()}
	if o.clusterID, err = clusterOf(ctx, c); err != nil {
		return "", nil, err
	}
	if name != "" {
		// The enrolment token may be long gone by the time that a worker restarts.
		if known, err := a.loadContext(); wrapper && err == nil && known.Ensure(o.clusterID).Agents[o.key] != "" {
			return name, nil, nil
		}
		a.reserve(o)
	}
	if wrapper && !o.saved {
		o.ephemeral, err = c.Supports(ctx, api.FeatureEphemeralAgents)
		if err != nil {
			return "", nil, err
		}
	}
	err = a.register(ctx, o, func(hash string) error {
		res, err := c.Enrol(ctx, &api.EnrolRequest{TokenHash: hash, Name: name, Ephemeral: o.ephemeral})
		agent = res.GetAgent().GetName()
		return err
	})
	if err != nil {
		return "", nil, err
	}
	return agent, o, nil
}
