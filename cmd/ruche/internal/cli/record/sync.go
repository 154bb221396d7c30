package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func syncCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Replay what you queued with --offline",
		Long: `Replay what you queued with --offline, in order, under the original idempotency keys and
parents. A write or result that has gone stale becomes a conflict, and the exit code is 4.
Any other refusal leaves its entry in the outbox, and stops the sync there.

It can be killed at any point, and run again.`,
		Example: "  ruche sync --as bob\n  ruche sync --keep-going --as bob",
	}
	replay := &outbox.Sync{}
	cmd.Flags().BoolVar(&replay.KeepGoing, "keep-going", false, "pass over an entry that is refused, which gives up their order")
	cmd.Flags().BoolVar(&replay.IgnoreAge, "ignore-age", false, "also send what is past the record's maxAge")
	cmd.Flags().BoolVar(&replay.Resend, "resend", false, "also send what may have applied too long ago to tell, at the risk of doing it twice")
	cmd.Flags().Var((*cmdline.IDValue)(&replay.Adopt), "adopt",
		"take over this `entry` and its caller's others, after a restore or a new token")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := prepareSync(ctx, s, c, replay); err != nil {
			return err
		}
		// Each entry names its own swarm.
		config := s.Target
		config.Swarm = ""
		box, err := offline.Outbox(s.Settings)
		if err == nil {
			replay.Client, err = dialer.Dial(ctx, config)
		}
		if err != nil {
			return err
		}
		defer replay.Client.Close()
		return runSync(ctx, s, replay, box)
	})
	return cmd
}

func prepareSync(ctx context.Context, s *session.Session, c *client.Client, replay *outbox.Sync) error {
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return err
	}
	if err := s.RefuseTyped("for the operator, whose entries each name their swarm", "swarm"); err != nil && caller.Operator {
		return err
	}
	replay.Owner = outbox.Owner{Token: outbox.TokenHash(s.Target.Token), Cluster: caller.Header.GetClusterId(), Agent: outbox.Operator}
	if agent := caller.Agent; agent != nil {
		record, err := appliedRecord(ctx, c, agent.Swarm)
		if err != nil {
			return err
		}
		replay.Owner.Agent = contexts.AgentKey(agent.Swarm, agent.Name)
		_, replay.MaxAge = record.ContinuityOf(agent.Name)
	}
	return nil
}

func runSync(ctx context.Context, s *session.Session, replay *outbox.Sync, box outbox.Box) error {
	var (
		refusal error
		results = []any{}
		counts  = map[string]int{}
	)
	replay.Report = func(r outbox.Result) {
		results, counts[r.Outcome] = append(results, resultJSON(r)), counts[r.Outcome]+1
		if r.Outcome == outbox.Kept && refusal == nil {
			refusal = staysQueued(r)
		}
		if !s.JSON {
			showReplay(s.Streams, r)
		}
	}
	left, err := replay.Run(ctx, box)
	if err != nil {
		return err
	}
	own := len(outbox.Of(replay.Owner, left))
	err = s.Print(map[string]any{"results": results, "left": own, "leftOfOthers": len(left) - own}, func() {
		s.Out.Line("%d applied, %s, %d still queued.",
			counts[outbox.Applied], output.Plural(counts[outbox.Conflict], "conflict", "conflicts"), own)
		if n := counts[outbox.Discarded]; n > 0 {
			s.Out.Line("Discarded %s that had gone stale.", output.Plural(n, "write", "writes"))
		}
		told := map[outbox.Owner]bool{}
		for _, e := range left {
			if !told[e.Owner] && !e.Owner.Is(replay.Owner) {
				s.Out.Line("From entry %d, those of %v wait for that caller. "+
					"If that was you, before a restore or a new token, add --adopt %[1]d.", e.Number, e.Owner)
			}
			told[e.Owner] = true
		}
	})
	if refusal == nil && counts[outbox.Conflict] > 0 {
		refusal = exit.WithHint(refuse.With(api.ReasonConflict, "the sync is complete, and what had gone stale is kept for review"),
			"list it with: %s", s.Suggest("conflict", "list"))
	}
	if refusal == nil && counts[outbox.Discarded] > 0 {
		refusal = refuse.With(api.ReasonConflict, "the sync is complete, and what had gone stale was discarded, as it asked to be")
	}
	return cmp.Or(err, refusal)
}

func staysQueued(r outbox.Result) error {
	advice := "remove the cause and sync again, or give the entry up"
	switch api.ReasonOf(r.Err) {
	case api.ReasonConflict:
		advice = "make room for its conflict and sync again, or give the entry up"
	case api.ReasonStaleFence, api.ReasonLeaseExpired, api.ReasonAlreadyFinished:
		advice = "it can no longer apply, so give the entry up"
	}
	return exit.WithHint(fmt.Errorf("entry %d stays in the outbox: %w", r.Number, r.Err), "%s with: ruche continuity drop %d", advice, r.Number)
}

func resultJSON(r outbox.Result) map[string]any {
	shown := map[string]any{
		"entry": r.Number, "operation": r.Operation, "idempotencyKey": r.Request.GetMeta().GetIdempotencyKey(), "outcome": r.Outcome,
	}
	if r.Err != nil {
		shown["error"] = output.Item(exit.AsRefusal(r.Err))
	} else {
		shown["reply"] = output.Item(r.Reply)
	}
	return shown
}

func showReplay(std *stdio.Streams, r outbox.Result) {
	var did string
	switch reply := r.Reply.(type) {
	case *api.SendResponse:
		did = view.Sent(reply)
	case *api.PutResponse:
		did = view.Written(reply.Entry)
	case *api.DeleteResponse:
		did = view.Deleted(reply.Entry)
	case *api.FinishResponse:
		did = view.Finished(reply)
	}
	refusal, _ := errors.AsType[*api.Error](r.Err)
	switch r.Outcome {
	case outbox.Applied:
		std.ShowLosses(r.Reply.(interface{ GetHeader() *api.Header }).GetHeader())
		std.Out.Line("Entry %d: %s.", r.Number, did)
	case outbox.Conflict:
		std.ShowLosses(refusal.Header)
		std.Out.Line("Entry %d (%v) had gone stale, and is kept as conflict %d.", r.Number, r.Entry, refusal.Conflicts[0].Id)
	case outbox.Discarded:
		std.ShowLosses(refusal.Header)
		std.Out.Line("Entry %d (%v) had gone stale, and was discarded.", r.Number, r.Entry)
	default:
		std.ShowLosses(refusal.GetHeader())
		std.Out.Line("Entry %d (%v) is still queued: %v", r.Number, r.Entry, exit.AsRefusal(r.Err))
	}
}
