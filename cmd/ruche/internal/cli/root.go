// Package cli is the root of the command line. It assembles the verbs of the packages below it, checks
// arguments against each usage line, and turns a failure into a message and an exit code. It has no verbs of its own.
//
// Each package of verbs is one section of "ruche help", and imports no other. What they share is in internal/.
// Verbs reach a cluster only through the public client, and print only through package output.
package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/admin"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/agent"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/claim"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/job"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/program"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/record"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/repo"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/state"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/work"
	"github.com/ruchehq/ruche/cmd/ruche/internal/demo"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/traces"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/reach"
)

// Main runs the process's command line and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal cancels ctx. A second one kills the process.
	context.AfterFunc(ctx, stop)

	s := session.New(stdio.New(os.Stdin, os.Stdout, os.Stderr)) //nolint:forbidigo // The printers wrap them.
	traces.Start(func(problem error) {
		// It comes from another goroutine, so it has a printer of its own.
		if !s.JSON {
			output.To(os.Stderr).Line("ruche: %v", problem)
		}
	})
	cmd, err := newRoot(s).ExecuteContextC(reach.WithNotice(ctx, func(cause error) { sayStillTrying(s, cause) }))
	if err == nil {
		err = s.Out.Err()
	}
	if err == nil {
		return exit.OK
	}
	if code, ok := errors.AsType[program.ExitCode](err); ok {
		return int(code)
	}
	if s.Cmd == nil {
		// Parsing may have stopped short of the flag.
		s.JSON = s.JSON || slices.Contains(os.Args, "--json")
		if cmd.Name() == "help" {
			cmd = cmd.Root()
		}
		err = exit.WithHint(exit.AsInvalid(err), "see: %s --help", cmd.CommandPath())
	}
	return report(s, s.TraceToFile(err))
}

func init() {
	// Commands are listed in the order in which a user meets them.
	cobra.EnableCommandSorting = false
}

func newRoot(s *session.Session) *cobra.Command {
	root := &cobra.Command{
		Use:   "ruche",
		Short: "A replicated coordinator for swarms of agents and workers",
		Long: `Ruche is a replicated coordinator for swarms of agents and workers. It carries
their messages and work, and guards the state that they share.

Settings come from flags, then RUCHE_* variables, then a --config file, then the
context that "ruche up" saves. A token comes from --as, --token-file or RUCHE_TOKEN;
with none of them, the saved operator acts, but never for a model or a task's program.
Inside a repository that "ruche setup" has prepared, commands use its swarm.`,
		Example: `  ruche up                  # leave it running, and in a second shell:
  ruche agent add alice
  ruche send alice --work --body "Summarise the report"
  ruche take --as alice`,
		Version:           build.Version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return s.Read(cmd) },
	}
	root.PersistentFlags().BoolVar(&s.JSON, "json", false, "print JSON, for programs")
	s.AddFlags(root)
	section := func(title string, commands []*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Clusters", admin.Commands(s))
	section("Agents", agent.Commands(s))
	section("Messages and work", work.Commands(s))
	section("Jobs and queues", job.Commands(s))
	section("Claims", claim.Commands(s))
	section("Programs", program.Commands(s))
	section("Coding agents", repo.Commands(s))
	section("Shared state", state.Commands(s))
	section("Records", record.Commands(s))
	root.AddCommand(exitCodesTopic(), cmdline.Without(cmdline.Standalone(demo.ChildCommand()), "config"),
		cmdline.Standalone(program.WatchdogCommand()))
	prepare(s, root)
	root.SetHelpCommand(help())
	hideUnusedFlags(root)
	return root
}

// prepare adds argument checks, flag checks and default completion to a command and those below it.
func prepare(s *session.Session, cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		prepare(s, sub)
	}
	switch run := cmd.RunE; {
	case run == nil && cmd.HasSubCommands():
		// Left alone, cobra answers an unknown subcommand with help and success.
		cmd.Args, cmd.RunE = cmdline.NoSuchCommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	case run != nil:
		check := cmd.Args
		if check == nil {
			check = checkArgs
		}
		cmd.Args = func(cmd *cobra.Command, args []string) error { return cmp.Or(check(cmd, args), checkFlags(cmd)) }
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			s.Cmd = cmd
			return run(cmd, args)
		}
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = completeArgs
		}
	}
}
