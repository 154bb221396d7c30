package session

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// A command that a model or a task's program runs never falls back to the saved operator's token.
// A model's command acts as the agent of its coding session instead.

const askYourUser = "ask your user to run it in a terminal of their own"

// Environment reports whether a coding agent runs this command, and which.
func (s *Session) Environment() host.Environment {
	// Git gives a hook no input, but leaves it the terminal for errors.
	return host.ReadEnvironment(output.IsTerminal(s.Stdin) || output.IsTerminal(os.Stderr)) //nolint:forbidigo // Nothing is written.
}

// ResolveCaller fills in the swarm and the agent that no setting gave, once the cluster is known. It reports whether the swarm changed.
func (s *Session) ResolveCaller(ctx context.Context, clusterID string, who Role) (changed bool) {
	before := s.Swarm
	s.UseRepositorySwarm(ctx, clusterID)
	env := s.Environment()
	wantsSession := who != OperatorOnly && !s.isWorker()
	if wantsSession && env.Marker != "" && s.As == "" && s.BlankIdentity() == "" && !IsWrapped() {
		own, _ := coding.CallerIn(s.worktree(ctx), env).Identify(s.CodingSessions().Records())
		sole, ok := coding.SoleAgent(own)
		if ok && sole.Swarm.Cluster == clusterID && (s.Swarm == "" || wire.Fold(s.Swarm) == sole.Swarm.Name) {
			s.As, s.Swarm = sole.Agent, sole.Swarm.Name
		}
	}
	return s.Swarm != before
}

// isWorker reports whether the command is ruche work. That needs its agent's one lease, so it cannot share a session's agent.
func (s *Session) isWorker() bool {
	return s.Cmd.Name() == "work"
}

// refuseFallback keeps a model or a wrapped program that has no token from using the saved operator's. It returns nil for a person.
func (s *Session) refuseFallback(cluster *contexts.Cluster, who Role) error {
	if IsWrapped() {
		refusal := refuse.With(api.ReasonUnauthenticated,
			"no token is given, and a program under ruche work or ruche lock never acts as the operator")
		return exit.WithHint(refusal, "pass on the RUCHE_TOKEN and RUCHE_ENDPOINTS that the program was given, or add --as NAME")
	}
	marker := s.Environment().Marker
	switch {
	case marker == "":
		return nil
	case s.isWorker():
		return refuse.With(api.ReasonUnauthenticated, "a worker needs an agent that no coding session has; "+
			"add --as NAME, or set RUCHE_ENROLMENT_TOKEN. Your user can add one with: %s", s.SuggestToOperator("agent", "add", "NAME"))
	case who == OperatorOnly:
		refusal := refuse.With(api.ReasonForbidden,
			"only the operator can run %s, and a coding agent (%s is set) never acts as the operator", s.Cmd.CommandPath(), marker)
		return exit.WithHint(refusal, askYourUser)
	}
	refusal := refuse.With(api.ReasonUnauthenticated,
		"this session has no agent to act as here, and a coding agent (%s is set) never acts as the operator", marker)
	return exit.WithHint(refusal, "call the ruche MCP tool status, which gives the session its agent; or add --as NAME (%s); or %s",
		s.listAgentsHint(cluster), askYourUser)
}

// IsWrapped reports whether ruche work or ruche lock runs this process, even through a program that has emptied the environment.
func IsWrapped() bool {
	if os.Getenv("RUCHE_FENCE") != "" {
		return true
	}
	return slices.ContainsFunc(process.Ancestors(), func(p process.ID) bool {
		args := p.Args()
		return len(args) == 2 && args[1] == child.WatchdogCommand && strings.Contains(filepath.Base(args[0]), "ruche")
	})
}

// CodingSessions returns the records of coding sessions. There are none if the user has no context.
func (s *Session) CodingSessions() coding.Folder {
	path, err := s.ContextPath()
	if err != nil {
		return ""
	}
	return coding.Beside(path)
}
