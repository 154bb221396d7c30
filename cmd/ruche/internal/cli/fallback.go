package cli

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// A command that a model or a task's program runs never falls back to the saved operator's token.
// A model's command acts as the agent of its coding session instead.

const askYourUser = "ask your user to run it in a terminal of their own"

func (a *app) environment() host.Environment {
	// Git gives a hook no input, but leaves it the terminal for errors.
	return host.ReadEnvironment(output.IsTerminal(a.stdin) || output.IsTerminal(os.Stderr)) //nolint:forbidigo // Nothing is written.
}

// sessions returns a folder with no records if the user has no context.
func (a *app) sessions() coding.Folder {
	path, err := a.contextPath()
	if err != nil {
		return ""
	}
	return coding.Beside(path)
}

// callerIn describes this process. The tree may be nil.
func callerIn(tree *worktree.Tree, env host.Environment) coding.Caller {
	caller := coding.Caller{
		Ancestors: process.Ancestors(), Clients: env.Clients, SessionID: env.SessionID, Thread: env.Thread, HostPID: env.PID,
	}
	if tree != nil {
		caller.Root, caller.GitDir = tree.Root, tree.GitDir
	}
	return caller
}

// agentsIn returns the agents of those of a swarm's sessions that are wanted.
func agentsIn(records []coding.Record, swarm coding.Swarm, wanted func(coding.Record) bool) (agents []string) {
	for _, r := range records {
		if r.Swarm == swarm && r.Agent != "" && wanted(r) {
			agents = append(agents, r.Agent)
		}
	}
	return agents
}

// resolveCaller fills in the swarm and the agent that no setting gave, once the cluster is known. It reports whether the swarm changed.
func (a *app) resolveCaller(ctx context.Context, clusterID string, who role) (changed bool) {
	before := a.swarm
	a.useRepositorySwarm(ctx, clusterID)
	env := a.environment()
	wantsSession := who != operatorOnly && !a.isWorker()
	if wantsSession && env.Marker != "" && a.as == "" && a.blankIdentity() == "" && !isWrapped() {
		own, _ := callerIn(a.worktree(ctx), env).Identify(a.sessions().Records())
		sole, ok := coding.SoleAgent(own)
		if ok && sole.Swarm.Cluster == clusterID && (a.swarm == "" || wire.Fold(a.swarm) == sole.Swarm.Name) {
			a.as, a.swarm = sole.Agent, sole.Swarm.Name
		}
	}
	return a.swarm != before
}

// isWorker reports whether the command is ruche work. That needs its agent's one lease, so it cannot share a session's agent.
func (a *app) isWorker() bool {
	return a.cmd.Name() == "work"
}

// refuseFallback is for a command that nothing has given a token. It returns nil if that is a person's.
func (a *app) refuseFallback(cluster *contexts.Cluster, who role) error {
	if isWrapped() {
		refusal := refuse.With(api.ReasonUnauthenticated,
			"no token is given, and a program under ruche work or ruche lock never acts as the operator")
		return withHint(refusal, "pass on the RUCHE_TOKEN and RUCHE_ENDPOINTS that the program was given, or add --as NAME")
	}
	marker := a.environment().Marker
	switch {
	case marker == "":
		return nil
	case a.isWorker():
		return refuse.With(api.ReasonUnauthenticated, "a worker needs an agent that no coding session has; "+
			"add --as NAME, or set RUCHE_ENROLMENT_TOKEN. Your user can add one with: %s", a.nextByOperator("agent", "add", "NAME"))
	case who == operatorOnly:
		refusal := refuse.With(api.ReasonForbidden,
			"only the operator can run %s, and a coding agent (%s is set) never acts as the operator", a.cmd.CommandPath(), marker)
		return withHint(refusal, askYourUser)
	}
	refusal := refuse.With(api.ReasonUnauthenticated,
		"this session has no agent to act as here, and a coding agent (%s is set) never acts as the operator", marker)
	return withHint(refusal, "call the ruche MCP tool status, which gives the session its agent; or add --as NAME (%s); or %s",
		a.offerAgents(cluster), askYourUser)
}

// isWrapped reports whether ruche work or ruche lock runs this process, even through a program that has emptied the environment.
func isWrapped() bool {
	if os.Getenv("RUCHE_FENCE") != "" {
		return true
	}
	return slices.ContainsFunc(process.Ancestors(), func(p process.ID) bool {
		args := p.Args()
		return len(args) == 2 && args[1] == child.WatchdogCommand && strings.Contains(filepath.Base(args[0]), "ruche")
	})
}
