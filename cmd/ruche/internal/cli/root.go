// Package cli is the command line: one file for each family of verbs, listed in
// [app.root]. Verbs reach a cluster only through the public client, and print
// only through package output.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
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

// app is the state of one run of one command.
type app struct {
	*config
	*streams
	// cmd is the command that runs. It is nil until the command line has been parsed and checked.
	cmd *cobra.Command
	// target is the configuration with which the verb's client connected.
	target client.Config
	// enrolled is the token of an agent that this run created, and did not save.
	enrolled string

	// tree is the worktree that the command runs in, or nil. treeKnown is set once it has been looked up.
	tree      *worktree.Tree
	treeKnown bool
	// skipsRepository is set if that worktree's repository must not choose the cluster and the swarm.
	skipsRepository bool
}

// newApp returns a session whose settings are filled in when the command line is parsed.
func newApp(std *streams) *app {
	return &app{config: &config{}, streams: std}
}

// streams is a command's standard input, output and error.
type streams struct {
	stdin  io.Reader
	stdout io.Writer
	// out takes results. notes takes errors and whatever else a pipe should not get.
	out, notes *output.Printer
	// json is set by --json.
	json bool

	// lines is created by the first prompt.
	lines *bufio.Scanner
	// shownLosses keeps a loss that several replies carry from being shown twice.
	shownLosses sync.Map
}

// newStreams wraps the three streams, so that no text can send control sequences to a terminal.
func newStreams(stdin io.Reader, stdout, stderr io.Writer) *streams {
	return &streams{stdin: stdin, stdout: stdout, out: output.To(stdout), notes: output.To(stderr)}
}

// note writes a line to standard error, unless the output is JSON.
func (std *streams) note(format string, args ...any) {
	if !std.json {
		std.notes.Line(format, args...)
	}
}

// readLine returns the next line of standard input without the spaces around it, or io.EOF.
func (std *streams) readLine(ctx context.Context) (string, error) {
	if std.lines == nil {
		std.lines = bufio.NewScanner(std.stdin)
	}
	read := make(chan bool, 1)
	go func() { read <- std.lines.Scan() }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case more := <-read:
		if !more {
			return "", io.EOF
		}
	}
	return strings.TrimSpace(std.lines.Text()), nil
}

// Main runs the process's command line and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks; a second kills.
	context.AfterFunc(ctx, stop)

	a := newApp(newStreams(os.Stdin, os.Stdout, os.Stderr)) //nolint:forbidigo // The printers wrap them.
	cmd, err := a.root().ExecuteContextC(reach.WithNotice(ctx, func(cause error) { a.sayStillTrying(cause) }))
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
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON, for programs")
	a.globalFlags(root)
	section := func(title string, commands []*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Clusters", a.adminCommands())
	section("Agents", a.agentCommands())
	section("Messages and work", a.workCommands())
	section("Jobs and queues", a.jobCommands())
	section("Claims", a.claimCommands())
	section("Programs", a.programCommands())
	section("Coding agents", a.repoCommands())
	section("Shared state", a.stateCommands())
	section("Records", a.recordCommands())
	root.AddCommand(exitCodesTopic(), without(standalone(demo.ChildCommand()), "config"), standalone(watchdog()))
	a.complete(root)
	root.SetHelpCommand(help())
	hideUnusedFlags(root)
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
func (std *streams) print(reply any, forPeople func()) error {
	if std.json {
		std.out.JSON(reply)
	} else {
		if reply, ok := reply.(interface{ GetHeader() *api.Header }); ok {
			std.showLosses(reply.GetHeader())
		}
		forPeople()
	}
	return std.out.Err()
}

// adminCommands returns the "Clusters" section of the help, in order.
func (a *app) adminCommands() []*cobra.Command {
	return []*cobra.Command{
		without(standalone(demo.Command()), "config"), standalone(a.up()), a.ui(), standalone(a.serve()),
		a.admin(), a.contexts(), standalone(a.describe(), whereFlags...), standalone(a.version()),
	}
}

// agentCommands returns the "Agents" section of the help, in order.
func (a *app) agentCommands() []*cobra.Command {
	return []*cobra.Command{
		a.agent(), a.whoami(), a.enrolment(), without(a.enrol(), whoFlags...), a.authority(), a.lease(),
	}
}

// workCommands returns the "Messages and work" section of the help, in order.
func (a *app) workCommands() []*cobra.Command {
	return []*cobra.Command{
		a.send(), a.inbox(), a.read(), a.ack(), a.cursor(), a.take(), a.progress(),
		a.finish(), a.decline(), a.deliveries(), a.message(),
	}
}

// jobCommands returns the "Jobs and queues" section of the help, in order.
func (a *app) jobCommands() []*cobra.Command {
	return []*cobra.Command{a.submit(), a.job(), a.status(), a.cancel(), a.requeue(), a.preempt(), a.purge()}
}

// claimCommands returns the "Claims" section of the help, in order.
func (a *app) claimCommands() []*cobra.Command {
	return []*cobra.Command{a.claim(), a.release(), a.claims()}
}

// programCommands returns the "Programs" section of the help, in order.
func (a *app) programCommands() []*cobra.Command {
	return []*cobra.Command{a.work(), a.lock()}
}

// repoCommands returns the "Coding agents" section of the help, in order.
func (a *app) repoCommands() []*cobra.Command {
	return []*cobra.Command{a.setup(), standalone(a.guard()), a.mcp(), standalone(a.hook())}
}

// stateCommands returns the "Shared state" section of the help, in order.
func (a *app) stateCommands() []*cobra.Command {
	return []*cobra.Command{
		a.get(), a.put(), a.delete(), a.keys(), a.commit(), a.conflict(), a.receipt(), a.watch(),
	}
}

// recordCommands returns the "Records" section of the help, in order.
func (a *app) recordCommands() []*cobra.Command {
	return []*cobra.Command{
		a.workload(), a.check(), a.uai(), a.continuity(), a.sync(),
	}
}
