package session

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Role is who may run a verb.
type Role int

// The callers that a verb accepts.
const (
	AnyCaller Role = iota
	AgentOnly
	OperatorOnly
	NoToken
	// CommitGuard is like AnyCaller, but may use the operator's token under a coding agent too.
	// It only lists claims, and prints only those that the commit touches.
	CommitGuard
)

// GivenToken returns "" if the token is to come from the saved context.
func (s *Session) GivenToken(ctx context.Context) (string, error) {
	token := strings.TrimSpace(os.Getenv("RUCHE_TOKEN"))
	switch as, file := s.WasTyped("as") && s.As != "", s.WasTyped("token-file"); {
	case s.Enrolled != "":
		return s.Enrolled, nil
	case as && file:
		return "", refuse.Invalid("--as and --token-file both say who acts; give one")
	case as:
		return "", nil
	case !file && s.As != "" && token+s.TokenFile != "":
		return "", refuse.Invalid("RUCHE_AS and a token in the environment both say who acts; unset one, or give --as")
	case s.TokenFile != "":
		return s.ReadToken(ctx, s.TokenFile)
	}
	return token, nil
}

// SavedToken returns the token of the --as agent or else, where that is allowed, the operator's.
func (s *Session) SavedToken(cluster *contexts.Cluster, who Role) (string, error) {
	if s.As != "" && who == OperatorOnly {
		return "", s.needsOperator(nil)
	}
	if s.As != "" {
		key := contexts.AgentKey(s.Swarm, s.As)
		if token := cmp.Or(cluster.Agents[key], cluster.Pending[key]); token != "" {
			return token, nil
		}
		return "", refuse.With(api.ReasonUnauthenticated, "no token is saved for %s; %s", refuse.Quote(key), s.listAgentsHint(cluster))
	}
	if who != CommitGuard {
		if err := s.refuseFallback(cluster, who); err != nil {
			return "", err
		}
	}
	if who == AgentOnly {
		return "", s.needsAgent(cluster)
	}
	if blank := s.BlankIdentity(); blank != "" {
		return "", refuse.With(api.ReasonUnauthenticated, "%s is given but empty; fill it in, or remove it to act as the operator", blank)
	}
	if cluster.OperatorToken == "" {
		return "", refuse.With(api.ReasonUnauthenticated, "no operator's token is saved for this cluster; set RUCHE_TOKEN, or give --as")
	}
	return cluster.OperatorToken, nil
}

// needsOperator returns the refusal of an agent. It keeps the cluster's header, if any, since that may report a loss.
func (s *Session) needsOperator(header *api.Header) error {
	refusal := refuse.With(api.ReasonForbidden, "only the operator can run %s", s.Cmd.CommandPath())
	refusal.Header = header
	if s.Environment().Marker != "" {
		return exit.WithHint(refusal, askYourUser)
	}
	return exit.WithHint(refusal, "leave out --as and RUCHE_AS, or put the operator's token in RUCHE_TOKEN")
}

func (s *Session) needsAgent(cluster *contexts.Cluster) error {
	return refuse.With(api.ReasonForbidden, "only an agent can run %s, so add --as NAME; %s", s.Cmd.CommandPath(), s.listAgentsHint(cluster))
}

func (s *Session) listAgentsHint(cluster *contexts.Cluster) string {
	const most = 20
	names := cluster.AgentNames(s.Swarm)
	if len(names) == 0 {
		return "add an agent first with: " + s.SuggestToOperator("agent", "add", "NAME")
	}
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return "the saved agents are " + strings.Join(names, ", ")
}

// explainForbidden says how to become the kind of caller that a verb needs.
func (s *Session) explainForbidden(ctx context.Context, c *client.Client, who Role, refusal error) error {
	if s.Enrolled != "" {
		return exit.WithHint(refusal, "its grants came from the enrolment token; an operator makes one with more by: %s",
			s.SuggestToOperator("enrolment", "create", "PREFIX", "--grant", "ACTION=PATTERN"))
	}
	caller, _ := c.GetCaller(ctx, &api.GetCallerRequest{})
	switch {
	case !caller.GetOperator() && who == OperatorOnly:
		// The cluster names the operation that it refused, which the user never typed.
		return s.needsOperator(exit.AsRefusal(refusal).Header)
	case !caller.GetOperator():
		return exit.WithHint(refusal, "%s lists your grants; ask for another with: %s",
			s.Suggest("whoami"), s.Suggest("authority", "request", "ACTION=PATTERN"))
	case who == AgentOnly:
		if known, err := s.LoadContext(); err == nil {
			return s.needsAgent(known.Clusters[caller.Header.GetClusterId()])
		}
	}
	return refusal
}
