package cmdline

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/internal/refuse"
)

// A flag that is typed where it has no effect is refused. A variable or a config file is not,
// since one environment and one file serve every command.

// The global flags, by what they say. --json always has an effect, on errors if on nothing else.
var (
	WhereFlags = []string{"endpoints", "ca", "timeout"}
	WhoFlags   = []string{"as", "token-file"}
	// ClientFlags are for a verb that calls a cluster, about one of its swarms.
	ClientFlags = slices.Concat(WhereFlags, WhoFlags, []string{"swarm"})
)

// unusedFlags is the annotation that lists the global flags which have no effect on a command.
const unusedFlags = "unused flags"

// Without marks global flags as having no effect on a command.
func Without(cmd *cobra.Command, flags ...string) *cobra.Command {
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	cmd.Annotations[unusedFlags] += " " + strings.Join(flags, " ")
	return cmd
}

// ClusterWide marks a command that is about no one swarm.
func ClusterWide(cmd *cobra.Command) *cobra.Command {
	return Without(cmd, "swarm")
}

// Standalone marks a command that uses none of the [ClientFlags] but those given.
func Standalone(cmd *cobra.Command, but ...string) *cobra.Command {
	unused := slices.DeleteFunc(slices.Clone(ClientFlags), func(flag string) bool { return slices.Contains(but, flag) })
	return Without(cmd, unused...)
}

// UnusedBy returns the global flags that have no effect on a command.
func UnusedBy(cmd *cobra.Command) []string {
	return strings.Fields(cmd.Annotations[unusedFlags])
}

// NoEffect returns the refusal of a flag that would be ignored.
func NoEffect(flag, when string) error {
	return refuse.Invalid("--%s has no effect %s; leave it out", flag, when)
}
