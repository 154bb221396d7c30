package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/child"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// lockPause is the time between tries at a claim while the cluster cannot answer.
	lockPause = 250 * time.Millisecond
	// inquiryTimeout bounds a call that only explains a failure or cleans up.
	inquiryTimeout = 5 * time.Second
)

const lockHelp = `Claim every RESOURCE, each path:GLOB or name:TEXT, run COMMAND, and release them. The exit
code is COMMAND's, or 128 plus the signal that ended it. If --wait passes first, it is 4.
Locks exclude each other even if one agent holds both.

COMMAND gets this process's streams, terminal and signals, but Ctrl-Z does nothing. Its own
ruche commands act as this agent on this cluster. RUCHE_FENCE holds the claim's fence, and
RUCHE_OUTER_FENCE that of a task or lock around this one. What it leaves running is stopped.

If an operator releases the claim, COMMAND's process group gets SIGTERM within seconds, and
SIGKILL after --grace at the latest. It gets SIGKILL with no warning if this process is
killed, or is frozen or cut off until the lease may end: before another can have the claim.
The exit code is then 6. A process that leaves the group, as under setsid or timeout, is
not stopped.

` + enrolHelp

func (code ExitCode) Error() string { return fmt.Sprint("exit code ", int(code)) }

func lockCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lock RESOURCE... -- COMMAND [ARG...]",
		Short: "Run a program under a claim",
		Long:  lockHelp,
		Example: `  ruche lock name:deploy --reason "release 1.4" --as bob -- ./deploy.sh
  ruche lock 'path:src/**' --shared --wait 10m --as bob -- make test
  ruche lock name:nightly --wait 0 --as bob -- ./report.sh   # unless another is at it`,
	}
	var (
		w    wrapper
		wait *durationpb.Duration
		req  = &api.ClaimRequest{}
	)
	shared := cmd.Flags().Bool("shared", false, "exclude only claims that are not shared")
	cmdline.DurationFlag(cmd, &wait, "wait", "`duration` to wait for a holder, or 0 not to (default for ever)")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for whoever finds the claim in their way")
	cmd.Flags().DurationVar(&w.program.Grace, "grace", 10*time.Second, "time from SIGTERM to SIGKILL when the program must stop")
	wrap(s, cmd, &w, "RESOURCE", func(ctx context.Context, c *client.Client) error {
		resources, err := s.Resources(ctx, c, w.before, *shared)
		if err != nil {
			return err
		}
		req.Ttl, req.Resources = durationpb.New(w.ttl), resources
		claim, lease, err := awaitLockWithLease(ctx, s.Streams, c, req, wait, w.ephemeral)
		if err != nil {
			return err
		}
		return runLocked(ctx, s.Streams, c, w.nextProgram(), claim.Fence, lease)
	})
	return cmd
}

// awaitLockWithLease keeps a lease open for an ephemeral agent while it waits, or the cluster would retire the agent.
func awaitLockWithLease(ctx context.Context, std *stdio.Streams, c *client.Client, req *api.ClaimRequest, wait *durationpb.Duration,
	ephemeral bool,
) (*api.ClaimResponse, *client.Lease, error) {
	if !ephemeral {
		return awaitLock(ctx, std, c, req, wait)
	}
	presence, err := c.Lease(ctx, &api.OpenLeaseRequest{Ttl: req.Ttl})
	if err != nil {
		return nil, nil, err
	}
	claim, lease, err := awaitLock(ctx, std, c, req, wait)
	if api.ReasonOf(err) == api.ReasonUnauthenticated && errors.Is(context.Cause(presence.Context()), client.ErrLapsed) {
		err = errors.Join(err, client.ErrAbsent)
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), inquiryTimeout)
	defer cancel()
	// If this fails, the lease runs out.
	_ = presence.Close(closing)
	return claim, lease, err
}

// awaitLock waits for ever if wait is nil. Its first try does not wait, so as to learn who is in the way.
func awaitLock(ctx context.Context, std *stdio.Streams, c *client.Client, req *api.ClaimRequest, wait *durationpb.Duration,
) (*api.ClaimResponse, *client.Lease, error) {
	start, said := time.Now(), map[string]bool{}
	for {
		claim, lease, err := c.Lock(ctx, req)
		left := session.MaxWait
		if wait != nil {
			left = min(left, wait.AsDuration()-time.Since(start))
		}
		if err == nil || left <= 0 || ctx.Err() != nil {
			return claim, lease, err
		}
		reason := api.ReasonOf(err)
		switch reason {
		case api.ReasonClaimHeld:
			req.Wait = durationpb.New(left)
		case api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonStaleEpoch, api.ReasonCallCancelled,
			// If the claim was granted and the reply lost, nobody renews its lease, so it expires.
			api.ReasonOutcomeUnknown, api.ReasonCallForgotten, api.ReasonLeaseExpired, api.ReasonStaleFence:
			req.Wait = nil
			time.Sleep(lockPause)
		default:
			return nil, nil, err
		}
		if !said[reason] {
			said[reason] = true
			sayWaiting(std, exit.AsRefusal(err))
		}
	}
}

