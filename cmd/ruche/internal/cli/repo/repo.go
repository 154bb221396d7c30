// Package repo has the verbs that connect coding agents to a repository's swarm: setup, guard, mcp and hook.
// Git and the clients' config files are left to the packages in cmd/ruche/internal/repo.
package repo

import (
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
)

// Commands returns the "Coding agents" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{setupCmd(s), cmdline.Standalone(guardCmd(s)), mcpCmd(s), cmdline.Standalone(hookCmd(s))}
}
