package settings

import (
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// Suggest returns a command for the user to run on the same cluster, as the same caller.
func (c *Settings) Suggest(words ...any) string {
	return c.CommandLine(words, "config", "as", "token-file", "swarm", "endpoints", "ca")
}

// SuggestToOperator is Suggest for a command that the operator must run, so it leaves out the caller's identity.
func (c *Settings) SuggestToOperator(words ...any) string {
	where := []string{"swarm", "endpoints", "ca"}
	if !c.fileSaysWho {
		return c.CommandLine(words, append(where, "config")...)
	}
	// With the file, the command would act as the file's caller.
	for _, s := range c.fromFile {
		if slices.Contains(where, s.Key) {
			words = append(words, "--"+s.Key, s.value)
		}
	}
	return c.CommandLine(words, where...)
}

// CommandLine quotes a ruche command, and appends those of the carried flags that the user typed.
func (c *Settings) CommandLine(words []any, carried ...string) string {
	line := []string{"ruche"}
	for _, word := range words {
		line = append(line, fmt.Sprint(word))
	}
	// A suggestion must not hold a flag that its command refuses.
	suggested, _, _ := c.commands.Find(line[1:])
	for _, flag := range carried {
		if c.WasTyped(flag) && !slices.Contains(cmdline.UnusedBy(suggested), flag) {
			line = append(line, "--"+flag, c.Typed[flag])
		}
	}
	return output.Command(line...)
}
