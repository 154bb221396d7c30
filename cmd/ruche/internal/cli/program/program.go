// Package program has "ruche work" and "ruche lock", which run a program under a lease, and the verbs that make a
// task's program durable. Starting and killing processes is left to package child.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/boottime"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Commands returns the "Programs" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{workCmd(s), stepCmd(s), callCmd(s), gatherCmd(s), askCmd(s), sleepCmd(s), lockCmd(s)}
}

// wrapper is what "ruche work" and "ruche lock" share: a program to run under a lease.
type wrapper struct {
	program child.Program
	ttl     time.Duration
	// trustedCA is set once the wrapper has connected.
	trustedCA func() []byte
	// ephemeral is set if the wrapper enrolled an agent that the cluster will retire once it has no lease.
	ephemeral bool
	// before holds the arguments that precede the program's.
	before []string
}

// wrap makes cmd a wrapper, which ends with "-- COMMAND [ARG...]". operand names what must precede that, if anything.
func wrap(s *session.Session, cmd *cobra.Command, w *wrapper, operand string, run func(context.Context, *client.Client) error) {
	cmd.DisableFlagsInUseLine = true
	cmd.Flags().DurationVar(&w.ttl, "ttl", 15*time.Second, "how long the lease outlasts this process, and the program an outage")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := w.parse(operand, args, cmd.ArgsLenAtDash()); err != nil {
			return fmt.Errorf("%w; the form is: %s", err, cmd.UseLine())
		}
		return nil
	}
	connected := s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		contract, err := c.Describe(ctx, &api.DescribeRequest{})
		if err != nil {
			return err
		}
		w.actAs(s.Target, dialer.SafeForToken(ctx, s.Target, contract))
		w.trustedCA = c.CA
		return run(ctx, c)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if w.ttl <= 0 || w.program.Grace < 0 {
			return refuse.Invalid("--ttl must be above 0, and --grace must not be below it")
		}
		w.program.Path, err = child.Find(w.program.Args[0])
		if err != nil {
			return exit.AsInvalid(err)
		}
		if err := enrolIfNeeded(cmd.Context(), s, w); err != nil {
			return err
		}
		for {
			err := connected(cmd, args)
			if !w.ephemeral || !errors.Is(err, client.ErrAbsent) {
				return err
			}
			s.Note("ruche: the agent was retired while this process was cut off")
			if err := enrolAgain(cmd.Context(), s, w); err != nil {
				return err
			}
		}
	}
}

func (w *wrapper) parse(operand string, args []string, dash int) error {
	switch {
	case dash < 0 || dash == len(args):
		return errors.New("-- COMMAND is missing")
	case dash == 0 && operand != "":
		return fmt.Errorf("%s is missing", operand)
	case dash > 0 && operand == "":
		return fmt.Errorf("%s is one argument too many", refuse.Quote(args[0]))
	}
	w.before, w.program.Args = args[:dash], args[dash:]
	return nil
}

// actAs lets the program's own ruche commands act as this agent on this cluster, and enrol no other.
func (w *wrapper) actAs(target client.Config, nodes []string) {
	w.program.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUCHE_ENROL") })
	// The program may outlive the node that was named.
	endpoints := slices.Clone(target.Endpoints)
	for _, url := range nodes {
		if !slices.Contains(endpoints, url) {
			endpoints = append(endpoints, url)
		}
	}
	w.program.Env = withVariables(w.program.Env, map[string]string{
		"RUCHE_ENDPOINTS": strings.Join(endpoints, ","), "RUCHE_TOKEN": target.Token,
	}, "RUCHE_CONFIG", "RUCHE_AS", "RUCHE_TOKEN_FILE", "RUCHE_CA", "RUCHE_SWARM")
}

// nextProgram returns the program to run now. It is given the CA that the wrapper trusts, which may have been rotated since the start.
func (w *wrapper) nextProgram() child.Program {
	program := w.program
	program.Files = map[string]string{}
	if ca := w.trustedCA(); len(ca) > 0 {
		program.Files["RUCHE_CA"] = string(ca)
	}
	return program
}

// withVariables returns a copy of an environment, with some variables set and some unset.
func withVariables(env []string, set map[string]string, unset ...string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		_, replaced := set[name]
		return replaced || slices.Contains(unset, name)
	})
	for name, value := range set {
		env = append(env, name+"="+value)
	}
	return env
}

// deadlineOf follows a lease's deadline for as long as it holds a fence, and no further:
// a lease that survives a lapse or a cancellation must not keep the program alive.
func deadlineOf(lease *client.Lease, fence uint64) func() time.Time {
	held, last := lease.Holding(fence), boottime.Time(0)
	return func() time.Time {
		if deadline := boottime.FromStd(lease.Deadline()); held.Err() == nil {
			last = deadline
		}
		return last.Std()
	}
}

// whyLost puts the end of a fence's context in a user's words.
func whyLost(cause error) string {
	if cause == nil || errors.Is(cause, client.ErrLapsed) {
		return "the lease could not be renewed in time"
	}
	told := strings.TrimPrefix(cause.Error(), client.ErrNotHeld.Error())
	return cmp.Or(strings.TrimPrefix(told, ": "), "the lease no longer holds it")
}

// WatchdogCommand returns the hidden command that supervises each program.
func WatchdogCommand() *cobra.Command {
	return &cobra.Command{
		Use:     child.WatchdogCommand,
		Short:   "Run one program for ruche work or ruche lock, and kill it in time",
		Example: "  ruche " + child.WatchdogCommand,
		Hidden:  true,
		RunE:    func(*cobra.Command, []string) error { return child.Watchdog() },
	}
}
