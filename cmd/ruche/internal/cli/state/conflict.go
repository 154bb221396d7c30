package state

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

func conflictCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("conflict", "Review the writes that lost", conflictListCmd(s), conflictShowCmd(s), conflictResolveCmd(s))
}

func conflictListCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [KEY]",
		Short:   "List your open conflicts, and those that you review",
		Example: "  ruche conflict list\n  ruche conflict list plan --all",
	}
	req := &api.ListConflictsRequest{}
	cmd.Flags().BoolVar(&req.All, "all", false, "resolved conflicts too")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Key = cmdline.FirstOr(args, "")
		res, err := pages.All(ctx, c.ListConflicts, req)
		table := output.Table{{"CONFLICT", "KIND", "ON", "AUTHOR", "STATE", "PROPOSED"}}
		for _, conflict := range res.GetConflicts() {
			table.Add(conflict.Id, output.Enum(conflict.Kind), conflictTarget(conflict),
				conflict.Author, conflictState(conflict), proposal(conflict))
		}
		return s.Reply(res, err, func() { s.Out.List(table, "No conflicts.") })
	})
	return cmd
}

func conflictShowCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Short:   "Show a refused write beside the present value",
		Example: "  ruche conflict show 14",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := c.GetConflict(ctx, &api.GetConflictRequest{ConflictId: cmdline.Number(args[0])})
			return s.Reply(res, err, func() {
				showConflict(s.Out, res.Conflict, res.Current)
				if res.Conflict.Resolution == api.Resolution_RESOLUTION_UNSPECIFIED {
					showResolutions(s, res.Conflict, res.Current)
				}
			})
		}),
	}
}

func showConflict(out *output.Printer, c *api.Conflict, current *api.Entry) {
	out.Table(output.Table{
		{"Conflict", c.Id}, {"Kind", output.Enum(c.Kind)}, {"On", conflictTarget(c)}, {"State", conflictState(c)},
		{"Recorded", fmt.Sprintf("%s, in epoch %d", output.Time(c.CreateTime), c.Epoch)},
	})
	out.BlankLine()
	switch {
	case c.Key == "":
		out.Line("%s gave this result after fence %d had ended:", c.Author, c.Fence)
		out.Text(c.Proposed)
		view.ShowAttachments(out, c.Attachments)
		return
	case c.Kind == api.ConflictKind_CONFLICT_KIND_PROPOSED:
		out.Line("%s sent this for review:", c.Author)
		out.Text(c.Proposed)
	case c.Delete:
		out.Line("%s proposed to delete it, on parent %d.", c.Author, c.Parent)
	default:
		out.Line("%s proposed, on parent %d:", c.Author, c.Parent)
		out.Text(c.Proposed)
	}
	if current == nil {
		out.Line("The key does not exist now, or you may not read it.")
		return
	}
	out.Line("%s wrote the present value, at revision %d:", current.Author, current.Revision)
	out.Text(current.Value)
}

func showResolutions(s *session.Session, c *api.Conflict, current *api.Entry) {
	s.Out.BlankLine()
	s.Out.Line("The operator, or a reviewer with --as, resolves it:")
	s.Out.Line("  %s", s.SuggestToOperator("conflict", "resolve", c.Id, "--keep"))
	if c.Key != "" {
		s.Out.Line("  %s", s.SuggestToOperator("conflict", "resolve", c.Id, "--take", "--parent", current.GetRevision()))
		s.Out.Line("  %s", s.SuggestToOperator("conflict", "resolve", c.Id, "--merge", "VALUE", "--parent", current.GetRevision()))
	}
}

func conflictResolveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve ID --keep|--take|--merge VALUE",
		Short: "Keep the present value, take the refused one, or merge",
		Long: `Close a conflict, as the operator or an agent with a review grant. To take or merge is a
write like any other, so it names the revision that you reviewed as its --parent.`,
		Example: `  ruche conflict resolve 14 --keep
  ruche conflict resolve 14 --take --parent 13
  ruche conflict resolve 14 --merge "Both drafts" --parent 13 --as carol`,
	}
	req := &api.ResolveConflictRequest{Meta: cmdline.GuardFlags(cmd), Resolution: api.Resolution_RESOLUTION_MERGE}
	flags := cmd.Flags()
	keep := flags.Bool("keep", false, "leave the present state as it is")
	take := flags.Bool("take", false, "apply the refused write")
	flags.StringVar(&req.Value, "merge", "", "write this `value` in place of both")
	file := flags.String("merge-file", "", "merge with the value in a `file`, or on standard input with -")
	cmdline.OptionalFlag(cmd, &req.Parent, "parent", "the key's `revision` as you reviewed it, or 0 if it did not exist")
	cmd.MarkFlagsOneRequired("keep", "take", "merge", "merge-file")
	cmd.MarkFlagsMutuallyExclusive("keep", "take", "merge", "merge-file")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		req.ConflictId = cmdline.Number(args[0])
		switch {
		case *keep:
			req.Resolution = api.Resolution_RESOLUTION_KEEP
		case *take:
			req.Resolution = api.Resolution_RESOLUTION_TAKE
		case !flags.Changed("merge") && *file == "":
			return refuse.Invalid("choose --keep, --take, --merge or --merge-file")
		}
		if req.Parent == nil && !*keep {
			if found, _ := c.GetConflict(ctx, &api.GetConflictRequest{ConflictId: req.ConflictId}); found.GetConflict().GetKey() != "" {
				return missingParent(ctx, c, found.Conflict.Key)
			}
		}
		req.Value, err = s.ReadText(ctx, "the value", req.Value, *file)
		if err != nil {
			return err
		}
		res, err := c.ResolveConflict(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("Resolved conflict %d. %s.", req.ConflictId, resolved(res)) })
	})
	return cmd
}

func resolved(res *api.ResolveConflictResponse) string {
	switch c := res.Conflict; {
	case res.Entry == nil:
		return "Nothing else changed"
	case c.GetDelete() && c.GetResolution() == api.Resolution_RESOLUTION_TAKE:
		return view.Deleted(res.Entry)
	}
	return view.Written(res.Entry)
}

func conflictTarget(c *api.Conflict) string {
	if c.Key == "" {
		return fmt.Sprintf("delivery %d", c.DeliveryId)
	}
	return c.Key
}

func proposal(c *api.Conflict) string {
	if c.Delete {
		return "(delete)"
	}
	return view.Brief(c.Proposed, c.Attachments)
}

func conflictState(c *api.Conflict) string {
	if c.Resolution == api.Resolution_RESOLUTION_UNSPECIFIED {
		return "open"
	}
	return fmt.Sprintf("resolved by %s: %s", c.Resolver, output.Enum(c.Resolution))
}
