// Package cmdline has the building blocks of a cobra command: families of verbs, flag types, and the
// annotations that say which global flags a verb uses. It calls no cluster.
package cmdline

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
	"github.com/ruchehq/ruche/internal/wire"
)

// Family returns a command that only holds others. Its examples are the first of each of theirs.
func Family(name, short string, commands ...*cobra.Command) *cobra.Command {
	examples := make([]string, len(commands))
	for i, sub := range commands {
		examples[i], _, _ = strings.Cut(sub.Example, "\n")
	}
	cmd := &cobra.Command{Use: name, Short: short, Example: strings.Join(examples, "\n")}
	cmd.AddCommand(commands...)
	return cmd
}

// NoSuchCommand refuses any argument as an unknown subcommand, and suggests near ones.
func NoSuchCommand(cmd *cobra.Command, args []string) error {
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

// Number reads an argument that checkArgs has passed.
func Number(arg string) uint64 {
	n, _ := strconv.ParseUint(arg, 10, 64)
	return n
}

// FirstOr returns an optional argument, or the fallback if it was left out.
func FirstOr(args []string, fallback string) string {
	if len(args) == 0 {
		return fallback
	}
	return args[0]
}

// Require marks flags that a command cannot do without. A wrong name is a programmer's error.
func Require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// NamesIn splits text at commas and spaces.
func NamesIn(text string) []string {
	return strings.Fields(strings.ReplaceAll(text, ",", " "))
}

// CheckName returns an error unless text is a valid name of an agent, a swarm or a queue.
func CheckName(text string) error {
	if !wire.IsName(wire.Fold(text)) {
		return fmt.Errorf("%s is no name; use letters, digits and, after the first, . _ or -", refuse.Quote(text))
	}
	return nil
}

// ErrEmptyQueue catches an unset shell variable, which would otherwise mean the inbox.
var ErrEmptyQueue = refuse.Invalid("--queue is empty; leave it out to take from your inbox")

// EnvAnnotation is the annotation on a flag that the environment or a config file may set.
const EnvAnnotation = "variable"

// FromEnvironment lets RUCHE_* variables and a config file's keys stand in for flags. Only
// settings get this: a stray RUCHE_KEY or RUCHE_PARENT must not change what a command does.
// In a config file, a flag whose placeholder is `file` or `folder` is a path from the file's folder.
func FromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		env := VariableOf(name)
		cobra.CheckErr(flags.SetAnnotation(name, EnvAnnotation, []string{env}))
		flags.Lookup(name).Usage += " [" + env + "]"
	}
}

// VariableOf returns the environment variable of a setting.
func VariableOf(setting string) string {
	return "RUCHE_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
}
