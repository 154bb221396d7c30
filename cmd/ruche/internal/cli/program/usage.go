package program

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/internal/refuse"
)

// usageVariable names the file to which a program adds its usage. A step's command has a file of its own.
const usageVariable = "RUCHE_USAGE_FILE"

// addUsage adds every line of a usage file that it can read, and returns the first problem.
func addUsage(usage *map[string]uint64, lines string) (problem error) {
	for line := range strings.Lines(lines) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if err := cmdline.AddAmounts(usage, cmdline.Sum, line); err != nil && problem == nil {
			problem = refuse.Invalid("a line in $%s cannot be counted: %v", usageVariable, err)
		}
	}
	return problem
}

// reportUsage counts what a program has written to its usage file. It returns an error if some of that cannot be counted.
func reportUsage(ctx context.Context, task *client.Task, lines string) error {
	if len(lines) >= child.MaxReturnedBytes {
		return fmt.Errorf("$%s has %d MiB or more; add the amounts up before you write them", usageVariable, child.MaxReturnedBytes>>20)
	}
	var usage map[string]uint64
	problem := addUsage(&usage, lines)
	// What has been paid for is recorded even if the task has been lost.
	ctx = context.WithoutCancel(ctx)
	for _, name := range slices.Sorted(maps.Keys(usage)) {
		problem = errors.Join(problem, task.Use(ctx, name, usage[name]))
	}
	if len(usage) > 0 {
		// The usage cannot wait for the outcome, since the program may have ended the attempt itself. It is counted even then.
		// After any other refusal the client sends it with the outcome, and it logs a report that went unanswered.
		_ = task.Progress(ctx, "")
	}
	return problem
}
