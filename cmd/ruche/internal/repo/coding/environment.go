package coding

import (
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
)

// CallerIn describes this process. The tree may be nil.
func CallerIn(tree *worktree.Tree, env host.Environment) Caller {
	caller := Caller{
		Ancestors: process.Ancestors(), Clients: env.Clients, SessionID: env.SessionID, Thread: env.Thread, HostPID: env.PID,
	}
	if tree != nil {
		caller.Root, caller.GitDir = tree.Root, tree.GitDir
	}
	return caller
}

// AgentsIn returns the agents of those of a swarm's sessions that are wanted.
func AgentsIn(records []Record, swarm Swarm, wanted func(Record) bool) (agents []string) {
	for _, r := range records {
		if r.Swarm == swarm && r.Agent != "" && wanted(r) {
			agents = append(agents, r.Agent)
		}
	}
	return agents
}
