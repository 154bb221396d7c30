// Package cli is the command line: one file for each family of verbs, listed in
// [app.root]. Verbs reach a cluster only through the public client, and print
// only through package output.
package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/demo"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/reach"
)

// app is what one run of one command shares.
type app struct {
	config
	stdin  io.Reader
	stdout io.Writer
	// out takes results; notes takes errors and whatever else a pipe should not get.
	out, notes *output.Printer
	// cmd is nil until the command line has proved well formed.
	cmd *cobra.Command
	// target is how a verb's client was connected.
	target client.Config
	// enrolled is the token of an agent that this run created, and did not save.
	enrolled string
	// ephemeral is set if the cluster will retire that agent once it has no lease.
	ephemeral bool
	// offline is set if the verb is only to be queued.
	offline bool
	// enclosing returns the worktree that the command runs in, or nil. It is set when first needed.
	enclosing func() *worktree.Tree
	// skipsRepository is set if that worktree's repository is not to choose the cluster and the swarm.
	skipsRepository bool
	// toldLosses keeps one that several replies carry from being shown twice.
	toldLosses sync.Map
}

// Main runs the process's command line and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks; a second kills.
	context.AfterFunc(ctx, stop)

	a := &app{stdin: os.Stdin, stdout: os.Stdout, out: output.To(os.Stdout), notes: output.To(os.Stderr)}
	cmd, err := a.root().ExecuteContextC(reach.WithNotice(ctx, a.sayStillTrying))
	if err == nil {
		err = a.out.Err()
	}
	if err == nil {
		return exitOK
	}
	if code, ok := errors.AsType[programExit](err); ok {
		return int(code)
	}
	if a.cmd == nil {
		// Parsing may have stopped short of the flag.
		a.json = a.json || slices.Contains(os.Args, "--json")
		if cmd.Name() == "help" {
			cmd = cmd.Root()
		}
		err = withHint(asInvalid(err), "see: %s --help", cmd.CommandPath())
	}
	return a.report(a.traceToFile(err))
}

func (a *app) root() *cobra.Command {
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
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.readSettings(cmd) },
	}
	a.globalFlags(root)
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Clusters", without(standalone(demo.Command()), "config"), standalone(a.up()), a.ui(), standalone(a.serve()),
		a.admin(), a.contexts(), standalone(a.describe(), whereFlags...), standalone(a.version()))
	section("Agents", a.agent(), a.whoami(), a.enrolment(), without(a.enrol(), whoFlags...), a.authority(), a.lease())
	section("Messages and work", a.send(), a.inbox(), a.read(), a.ack(), a.cursor(), a.take(), a.progress(),
		a.finish(), a.decline(), a.deliveries(), a.message())
	section("Jobs and queues", a.submit(), a.job(), a.status(), a.cancel(), a.requeue(), a.preempt(), a.purge())
	section("Claims", a.claim(), a.release(), a.claims())
	section("Programs", a.work(), a.lock())
	section("Coding agents", a.setup(), standalone(a.guard()), a.mcp(), standalone(a.hook()))
	section("Shared state", a.get(), a.put(), a.delete(), a.keys(), a.commit(), a.conflict(), a.receipt(), a.watch())
	section("Records", a.workload(), a.check(), a.uai(), a.continuity(), a.sync())
	root.AddCommand(exitCodesTopic(), without(standalone(demo.ChildCommand()), "config"), standalone(watchdog()))
	a.complete(root)
	root.SetHelpCommand(help())
	hideUnusedFlags(root)
	a.commands = root
	return root
}

func init() {
	// Commands are listed in the order in which a user meets them.
	cobra.EnableCommandSorting = false
}

// complete gives a command, and those below it, what all have in common.
func (a *app) complete(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.complete(sub)
	}
	switch run := cmd.RunE; {
	case run == nil && cmd.HasSubCommands():
		// Left alone, cobra answers an unknown subcommand with help and success.
		cmd.Args, cmd.RunE = noSuchCommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	case run != nil:
		check := cmd.Args
		if check == nil {
			check = checkArgs
		}
		cmd.Args = func(cmd *cobra.Command, args []string) error { return cmp.Or(check(cmd, args), checkFlags(cmd)) }
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			a.cmd = cmd
			return run(cmd, args)
		}
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
}

// family returns a command that only holds others. Its examples are the first of each of theirs.
func family(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Example: firstExamples(commands)}
	cmd.AddCommand(commands...)
	return cmd
}

// print shows a reply as JSON, or else calls forPeople.
func (a *app) print(reply any, forPeople func()) error {
	if a.json {
		a.out.JSON(reply)
	} else {
		if reply, ok := reply.(interface{ GetHeader() *api.Header }); ok {
			a.showLosses(reply.GetHeader())
		}
		forPeople()
	}
	return a.out.Err()
}
