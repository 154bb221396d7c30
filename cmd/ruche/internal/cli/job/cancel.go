package job

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

// selection names deliveries in one of four ways.
type selection struct {
	delivery, message  uint64
	job, sender, queue string
}

func selectionFlags(cmd *cobra.Command) *selection {
	s := &selection{}
	cmd.Flags().Var((*cmdline.IDValue)(&s.message), "message", "all those of this message")
	cmd.Flags().StringVar(&s.job, "job", "", "all those of the job with this `name`")
	senderFlag(cmd, &s.sender)
	cmd.Flags().StringVar(&s.queue, "queue", "", "all those of the queue with this `name`, for its reviewer or the operator")
	return s
}

func (s *selection) resolve(ctx context.Context, c *client.Client, args []string) (err error) {
	ways := len(args)
	for _, given := range []bool{s.message != 0, s.job != "", s.queue != ""} {
		if given {
			ways++
		}
	}
	switch {
	case ways != 1:
		return refuse.Invalid("give exactly one of DELIVERY, --message, --job and --queue")
	case s.sender != "" && s.job == "":
		return cmdline.NoEffect("sender", "without --job")
	case len(args) > 0:
		s.delivery = cmdline.Number(args[0])
	case s.job != "":
		s.sender, err = senderOf(ctx, c, s.job, s.sender)
	}
	return err
}

func cancelCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel [DELIVERY]",
		Short: "Cancel unfinished work, even if it is running",
		Long: `Cancel what you sent or review, and whatever waits for it. Dead work is cancelled too.
So is all that it has spawned, which may follow a moment later and is then not in the count.
A running attempt's fence ends at once, and its worker stops it within seconds. To undo
it, see "ruche requeue".`,
		Example: `  ruche cancel 4 --reason "No longer needed" --as alice
  ruche cancel --job nightly --as alice`,
	}
	chosen := selectionFlags(cmd)
	reason := cmd.Flags().String("reason", "", "`text` for the worker and the record")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		if err := chosen.resolve(ctx, c, args); err != nil {
			return err
		}
		all := &api.CancelResponse{More: true}
		for all.More {
			res, err := c.Cancel(ctx, &api.CancelRequest{
				DeliveryId: chosen.delivery, MessageId: chosen.message, Job: chosen.job,
				Sender: chosen.sender, Queue: chosen.queue, Reason: *reason,
			})
			if err != nil {
				return withProgress(err, "cancelled", uint64(all.Cancelled))
			}
			res.Cancelled += all.Cancelled
			all = res
		}
		return s.Print(all, func() { sayCount(s.Out, "Cancelled", uint64(all.Cancelled), "Nothing there was unfinished.") })
	})
	return cmd
}

func sayCount(out *output.Printer, verb string, n uint64, ifNone string) {
	if n == 0 {
		out.Line("%s", ifNone)
	} else {
		out.Line("%s %s.", verb, output.Plural(int(n), "delivery", "deliveries"))
	}
}

// withProgress adds how much the earlier calls did, since the error alone would suggest that nothing changed.
func withProgress(err error, done string, n uint64) error {
	if n == 0 {
		return err
	}
	return exit.WithHint(err, "%s had been %s by then; run it again for the rest", output.Plural(int(n), "delivery", "deliveries"), done)
}
