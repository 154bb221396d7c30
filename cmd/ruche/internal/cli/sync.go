package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (a *app) sync() *cobra.Command {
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
	cmd.Flags().Var((*idValue)(&replay.Adopt), "adopt", "take over this `entry` and its caller's others, after a restore or a new token")
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := a.prepareSync(ctx, c, replay); err != nil {
			return err
		}
		// Each entry names its own swarm.
		config := a.target
		config.Swarm = ""
		box, err := a.box()
		if err == nil {
			replay.Client, err = dial(ctx, config)
		}
		if err != nil {
			return err
		}
		defer replay.Client.Close()
		return a.runSync(ctx, replay, box)
	})
	return cmd
}

func (a *app) prepareSync(ctx context.Context, c *client.Client, replay *outbox.Sync) error {
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return err
	}
	if err := a.refuseTyped("for the operator, whose entries each name their swarm", "swarm"); err != nil && caller.Operator {
		return err
	}
	replay.Owner = outbox.Owner{Token: tokenMark(a.target.Token), Cluster: caller.Header.GetClusterId(), Agent: operatorName}
	if agent := caller.Agent; agent != nil {
		record, err := keptRecord(ctx, c, agent.Swarm)
		if err != nil {
			return err
		}
		replay.Owner.Agent = contexts.AgentKey(agent.Swarm, agent.Name)
		_, replay.MaxAge = record.ContinuityOf(agent.Name)
	}
	return nil
}

func (a *app) runSync(ctx context.Context, replay *outbox.Sync, box outbox.Box) error {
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
		if !a.json {
			a.showReplay(r)
		}
	}
	left, err := replay.Run(ctx, box)
	if err != nil {
		return err
	}
	own := len(outbox.Of(replay.Owner, left))
	err = a.print(map[string]any{"results": results, "left": own, "leftOfOthers": len(left) - own}, func() {
		a.out.Line("%d applied, %s, %d still queued.", counts[outbox.Applied], plural(counts[outbox.Conflict], "conflict", "conflicts"), own)
		if n := counts[outbox.Discarded]; n > 0 {
			a.out.Line("Discarded %s that had gone stale.", plural(n, "write", "writes"))
		}
		told := map[outbox.Owner]bool{}
		for _, e := range left {
			if !told[e.Owner] && !e.Owner.Is(replay.Owner) {
				a.out.Line("From entry %d, those of %v wait for that caller. If that was you, before a restore or a new token, add --adopt %[1]d.", e.Number, e.Owner)
			}
			told[e.Owner] = true
		}
	})
	if refusal == nil && counts[outbox.Conflict] > 0 {
		refusal = withHint(refuse.With(api.ReasonConflict, "the sync is complete, and what had gone stale is kept for review"),
			"list it with: %s", a.next("conflict", "list"))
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
	return withHint(fmt.Errorf("entry %d stays in the outbox: %w", r.Number, r.Err), "%s with: ruche continuity drop %d", advice, r.Number)
}

func resultJSON(r outbox.Result) map[string]any {
	shown := map[string]any{
		"entry": r.Number, "operation": r.Operation, "idempotencyKey": r.Request.GetMeta().GetIdempotencyKey(), "outcome": r.Outcome,
	}
	if r.Err != nil {
		shown["error"] = output.Items([]*api.Error{asRefusal(r.Err)})[0]
	} else {
		shown["reply"] = output.Items([]proto.Message{r.Reply})[0]
	}
	return shown
}

func (a *app) showReplay(r outbox.Result) {
	var did string
	switch reply := r.Reply.(type) {
	case *api.SendResponse:
		did = sent(reply)
	case *api.PutResponse:
		did = written(reply.Entry)
	case *api.DeleteResponse:
		did = deleted(reply.Entry)
	case *api.FinishResponse:
		did = finished(reply)
	}
	refusal, _ := errors.AsType[*api.Error](r.Err)
	switch r.Outcome {
	case outbox.Applied:
		a.showLosses(r.Reply.(interface{ GetHeader() *api.Header }).GetHeader())
		a.out.Line("Entry %d: %s.", r.Number, did)
	case outbox.Conflict:
		a.showLosses(refusal.Header)
		a.out.Line("Entry %d (%v) had gone stale, and is kept as conflict %d.", r.Number, r.Entry, refusal.Conflicts[0].Id)
	case outbox.Discarded:
		a.showLosses(refusal.Header)
		a.out.Line("Entry %d (%v) had gone stale, and was discarded.", r.Number, r.Entry)
	default:
		a.showLosses(refusal.GetHeader())
		a.out.Line("Entry %d (%v) is still queued: %v", r.Number, r.Entry, asRefusal(r.Err))
	}
}
