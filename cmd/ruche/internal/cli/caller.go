package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/refuse"
)

// role is who may run a verb.
type role int

const (
	anyCaller role = iota
	agentOnly
	operatorOnly
	noToken
	// commitGuard is like anyCaller, but may use the operator's token under a coding agent too.
	// It only lists claims, and prints only those that the commit touches.
	commitGuard
)

// givenToken returns "" if the token is to come from the saved context.
func (a *app) givenToken(ctx context.Context) (string, error) {
	token := strings.TrimSpace(a.env.GetString("token"))
	switch as, file := a.wasTyped("as") && a.as != "", a.wasTyped("token-file"); {
	case a.enrolled != "":
		return a.enrolled, nil
	case as && file:
		return "", refuse.Invalid("--as and --token-file both say who acts; give one")
	case as:
		return "", nil
	case !file && a.as != "" && token+a.tokenFile != "":
		return "", refuse.Invalid("RUCHE_AS and a token in the environment both say who acts; unset one, or give --as")
	case a.tokenFile != "":
		return a.readToken(ctx, a.tokenFile)
	}
	return token, nil
}

func (a *app) savedToken(cluster *contexts.Cluster, who role) (string, error) {
	if a.as != "" && who == operatorOnly {
		return "", a.needsOperator(nil)
	}
	if a.as != "" {
		key := contexts.AgentKey(a.swarm, a.as)
		if token := cmp.Or(cluster.Agents[key], cluster.Pending[key]); token != "" {
			return token, nil
		}
		return "", refuse.With(api.ReasonUnauthenticated, "no token is saved for %s; %s", refuse.Quote(key), a.offerAgents(cluster))
	}
	if who != commitGuard {
		if err := a.refuseFallback(cluster, who); err != nil {
			return "", err
		}
	}
	if who == agentOnly {
		return "", a.needsAgent(cluster)
	}
	if blank := a.blankIdentity(); blank != "" {
		return "", refuse.With(api.ReasonUnauthenticated, "%s is given but empty; fill it in, or remove it to act as the operator", blank)
	}
	if cluster.OperatorToken == "" {
		return "", refuse.With(api.ReasonUnauthenticated, "no operator's token is saved for this cluster; set RUCHE_TOKEN, or give --as")
	}
	return cluster.OperatorToken, nil
}

// blankIdentity names a setting that was meant to say who acts. A misspelt shell variable must not make a script the operator.
func (c *config) blankIdentity() string {
	for _, flag := range []string{"as", "token-file"} {
		if c.wasTyped(flag) {
			return "--" + flag
		}
	}
	for _, name := range []string{"RUCHE_TOKEN", "RUCHE_TOKEN_FILE", "RUCHE_AS"} {
		if _, set := os.LookupEnv(name); set {
			return name
		}
	}
	return ""
}

// needsOperator keeps the header of the cluster's refusal, if there was one, since it may tell of a loss.
func (a *app) needsOperator(header *api.Header) error {
	refusal := refuse.With(api.ReasonForbidden, "only the operator can run %s", a.cmd.CommandPath())
	refusal.Header = header
	if a.environment().Marker != "" {
		return withHint(refusal, askYourUser)
	}
	return withHint(refusal, "leave out --as and RUCHE_AS, or put the operator's token in RUCHE_TOKEN")
}

func (a *app) needsAgent(cluster *contexts.Cluster) error {
	return refuse.With(api.ReasonForbidden, "only an agent can run %s, so add --as NAME; %s", a.cmd.CommandPath(), a.offerAgents(cluster))
}

func (a *app) offerAgents(cluster *contexts.Cluster) string {
	const most = 20
	names := cluster.AgentNames(a.swarm)
	if len(names) == 0 {
		return "add an agent first with: " + a.nextByOperator("agent", "add", "NAME")
	}
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return "the saved agents are " + strings.Join(names, ", ")
}

// explainForbidden says how to become the kind of caller that a verb needs.
func (a *app) explainForbidden(ctx context.Context, c *client.Client, who role, refusal error) error {
	if a.enrolled != "" {
		return withHint(refusal, "its grants came from the enrolment token; an operator makes one with more by: %s",
			a.nextByOperator("enrolment", "create", "PREFIX", "--grant", "ACTION=PATTERN"))
	}
	caller, _ := c.GetCaller(ctx, &api.GetCallerRequest{})
	switch {
	case !caller.GetOperator() && who == operatorOnly:
		// The cluster names the operation that it refused, which the user never typed.
		return a.needsOperator(asRefusal(refusal).Header)
	case !caller.GetOperator():
		return withHint(refusal, "%s lists your grants; ask for another with: %s",
			a.next("whoami"), a.next("authority", "request", "ACTION=PATTERN"))
	case who == agentOnly:
		if known, err := a.loadContext(); err == nil {
			return a.needsAgent(known.Clusters[caller.Header.GetClusterId()])
		}
	}
	return refusal
}