func sayWaiting(std *stdio.Streams, refusal *api.Error) {
	switch held := refusal.Claim; {
	case std.JSON:
		std.Notes.JSONLine(refusal)
	case len(held.GetResources()) == 0:
		std.Notes.Line("ruche: still trying, after %v", refusal)
	case held.Reason == "":
		std.Notes.Line("ruche: waiting for %s", blocker(held))
	default:
		std.Notes.Line("ruche: waiting for %s: %s", blocker(held), held.Reason)
	}
}

func blocker(claim *api.Claim) string {
	if claim.Fence == 0 {
		return fmt.Sprintf("%s, who is ahead in line for %s", claim.Agent, claim.Resources[0].Resource)
	}
	return fmt.Sprintf("%s, who holds %s under fence %d", claim.Agent, claim.Resources[0].Resource, claim.Fence)
}

func runLocked(ctx context.Context, std *stdio.Streams, c *client.Client, program child.Program, fence uint64, lease *client.Lease) error {
	variables := map[string]string{"RUCHE_FENCE": fmt.Sprint(fence)}
	if outer := os.Getenv("RUCHE_FENCE"); outer != "" {
		variables["RUCHE_OUTER_FENCE"], program.Nested = outer, true
	}
	program.Env, program.Terminal = withVariables(program.Env, variables), true

	// From here on, signals are forwarded to the program. If one has already arrived, the program must not start.
	held, control := lease.Holding(fence), child.Control{Deadline: deadlineOf(lease, fence), Signals: child.Relay()}
	end, err := child.Exit{}, ctx.Err()
	if err == nil {
		end, err = child.Run(held, program, control, os.Stdin, os.Stdout, os.Stderr) //nolint:forbidigo // The streams are the program's.
	}
	ctx = context.WithoutCancel(ctx)
	cause := context.Cause(held)

	// Past the deadline the claim frees itself, so there is no use in trying for long. It is
	// still worth one try, since a cluster that was suspended with this process has not counted that time.
	releasing, cancel := context.WithTimeout(ctx, max(time.Until(lease.Deadline()), 0)+time.Second)
	defer cancel()
	_, unreleased := c.Release(releasing, &api.ReleaseRequest{Fence: fence})
	switch lapsed := errors.Is(context.Cause(held), client.ErrLapsed); {
	case err != nil:
		return err
	case end.Overdue && cause == nil, (end.Overdue || end.Stopped) && lapsed:
		return refuse.With(api.ReasonLeaseExpired, "the claim may be lost, so the program was killed: %s", whyLost(nil))
	case end.Overdue || end.Stopped:
		return refuse.With(api.ReasonStaleFence, "the claim was lost, so the program was stopped: %s", whyFreed(ctx, c, fence, cause))
	case api.ReasonOf(unreleased) == api.ReasonStaleFence && !lapsed:
		return refuse.With(api.ReasonStaleFence, "the claim was lost before the program ended, with %v: %s",
			end, whyFreed(ctx, c, fence, client.ErrNotHeld))
	case unreleased != nil && !std.JSON:
		std.Notes.Line("ruche: the claim was not released, and ends with its lease: %v", unreleased)
	}
	if end.Code != 0 {
		return ExitCode(end.Code)
	}
	return nil
}

// whyFreed finds out why a claim ended. It reads the events, since the loss may have been reported to another of the agent's processes.
func whyFreed(ctx context.Context, c *client.Client, fence uint64, cause error) string {
	if errors.Is(cause, client.ErrNotHeld) && errors.Unwrap(cause) != nil {
		return whyLost(cause)
	}
	ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
	defer cancel()
	for after := fence; ; {
		page, err := c.ListEvents(ctx, &api.ListEventsRequest{AfterRevision: &after, Limit: 1000})
		if err != nil || page.Revision == after {
			return whyLost(cause)
		}
		for _, event := range page.Events {
			if event.Type == api.EventType_EVENT_TYPE_CLAIM_RELEASED && event.Fence == fence {
				return cmp.Or(event.Cause, "this agent released it")
			}
		}
		after = page.Revision
	}
}

// ExitCode is a program's exit code, which becomes this process's. No message is printed for it.
type ExitCode int
