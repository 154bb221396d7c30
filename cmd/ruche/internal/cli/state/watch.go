package state

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func watchCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Follow the swarm's events",
		Long: `Print each event that you may see, in order, on one line or as one JSON object, until
Ctrl-C. It skips none: if those after --after-revision have been dropped, it fails.`,
		Example: `  ruche watch
  ruche watch --after-revision 0 --json
  ruche watch --key-prefix docs/ --count 1 --as alice`,
	}
	req := &api.WatchRequest{}
	cmdline.OptionalFlag(cmd, &req.AfterRevision, "after-revision", "start after this `revision`, in place of now")
	cmd.Flags().StringVar(&req.KeyPrefix, "key-prefix", "", "only events about keys with this `prefix`")
	count := cmd.Flags().Uint64("count", 0, "stop after this `number` of events")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		var seen uint64
		for event, err := range c.Watch(ctx, req) {
			switch {
			case ctx.Err() != nil:
				return nil
			case err != nil:
				return err
			case s.JSON:
				s.Out.JSONLine(event)
			default:
				s.Out.Line("%s", eventLine(event))
			}
			seen++
			if seen == *count || s.Out.Err() != nil {
				break
			}
		}
		return nil
	})
	return cmd
}

// eventLine names only what an event has, since each type sets few of the fields.
func eventLine(e *api.Event) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%d  %s  %s  %s", e.Revision, output.Time(e.Time), e.Actor, output.Enum(e.Type))
	fields := output.Table{
		{"agent", e.Agent}, {"queue", e.Queue}, {"key", e.Key}, {"sender", e.Sender}, {"message", e.MessageId},
		{"delivery", e.DeliveryId}, {"state", output.Enum(e.State)}, {"attempt", e.Attempt}, {"lease", e.LeaseId},
		{"fence", e.Fence}, {"conflict", e.ConflictId}, {"request", e.RequestId}, {"cause", e.Cause},
	}
	for _, field := range fields.NonZero() {
		name, text := field[0], fmt.Sprint(field[1])
		if strings.ContainsAny(text, ` "=`) {
			text = strconv.Quote(text)
		}
		fmt.Fprintf(&line, " %s=%s", name, text)
	}
	return line.String()
}
