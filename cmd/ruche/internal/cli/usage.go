package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/internal/refuse"
)

// numbered lists the placeholders of a usage line that stand for numbers.
var numbered = []string{"ID", "MESSAGE", "DELIVERY", "LEASE", "FENCE", "SEQUENCE", "ENTRY"}

// checkArgs validates arguments against the usage line, up to its first flag, so that the two cannot
// disagree. The line marks an optional argument as [NAME], and a repeated one as NAME....
func checkArgs(cmd *cobra.Command, args []string) error {
	line, _, _ := strings.Cut(cmd.Use, " -")
	for _, placeholder := range strings.Fields(line)[1:] {
		name, count := strings.Trim(placeholder, "[.]"), min(len(args), 1)
		if count == 0 && name[0] == placeholder[0] {
			return fmt.Errorf("%s is missing; the form is: %s %s", name, cmd.Parent().CommandPath(), cmd.Use)
		}
		if strings.Contains(placeholder, "...") {
			count = len(args)
		}
		for _, arg := range args[:count] {
			if _, err := strconv.ParseUint(arg, 10, 64); err != nil && slices.Contains(numbered, name) {
				return fmt.Errorf("%s must be a number, not %s", name, refuse.Quote(arg))
			}
		}
		args = args[count:]
	}
	if len(args) > 0 {
		return fmt.Errorf("%s is one argument too many; the form is: %s %s",
			refuse.Quote(args[0]), cmd.Parent().CommandPath(), cmd.Use)
	}
	return nil
}

// completeArgs lets the shell complete file names if the usage line takes a file.
func completeArgs(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if strings.Contains(cmd.Use, "FILE") || strings.Contains(cmd.Use, "RECORD") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// help replaces cobra's own, which succeeds on an unknown topic.
func help() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND...]",
		Short:   "Explain a command or a topic",
		Example: "  ruche help conflict resolve\n  ruche help exit-codes",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			found, _, _ := cmd.Root().Find(args)
			for _, sub := range found.Commands() {
				if !sub.Hidden {
					names = append(names, cobra.CompletionWithDesc(sub.Name(), sub.Short))
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			found, rest, _ := cmd.Root().Find(args)
			if err := cmdline.NoSuchCommand(found, rest); err != nil {
				return err
			}
			found.InitDefaultHelpFlag()
			return found.Help()
		},
	}
}

// checkFlags runs before the environment is read, so a flag that has changed was typed.
func checkFlags(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, name := range cmdline.UnusedBy(cmd) {
		if flags.Changed(name) {
			return cmdline.NoEffect(name, "on "+cmd.CommandPath())
		}
	}
	// An unset shell variable must not make a command unsafe to repeat.
	if key := flags.Lookup("idempotency-key"); key != nil && key.Changed && key.Value.String() == "" {
		return refuse.Invalid("--idempotency-key is empty; fill it in, or leave it out")
	}
	return nil
}

// hideUnusedFlags keeps each command's help from offering a flag that it refuses.
func hideUnusedFlags(root *cobra.Command) {
	showHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, name := range cmdline.UnusedBy(cmd) {
			root.PersistentFlags().Lookup(name).Hidden = true
		}
		showHelp(cmd, args)
	})
}
