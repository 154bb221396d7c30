package work

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func downloadCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "download MESSAGE [NAME...]",
		Short: "Save the attachments of a message and of its results",
		Long: `Save the attachments of a message and of its results, or only those that you name, each under
its own name. A file appears once it is whole and has the right digest. If a name is taken,
nothing is saved without --force. For a late result, give its conflict's id as MESSAGE.

The holder of a task may download the results of its inputs and children, even if it cannot see
their messages. It gives --input-of, which a program under "ruche work" can leave out.`,
		Example: `  ruche download 3 --as bob
  ruche download 3 report.pdf --dir reports --as alice
  ruche download 3 stdout --delivery 5 --stdout --as alice | tar x`,
	}
	var (
		from   source
		folder attach.Folder
	)
	flags := cmd.Flags()
	flags.StringVar(&folder.Path, "dir", ".", "save them in this `folder`, which is made if it is missing")
	flags.BoolVar(&folder.Replace, "force", false, "replace files of the same names")
	toStdout := flags.Bool("stdout", false, "write one attachment to standard output")
	flags.BoolVar(&from.sent, "sent", false, "only those that were sent with the message")
	flags.Var((*cmdline.IDValue)(&from.delivery), "delivery", "only those of this delivery's result")
	flags.Var((*cmdline.IDValue)(&from.inputOf), "input-of", "your delivery that has the message as an input or a child")
	cmd.MarkFlagsMutuallyExclusive("sent", "delivery")
	cmd.MarkFlagsMutuallyExclusive("stdout", "dir")
	cmd.MarkFlagsMutuallyExclusive("stdout", "force")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		switch {
		case *toStdout && s.JSON:
			return cmdline.NoEffect("json", "with --stdout")
		case folder.Path == "":
			return refuse.Invalid("--dir is empty; name a folder, or leave it out")
		}
		from.message, from.inputOf = cmdline.Number(args[0]), cmp.Or(from.inputOf, running.Own().Delivery)
		files, err := from.list(ctx, c)
		if err == nil {
			files, err = choose(files, from.message, args[1:])
		}
		open := func(file *api.Attachment) io.Reader { return c.DownloadInput(ctx, file, from.inputOf) }
		switch {
		case err != nil:
			return err
		case !*toStdout:
			return saveAll(s, folder, files, open)
		case len(files) > 1:
			return refuse.Invalid("--stdout takes one attachment; name one of %s", namesOf(files))
		}
		_, err = io.Copy(output.Filter(s.Stdout), open(files[0]))
		return err
	})
	return cmd
}

// source says whose attachments are wanted.
type source struct {
	message, delivery, inputOf uint64
	sent                       bool
}

func (from source) list(ctx context.Context, c *client.Client) (files []*api.Attachment, err error) {
	res, err := pages.All(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: from.message})
	if api.ReasonOf(err) == api.ReasonNotFound && !from.sent {
		late, notAConflict := c.GetConflict(ctx, &api.GetConflictRequest{ConflictId: from.message})
		if notAConflict == nil {
			return late.Conflict.GetAttachments(), nil
		}
		if from.inputOf != 0 {
			return from.listAsInput(ctx, c, err)
		}
	}
	if from.delivery == 0 {
		files = res.GetMessage().GetAttachments()
	}
	for _, d := range res.GetDeliveries() {
		if !from.sent && cmp.Or(from.delivery, d.Id) == d.Id {
			files = append(files, d.ResultAttachments...)
		}
	}
	return files, err
}

// listAsInput returns notFound if the message is neither an input nor a child of the task.
func (from source) listAsInput(ctx context.Context, c *client.Client, notFound error) (files []*api.Attachment, err error) {
	inputs, err := pages.All(ctx, c.ListInputs, &api.ListInputsRequest{DeliveryId: from.inputOf, Limit: 1000})
	if err != nil {
		return nil, err
	}
	children, err := pages.All(ctx, c.ListChildren, &api.ListChildrenRequest{DeliveryId: from.inputOf, Limit: 1000})
	if err != nil {
		return nil, err
	}
	err = notFound
	for _, input := range slices.Concat(inputs.Inputs, children.Children) {
		if input.MessageId == from.message && cmp.Or(from.delivery, input.DeliveryId) == input.DeliveryId {
			files, err = append(files, input.Attachments...), nil
		}
	}
	return files, err
}

// choose returns the attachments with some names, or all if none is given. Each name must stand for one content.
func choose(files []*api.Attachment, message uint64, names []string) (chosen []*api.Attachment, err error) {
	if len(files) == 0 {
		return nil, refuse.With(api.ReasonNotFound, "no attachment was found on message %d", message)
	}
	for _, name := range names {
		if !slices.ContainsFunc(files, func(a *api.Attachment) bool { return a.Name == name }) {
			return nil, refuse.With(api.ReasonNotFound, "message %d has no attachment %s; it has %s", message, refuse.Quote(name), namesOf(files))
		}
	}
	digests := map[string]string{}
	for _, file := range files {
		// Some file systems ignore case.
		key := wire.Fold(file.Name)
		switch {
		case len(names) > 0 && !slices.Contains(names, file.Name), digests[key] == file.Digest:
		case digests[key] != "":
			return nil, exit.WithHint(refuse.Invalid("different attachments of message %d are named %s", message, refuse.Quote(file.Name)),
				"choose the message's own with --sent, or one result's with --delivery ID")
		default:
			digests[key], chosen = file.Digest, append(chosen, file)
		}
	}
	return chosen, nil
}

func namesOf(files []*api.Attachment) string {
	return view.List(files[:min(len(files), 20)], func(a *api.Attachment) string { return refuse.Quote(a.Name) })
}

func saveAll(s *session.Session, folder attach.Folder, files []*api.Attachment, open func(*api.Attachment) io.Reader) error {
	for _, file := range files {
		if err := folder.Check(file); api.ReasonOf(err) == api.ReasonAlreadyExists {
			return exit.WithHint(err, "choose another folder with --dir, or replace it with --force")
		} else if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(folder.Path, 0o777); err != nil {
		return err
	}
	folder.Bar = s.Bar()
	var saved []map[string]any
	for _, file := range files {
		if err := folder.Save(file, open(file)); err != nil {
			return err
		}
		saved = append(saved, map[string]any{"path": folder.PathOf(file), "attachment": output.Item(file)})
		if !s.JSON {
			s.Out.Line("Saved %s (%s).", folder.PathOf(file), output.Size(file.Size))
		}
	}
	return s.Print(map[string]any{"saved": saved}, func() {})
}
