package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
)

// numbered lists the placeholders of a usage line that stand for numbers.
var numbered = []string{"ID", "DELIVERY", "LEASE", "FENCE", "SEQUENCE", "ENTRY"}

// checkArgs holds arguments to the usage line, up to its first flag, so that the two cannot disagree.
// The line marks an optional argument [SO], and a repeated one SO....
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

// number reads an argument that checkArgs has passed.
func number(arg string) uint64 {
	n, _ := strconv.ParseUint(arg, 10, 64)
	return n
}

func noSuchCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	near := cmd.SuggestionsFor(args[0])
	// The right word may only lack its family, as in "ruche invite".
	for _, sub := range cmd.Commands() {
		if found, _, _ := sub.Find(args[:1]); found != sub {
			near = append(near, sub.Name()+" "+found.Name())
		}
	}
	if len(near) == 0 {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), refuse.Quote(args[0]))
	}
	return fmt.Errorf("%s has no command %s; %s", cmd.CommandPath(), refuse.Quote(args[0]), spelling.DidYouMean(near...))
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
			if err := noSuchCommand(found, rest); err != nil {
				return err
			}
			found.InitDefaultHelpFlag()
			return found.Help()
		},
	}
}

func firstExamples(commands []*cobra.Command) string {
	lines := make([]string, len(commands))
	for i, cmd := range commands {
		lines[i], _, _ = strings.Cut(cmd.Example, "\n")
	}
	return strings.Join(lines, "\n")
}

// require marks flags that a command cannot do without. A wrong name is a programmer's error.
func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

func completeFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}
