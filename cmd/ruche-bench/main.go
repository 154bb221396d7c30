// Command ruche-bench measures Ruche beside etcd and NATS JetStream, and by itself at scale.
// It is a module of its own, so that those two are not dependencies of Ruche.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// peerVariable makes this program an etcd or NATS server, or the neighbour of a heavy swarm.
const peerVariable = "RUCHE_BENCH_PEER"

func main() {
	var err error
	switch os.Getenv(peerVariable) {
	case "etcd":
		serveEtcd()
	case "nats":
		err = serveNATS()
	case "neighbour":
		err = runNeighbour(context.Background())
	default:
		// The callers share the processors with the servers, so their own collector should take little, for all three alike.
		debug.SetGCPercent(400)
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		err = root().ExecuteContext(ctx)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ruche-bench:", err)
		os.Exit(1)
	}
}

// bench holds the options that all subcommands share.
type bench struct {
	binary, dir string
	quick, json bool
	progress    io.Writer
}

// report is a run's result. Its fields are the JSON output.
type report interface {
	print(io.Writer)
}

// gatedReport has goals that the run must meet. It is printed even if it misses them.
type gatedReport interface {
	failure() error
}

func root() *cobra.Command {
	b := &bench{}
	cmd := b.compareCommand()
	cmd.SilenceErrors, cmd.SilenceUsage, cmd.CompletionOptions.DisableDefaultCmd = true, true, true
	flags := cmd.PersistentFlags()
	flags.StringVar(&b.binary, "binary", "ruche", "`path` of the ruche to measure")
	flags.StringVar(&b.dir, "dir", os.TempDir(), "`folder` under which the nodes keep their data, on the disk to measure")
	flags.BoolVar(&b.quick, "quick", false, "a shorter, smaller and noisier run")
	flags.BoolVar(&b.json, "json", false, "print the result as JSON")
	cmd.AddCommand(b.scaleCommand(), b.historyCommand(), b.overloadCommand(), b.steadyCommand(), b.neighbourCommand(), b.idleCommand())
	return cmd
}

// runE wraps a measurement as a cobra RunE: it provides a temporary folder, and prints the result.
func (b *bench) runE(measure func(context.Context) (report, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		b.binary, err = exec.LookPath(b.binary)
		if err != nil {
			return fmt.Errorf("%w; give a ruche as --binary, or run make bench", err)
		}
		b.dir, err = os.MkdirTemp(b.dir, "ruche-bench-")
		if err != nil {
			return fmt.Errorf("--dir: %w", err)
		}
		defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
		b.progress = cmd.ErrOrStderr()
		if isInMemory(b.dir) {
			b.logf("warning: %s is in memory, where fsync does nothing; give --dir", b.dir)
		}
		result, err := measure(cmd.Context())
		switch {
		case cmd.Context().Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			return err
		case b.json:
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			err = encoder.Encode(result)
		default:
			result.print(cmd.OutOrStdout())
		}
		if judged, ok := result.(gatedReport); ok {
			err = errors.Join(err, judged.failure())
		}
		return err
	}
}

func (b *bench) logf(format string, args ...any) {
	fmt.Fprintf(b.progress, format+"\n", args...)
}

// choice is the value of --only. Empty means all.
type choice []string

func (c choice) has(name string) bool {
	return len(c) == 0 || slices.Contains(c, name)
}

func (c choice) check(flag string, known []string) error {
	for _, name := range c {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--%s has %q; choose from %s", flag, name, strings.Join(known, ", "))
		}
	}
	return nil
}
