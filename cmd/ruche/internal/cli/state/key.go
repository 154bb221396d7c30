package state

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

const staleUsage = "answer from one node's copy, which may be behind"

func getCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Read a key, as it is or as it was",
		Long: `Read a key. A terminal gets its revision and author too; a pipe or a file gets exactly
the value. A program that means to write it back gets both from --json.

"ruche history --key KEY" lists its writes, and --revision reads the value after any of them.`,
		Example: `  ruche get plan
  ruche get plan > plan.md
  ruche get plan --revision 12
  ruche get plan --json --as alice`,
	}
	req := &api.GetRequest{}
	cmdline.CountFlag(cmd, &req.Revision, "revision", "read the value that it had at this `revision`")
	cmd.Flags().BoolVar(&req.Stale, "stale", false, staleUsage)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Key = args[0]
		res, err := c.Get(ctx, req)
		return s.Reply(res, err, func() { view.ShowEntry(s.Streams, res.Entry) })
	})
	return cmd
}

// writeFlags adds the flags that put and delete share. It leaves parent nil for QueuedParent.
func writeFlags(cmd *cobra.Command, parent **uint64, supersedes *uint64, discard *bool) {
	cmd.Flags().Func("parent", "the key's `revision` as you read it, or 0 if it must not exist; "+
		"with --offline, "+offline.QueuedParent+" follows your last queued write", func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		*parent = &n
		if text == offline.QueuedParent {
			*parent = nil
		} else if err != nil {
			return errors.New("it must be a whole number")
		}
		return nil
	})
	cmd.Flags().Var((*cmdline.IDValue)(supersedes), "supersedes", "your earlier conflict on this key, which this write replaces")
	cmd.Flags().BoolVar(discard, "discard-on-conflict", false, "if the write loses, do not keep it for review")
}

func putCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put KEY [VALUE] --parent REVISION",
		Short: "Write a key, if it has not changed since you read it",
		Long: `Write a key, if it is still at the parent revision. If it is not, nothing is
overwritten: your value is kept as a conflict, for review, unless you give
--discard-on-conflict or the error says that there is no room for it.`,
		Example: `  ruche put plan "First draft" --parent 0 --as alice
  ruche put plan --file plan.md --parent 12 --as alice
  ruche put summary "Three pages" --parent 0 --fence 9 --as bob
  ruche put seen/example.org yes --parent 0 --discard-on-conflict --as bob`,
	}
	req := &api.PutRequest{Meta: cmdline.GuardFlags(cmd)}
	writeFlags(cmd, &req.Parent, &req.Supersedes, &req.DiscardOnConflict)
	file := cmd.Flags().String("file", "", "read the value from a `file`, or from standard input with -")
	put := offline.Queueable(s, cmd, session.AnyCaller, req, func(ctx context.Context, c *client.Client, _ []string) error {
		if req.Parent == nil {
			return missingParent(ctx, c, req.Key)
		}
		res, err := c.Put(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("%s%s.", view.Written(res.Entry), view.Replayed(res.Header)) })
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if (len(args) == 2) == (*file != "") {
			return refuse.Invalid("give the value once: after the key, or with --file")
		}
		req.Key = args[0]
		if err := cmp.Or(stdio.CheckUTF8("the key", req.Key), checkParent(s.Settings, req.Parent)); err != nil {
			return err
		}
		req.Value, err = s.ReadText(cmd.Context(), "the value", args[len(args)-1], *file)
		if err != nil {
			return err
		}
		return put(cmd, args)
	}
	return cmd
}

func deleteCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete KEY --parent REVISION",
		Short:   "Delete a key, if it has not changed since you read it",
		Example: "  ruche delete plan --parent 12 --as alice",
	}
	req := &api.DeleteRequest{Meta: cmdline.GuardFlags(cmd)}
	writeFlags(cmd, &req.Parent, &req.Supersedes, &req.DiscardOnConflict)
	erase := offline.Queueable(s, cmd, session.AnyCaller, req, func(ctx context.Context, c *client.Client, _ []string) error {
		if req.Parent == nil {
			return missingParent(ctx, c, req.Key)
		}
		res, err := c.Delete(ctx, req)
		return s.Reply(res, err, func() { s.Out.Line("%s%s.", view.Deleted(res.Entry), view.Replayed(res.Header)) })
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req.Key = args[0]
		if err := cmp.Or(stdio.CheckUTF8("the key", req.Key), checkParent(s.Settings, req.Parent)); err != nil {
			return err
		}
		return erase(cmd, args)
	}
	return cmd
}

// missingParent returns a refusal that names the key's revision. Using that revision would overwrite a value that the user has not read.
func missingParent(ctx context.Context, c *client.Client, key string) error {
	res, err := c.Get(ctx, &api.GetRequest{Key: key})
	switch {
	case err == nil:
		return refuse.Invalid("--parent is missing; key %s is at revision %d, so read it and then add --parent %[2]d",
			refuse.Quote(key), res.Entry.GetRevision())
	case api.ReasonOf(err) == api.ReasonNotFound:
		return refuse.Invalid("--parent is missing; key %s does not exist, so add --parent 0", refuse.Quote(key))
	}
	return refuse.Invalid("--parent is missing; give the key's present revision, or 0 if it must not exist")
}

func keysCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "keys [PREFIX]",
		Short:   "List the keys that you may read, with their revisions",
		Example: "  ruche keys\n  ruche keys docs/ --values --json",
	}
	req := &api.ListKeysRequest{}
	cmd.Flags().BoolVar(&req.Values, "values", false, "include the values")
	cmd.Flags().BoolVar(&req.Stale, "stale", false, staleUsage)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		req.Prefix = cmdline.FirstOr(args, "")
		res, err := pages.All(ctx, c.ListKeys, req)
		table := output.Table{{"KEY", "REVISION", "AUTHOR", "WRITTEN", "VALUE"}}
		for _, e := range res.GetEntries() {
			table.Add(e.Key, e.Revision, e.Author, output.Time(e.UpdateTime), output.Brief(e.Value))
		}
		for i := 0; !req.Values && i < len(table); i++ {
			table[i] = table[i][:len(table[i])-1]
		}
		return s.Reply(res, err, func() { s.Out.List(table, "No keys.") })
	})
	return cmd
}

func checkParent(cfg *settings.Settings, parent *uint64) error {
	switch typed := cfg.WasTyped("parent"); {
	case cfg.Offline && !typed:
		return refuse.Invalid("--parent is missing; give the revision from your continuity export, 0 if the key must not exist, or %s",
			offline.QueuedParent)
	case !cfg.Offline && typed && parent == nil:
		return refuse.Invalid("--parent %s needs --offline", offline.QueuedParent)
	}
	return nil
}
