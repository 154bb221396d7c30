package cli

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
	whereFlags = []string{"endpoints", "ca", "timeout"}
	whoFlags   = []string{"as", "token-file"}
	// clientFlags are for a verb that calls a cluster, about one of its swarms.
	clientFlags = slices.Concat(whereFlags, whoFlags, []string{"swarm"})
)

// unusedFlags is the annotation that lists the global flags which have no effect on a command.
const unusedFlags = "unused flags"

// without marks global flags as having no effect on a command.
func without(cmd *cobra.Command, flags ...string) *cobra.Command {
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	cmd.Annotations[unusedFlags] += " " + strings.Join(flags, " ")
	return cmd
}

// clusterWide marks a command that is about no one swarm.
func clusterWide(cmd *cobra.Command) *cobra.Command {
	return without(cmd, "swarm")
}

// standalone marks a command that uses none of the [clientFlags] but those given.
func standalone(cmd *cobra.Command, but ...string) *cobra.Command {
	unused := slices.DeleteFunc(slices.Clone(clientFlags), func(flag string) bool { return slices.Contains(but, flag) })
	return without(cmd, unused...)
}

func unusedBy(cmd *cobra.Command) []string {
	return strings.Fields(cmd.Annotations[unusedFlags])
}

// checkFlags runs before the environment is read, so a flag that has changed was typed.
func checkFlags(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, name := range unusedBy(cmd) {
		if flags.Changed(name) {
			return noEffect(name, "on "+cmd.CommandPath())
		}
	}
	// An unset shell variable must not make a command unsafe to repeat.
	if key := flags.Lookup("idempotency-key"); key != nil && key.Changed && key.Value.String() == "" {
		return refuse.Invalid("--idempotency-key is empty; fill it in, or leave it out")
	}
	return nil
}

// refuseTyped is for flags that have no effect in one use of a command, which when describes.
func (c *config) refuseTyped(when string, flags ...string) error {
	for _, name := range flags {
		if c.wasTyped(name) {
			return noEffect(name, when)
		}
	}
	return nil
}

func noEffect(flag, when string) error {
	return refuse.Invalid("--%s has no effect %s; leave it out", flag, when)
}

// hideUnusedFlags keeps each command's help from offering a flag that it refuses.
func hideUnusedFlags(root *cobra.Command) {
	showHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, name := range unusedBy(cmd) {
			root.PersistentFlags().Lookup(name).Hidden = true
		}
		showHelp(cmd, args)
	})
}
