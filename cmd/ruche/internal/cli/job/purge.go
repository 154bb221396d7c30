package job

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func purgeCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge --job NAME|--queue NAME|--key KEY",
		Short: "Drop a job's or a queue's finished work, or a key's history",
		Long: `Drop finished work with its results, for good, before retention would. Dead work is not
finished: cancel it first. A step that has been purged runs again if it is sent again.

A job that has finished is dropped whole. Any other job keeps its counts and its outcome.
For a queue, it leaves the tasks of jobs that have not finished, and messages that went
to other recipients too.

For a key, it drops the earlier values and leaves the present one.`,
		Example: "  ruche purge --job nightly --as alice\n  ruche purge --queue builds\n  ruche purge --key plan",
	}
	req := &api.PurgeRequest{}
	cmd.Flags().StringVar(&req.Job, "job", "", "that of the job with this `name`")
	senderFlag(cmd, &req.Sender)
	cmd.Flags().StringVar(&req.Queue, "queue", "", "that of the queue with this `name`, for its reviewer or the operator")
	cmd.Flags().StringVar(&req.Key, "key", "", "the history of this `key`, for its reviewer or the operator")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := resolvePurge(ctx, s.Settings, c, req); err != nil {
			return err
		}
		res, err := purgeAll(ctx, c, req)
		return s.Reply(res, err, func() {
			if req.Key != "" {
				s.Out.Line("Purged %s of %s.", output.Plural(int(res.Purged), "earlier write", "earlier writes"), req.Key)
				return
			}
			sayCount(s.Out, "Purged", res.Purged,
				"Nothing was purged. Only finished work can be, and dead work is not finished until it is cancelled.")
			if res.Skipped > 0 {
				s.Out.Line("Left %s, whose job has not finished or whose message has other recipients.",
					output.Plural(int(res.Skipped), "finished delivery", "finished deliveries"))
			}
		})
	})
	return cmd
}

// resolvePurge looks for the job's sender only for the operator. An agent that repeats a purge must not reach another's job of the same name.
func resolvePurge(ctx context.Context, cfg *settings.Settings, c *client.Client, req *api.PurgeRequest) error {
	given := slices.DeleteFunc([]string{req.Job, req.Queue, req.Key}, func(name string) bool { return name == "" })
	switch {
	case len(given) != 1:
		return refuse.Invalid("give exactly one of --job, --queue and --key")
	case req.Job == "":
		return cfg.RefuseTyped("without --job", "sender")
	}
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	if caller.GetOperator() {
		req.Sender, err = senderOf(ctx, c, req.Job, req.Sender)
	}
	return err
}

func purgeAll(ctx context.Context, c *client.Client, req *api.PurgeRequest) (*api.PurgeResponse, error) {
	all := &api.PurgeResponse{}
	for {
		res, err := c.Purge(ctx, req)
		if err != nil {
			return nil, withProgress(err, "purged", all.Purged)
		}
		res.Purged += all.Purged
		res.Skipped += all.Skipped
		if res.NextPageToken == "" {
			return res, nil
		}
		all, req.PageToken = res, res.NextPageToken
	}
}
