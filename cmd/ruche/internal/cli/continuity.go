package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/continuity"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (a *app) continuity() *cobra.Command {
	return family("continuity", "Take an agent's state offline, and see what it has queued",
		a.continuityExport(), standalone(a.continuityShow()), standalone(a.continuityOutbox()), standalone(a.continuityDrop()))
}

func (a *app) continuityExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write what you need to go on with no cluster",
		Long: `Write, as JSON, who you are, your cursor, your unfinished deliveries with their bodies and
checkpoints, and keys with their revisions: those of --keys, and those that the swarm's
record lists under continuity. It changes nothing, holds no token, and renews no lease.`,
		Example:           "  ruche continuity export bob.json --keys plan --keys 'notes/*' --as bob",
		ValidArgsFunction: completeFiles,
	}
	asked := cmd.Flags().StringArray("keys", nil, "carry this `key` or, if it ends in *, all with that prefix (repeatable)")
	cmd.RunE = a.connected(agentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		state, err := a.gather(ctx, c, *asked)
		if err != nil {
			return err
		}
		if len(args) == 0 || args[0] == stdinPath {
			a.out.JSON(state)
			return nil
		}
		if err := checkReplaceable(args[0], state); err != nil {
			return err
		}
		if err := contexts.WriteJSON(args[0], state); err != nil {
			return err
		}
		return a.print(map[string]any{"file": args[0], "deliveries": len(state.Deliveries), "keys": len(state.Entries)}, func() {
			a.out.Line("Wrote %s, with %s and %s.", args[0],
				plural(len(state.Deliveries), "unfinished delivery", "unfinished deliveries"), plural(len(state.Entries), "key", "keys"))
		})
	})
	return cmd
}

func (a *app) gather(ctx context.Context, c *client.Client, asked []string) (*continuity.State, error) {
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return nil, err
	} else if caller.Agent == nil {
		return nil, refuse.With(api.ReasonForbidden, "an operator has no inbox or work to take offline; act as an agent")
	}
	record, err := keptRecord(ctx, c, caller.Agent.Swarm)
	if err != nil {
		return nil, err
	}
	state, err := continuity.Gather(ctx, c, caller)
	if err != nil {
		return nil, err
	}
	listed, _ := record.ContinuityOf(caller.Agent.Name)
	for _, choice := range slices.Concat(asked, listed) {
		if err := workload.CheckKeys(choice); err != nil {
			return nil, asInvalid(err)
		}
		// The record's list may be for agents with more grants than this one.
		if err := state.AddKeys(ctx, c, choice); api.ReasonOf(err) == api.ReasonForbidden && !slices.Contains(asked, choice) {
			a.notes.Line("warning: the record lists key %s, which you may not read", refuse.Quote(choice))
		} else if err != nil {
			return nil, err
		}
	}
	return state, nil
}

func checkReplaceable(path string, state *continuity.State) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() {
		text, _ := os.ReadFile(path)
		old, err := continuity.Parse(string(text))
		if len(text) == 0 && info.Size() == 0 || err == nil && old.Agent.Is.Name == state.Agent.Is.Name && old.Agent.Is.Swarm == state.Agent.Is.Swarm {
			return nil
		}
	}
	return refuse.With(api.ReasonAlreadyExists, "%s exists, and is no earlier export of this agent; name another file", path)
}

func (a *app) continuityShow() *cobra.Command {
	return &cobra.Command{
		Use:               "show FILE [KEY]",
		Short:             "Read an export, or one of its keys, with no cluster",
		Example:           "  ruche continuity show bob.json\n  ruche continuity show bob.json plan > plan.md",
		ValidArgsFunction: completeFiles,
		RunE: func(cmd *cobra.Command, args []string) error {
			const most = 1 << 32
			text, err := a.readPast(cmd.Context(), args[0], most)
			if err != nil {
				return err
			}
			state, err := continuity.Parse(text)
			if err != nil {
				return inFile(args[0], err)
			}
			if len(args) == 1 {
				return a.print(state, func() { a.showState(state) })
			}
			entry, err := state.Entry(args[1])
			if err != nil {
				return err
			}
			return a.print(&api.GetResponse{Entry: entry}, func() { a.showEntry(entry) })
		},
	}
}

func (a *app) showState(state *continuity.State) {
	agent := state.Agent.Is
	a.out.Table(output.Table{
		{"Agent", agent.Name}, {"Swarm", agent.Swarm}, {"Grants", grantList(agent.Grants)}, {"Cursor", state.Cursor},
		{"Cluster", state.ClusterID}, {"Exported", state.ExportTime.Local().Format(time.DateTime)}, {"Revision", state.Revision},
	})
	for _, item := range state.Deliveries {
		d := item.Is
		a.out.Gap()
		a.out.Line("Delivery %d, %s from %s, was %s: %s", d.Id, kind(d.Work), d.Sender, stateOf(d), d.Subject)
		if d.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED {
			a.out.Line("  Fence %d, for as long as its lease lasts.", d.Fence)
		}
		a.showLabelled("Body", d.Body)
		a.showLabelled("Checkpoint", d.Checkpoint)
	}
	keys := output.Table{{"KEY", "REVISION", "VALUE"}}
	for _, entry := range state.Entries {
		keys.Add(entry.Is.Key, entry.Is.Revision, output.Brief(entry.Is.Value))
	}
	a.out.Gap()
	a.out.List(keys, "No keys.")
}
