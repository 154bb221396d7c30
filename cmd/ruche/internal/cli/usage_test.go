package cli

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
)

var shellWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

// arguments returns what a shell would give to the ruche in an example.
func arguments(example string) []string {
	words := shellWord.FindAllString(example, -1)
	words = words[slices.Index(words, "ruche")+1:]
	for i, word := range words {
		if strings.ContainsAny(word[:1], "#<>|") {
			return words[:i]
		}
		words[i] = strings.Trim(word, `'"`)
	}
	return words
}

// parse does all that cobra does before it runs a command.
func parse(args []string) (*cobra.Command, error) {
	root := testRoot()
	root.InitDefaultHelpCmd()
	cmd, rest, err := root.Find(args)
	if err != nil {
		return nil, err
	}
	err = cmd.ParseFlags(rest)
	return cmd, errors.Join(err, cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	root := testRoot()
	root.InitDefaultHelpCmd()
	for queue := []*cobra.Command{root}; len(queue) > 0; queue = queue[1:] {
		cmd, shown := queue[0], false
		queue = append(queue, cmd.Commands()...)
		for example := range strings.Lines(cmd.Example) {
			found, err := parse(arguments(example))
			if err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(example), err)
				continue
			}
			shown = shown || strings.HasPrefix(found.CommandPath(), cmd.CommandPath())
		}
		if cmd.Runnable() && !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	}
}

func testRoot() *cobra.Command {
	return newRoot(session.New(&stdio.Streams{}))
}

func TestOnlyTheRootImportsAPackageOfVerbs(t *testing.T) {
	importsVerbs := regexp.MustCompile(`"\S+/internal/cli/\w+"`)
	for name, source := range readAll(t, "cmd/ruche/internal/cli/*/*.go", "cmd/ruche/internal/cli/internal/*/*.go") {
		if path := importsVerbs.FindString(source); path != "" {
			t.Errorf("%s imports %s; move what they share to cli/internal", name, path)
		}
	}
}
