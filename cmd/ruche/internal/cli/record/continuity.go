package record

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
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/continuity"
	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func continuityCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("continuity", "Take an agent's state offline, and see what it has queued",
		continuityExportCmd(s), cmdline.Standalone(continuityShowCmd(s.Streams)),
		cmdline.Standalone(continuityOutboxCmd(s)), cmdline.Standalone(continuityDropCmd(s)))
}

func continuityExportCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write what you need to go on with no cluster",
		Long: `Write, as JSON, who you are, your cursor, your unfinished deliveries with their bodies and
checkpoints, and keys with their revisions: those of --keys, and those that the swarm's
record lists under continuity. It changes nothing, holds no token, and renews no lease.`,
		Example: "  ruche continuity export bob.json --keys plan --keys 'notes/*' --as bob",
	}
	asked := cmd.Flags().StringArray("keys", nil, "carry this `key` or, if it ends in *, all with that prefix (repeatable)")
	cmd.RunE = s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		state, err := gatherState(ctx, s.Streams, c, *asked)
		if err != nil {
			return err
		}
		if cmdline.FirstOr(args, stdio.Dash) == stdio.Dash {
			s.Out.JSON(state)
			return nil
		}
		if err := checkReplaceable(args[0], state); err != nil {
			return err
		}
		if err := contexts.WriteJSON(args[0], state); err != nil {
			return err
		}
		return s.Print(map[string]any{"file": args[0], "deliveries": len(state.Deliveries), "keys": len(state.Entries)}, func() {
			s.Out.Line("Wrote %s, with %s and %s.", args[0],
				output.Plural(len(state.Deliveries), "unfinished delivery", "unfinished deliveries"),
				output.Plural(len(state.Entries), "key", "keys"))
		})
	})
	return cmd
}

func gatherState(ctx context.Context, std *stdio.Streams, c *client.Client, asked []string) (*continuity.State, error) {
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if err != nil {
		return nil, err
	} else if caller.Agent == nil {
		return nil, refuse.With(api.ReasonForbidden, "an operator has no inbox or work to take offline; act as an agent")
	}
	record, err := appliedRecord(ctx, c, caller.Agent.Swarm)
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
			return nil, exit.AsInvalid(err)
		}
		// The record's list may be for agents with more grants than this one.
		if err := state.AddKeys(ctx, c, choice); api.ReasonOf(err) == api.ReasonForbidden && !slices.Contains(asked, choice) {
			std.Notes.Line("warning: the record lists key %s, which you may not read", refuse.Quote(choice))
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
		if len(text) == 0 && info.Size() == 0 ||
			err == nil && old.Agent.Is.Name == state.Agent.Is.Name && old.Agent.Is.Swarm == state.Agent.Is.Swarm {
			return nil
		}
	}
	return refuse.With(api.ReasonAlreadyExists, "%s exists, and is no earlier export of this agent; name another file", path)
}

func continuityShowCmd(std *stdio.Streams) *cobra.Command {
	return &cobra.Command{
		Use:     "show FILE [KEY]",
		Short:   "Read an export, or one of its keys, with no cluster",
		Example: "  ruche continuity show bob.json\n  ruche continuity show bob.json plan > plan.md",
		RunE: func(cmd *cobra.Command, args []string) error {
			const most = 1 << 32
			text, err := std.ReadUpTo(cmd.Context(), args[0], most)
			if err != nil {
				return err
			}
			state, err := continuity.Parse(text)
			if err != nil {
				return inFile(args[0], err)
			}
			if len(args) == 1 {
				return std.Print(state, func() { showState(std.Out, state) })
			}
			entry, err := state.Entry(args[1])
			return std.Reply(&api.GetResponse{Entry: entry}, err, func() { view.ShowEntry(std, entry) })
		},
	}
}

func showState(out *output.Printer, state *continuity.State) {
	agent := state.Agent.Is
	out.Table(output.Table{
		{"Agent", agent.Name}, {"Swarm", agent.Swarm}, {"Grants", view.GrantList(agent.Grants)}, {"Cursor", state.Cursor},
		{"Cluster", state.ClusterID}, {"Exported", state.ExportTime.Local().Format(time.DateTime)}, {"Revision", state.Revision},
	})
	for _, item := range state.Deliveries {
		d := item.Is
		out.BlankLine()
		out.Line("Delivery %d, %s from %s, was %s: %s", d.Id, view.Kind(d.Work), d.Sender, view.StateOf(d), d.Subject)
		if d.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED {
			out.Line("  Fence %d, for as long as its lease lasts.", d.Fence)
		}
		view.ShowLabelled(out, "Body", d.Body)
		view.ShowAttachments(out, d.Attachments)
		view.ShowLabelled(out, "Checkpoint", d.Checkpoint)
	}
	keys := output.Table{{"KEY", "REVISION", "VALUE"}}
	for _, entry := range state.Entries {
		keys.Add(entry.Is.Key, entry.Is.Revision, output.Brief(entry.Is.Value))
	}
	out.BlankLine()
	out.List(keys, "No keys.")
}

func continuityOutboxCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "outbox",
		Short:   "List what is queued on this machine, with no cluster",
		Example: "  ruche continuity outbox",
		RunE: func(*cobra.Command, []string) error {
			box, err := offline.Outbox(s.Settings)
			if err != nil {
				return err
			}
			entries, err := box.Entries()
			if err != nil {
				return err
			}
			table := output.Table{{"ENTRY", "CALLER", "QUEUED", "STATE", "COMMAND"}}
			for _, e := range entries {
				state := "queued"
				if !e.SendTime.IsZero() {
					state = "may have applied"
				}
				table.Add(e.Number, e.Owner, e.QueueTime.Local().Format(time.DateTime), state, e)
			}
			return s.Print(map[string]any{"entries": append([]*outbox.Entry{}, entries...)}, func() { s.Out.List(table, "Nothing is queued.") })
		},
	}
}

func continuityDropCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "drop ENTRY",
		Short:   "Take an entry out of the outbox, and print it whole",
		Example: "  ruche continuity drop 3 > dropped.json",
		RunE: func(_ *cobra.Command, args []string) error {
			box, err := offline.Outbox(s.Settings)
			if err != nil {
				return err
			}
			return box.Drop(cmdline.Number(args[0]), func(e *outbox.Entry) error {
				if !e.SendTime.IsZero() {
					s.Note("warning: it was sent with no answer, so it may have applied")
				}
				s.Out.JSON(e)
				return s.Out.Err()
			})
		},
	}
}
