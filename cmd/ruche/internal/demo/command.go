// Package demo is "ruche demo": a cluster and a swarm of real processes, two of
// which it kills, and a check that every task still completed exactly once. It
// uses the cluster only through the public client, and reads neither the saved
// context nor any RUCHE_* variable.
package demo

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// The hidden command, and the roles in which the demo starts it.
const (
	childCommand = "demo-child"
	roleWorker   = "worker"
	roleJanitor  = "janitor"
)

// Command returns "ruche demo".
func Command() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a swarm finish its work while a node and a worker are killed",
		Long: `Run three nodes and four workers as separate processes, and give them 100 tasks.
Partway, kill the coordinator and a busy worker with SIGKILL, and restart them.
Then read everything back, and fail unless each task completed exactly once.

It takes about ten seconds, on loopback and in a temporary folder, and leaves nothing
behind. It uses neither your saved context nor your RUCHE_* variables.`,
		Example:           "  ruche demo\n  ruche demo --json",
		PersistentPreRunE: ignoreEnvironment,
		RunE: func(cmd *cobra.Command, _ []string) error {
			story := cmd.OutOrStdout() //nolint:forbidigo // The screen wraps it.
			asJSON, _ := cmd.Flags().GetBool("json")
			if asJSON {
				story = io.Discard
			}
			result, err := run(cmd.Context(), newScreen(story))
			if err != nil || !asJSON {
				return err
			}
			out := output.To(cmd.OutOrStdout())
			out.JSON(result)
			return out.Err()
		},
	}
}

// ChildCommand returns the hidden command that the demo's own processes run.
func ChildCommand() *cobra.Command {
	return &cobra.Command{
		Use:               childCommand + " ROLE",
		Short:             "Play one part in ruche demo",
		Example:           "  ruche demo-child worker",
		Hidden:            true,
		PersistentPreRunE: ignoreEnvironment,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case roleWorker:
				return runWorker(cmd.Context(), cmd.InOrStdin())
			case roleJanitor:
				return runJanitor(cmd.InOrStdin(), output.Filter(cmd.OutOrStdout()))
			}
			return fmt.Errorf("there is no role %q; run: ruche demo", args[0])
		},
	}
}

// ignoreEnvironment takes the place of the root's hook, which reads RUCHE_* variables.
func ignoreEnvironment(*cobra.Command, []string) error { return nil }
