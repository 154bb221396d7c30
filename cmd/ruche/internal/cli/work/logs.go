package work

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
)

func logsCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs DELIVERY",
		Short: "Print or follow a task's live output",
		Long: `Print what a task's attempts have written to its output, such as the standard error of a program
under "ruche work". A pipe or a file gets exactly that text, and standard error says where a
later attempt begins. With --json, each piece is an object with its offset, attempt and time.

--follow goes on through retries and elections, with no gap or repeat, until the task has ended
in any way. "ruche message" shows how it ended.`,
		Example: `  ruche logs 4 --as alice
  ruche logs -f 4 --as alice
  ruche logs -f 4 --offset 1024 --json --as alice`,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the task has ended")
	offset := cmd.Flags().Uint64("offset", 0, "start after this `number` of bytes")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		log := &taskLog{s: s, next: &api.ReadOutputRequest{DeliveryId: cmdline.Number(args[0]), Offset: *offset}}
		if !*follow {
			return log.print(ctx, c)
		}
		err := log.follow(ctx, c)
		if api.ReasonOf(err) == api.ReasonNoCoordinator {
			return exit.WithHint(err, "to go on from here, run: %s", s.Suggest("logs", args[0], "--follow", "--offset", log.next.Offset))
		}
		return err
	})
	return cmd
}

// taskLog prints a task's output, and keeps its place.
type taskLog struct {
	s       *session.Session
	next    *api.ReadOutputRequest
	attempt uint32
	// lastByte is the last that was printed, or 0.
	lastByte byte
}

// print stops at the end that the output had at first, however fast the task writes.
func (l *taskLog) print(ctx context.Context, c *client.Client) error {
	for end := uint64(math.MaxUint64); l.s.Out.Err() == nil; {
		page, err := c.ReadOutput(ctx, l.next)
		if err != nil {
			return err
		}
		for _, chunk := range page.Chunks {
			l.show(chunk)
		}
		end = min(end, page.Bytes)
		if l.next.Offset >= end {
			break
		}
	}
	return nil
}

func (l *taskLog) follow(ctx context.Context, c *client.Client) error {
	for chunk, err := range c.FollowOutput(ctx, l.next) {
		if ctx.Err() != nil || l.s.Out.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
		l.show(chunk)
	}
	return nil
}

func (l *taskLog) show(chunk *api.OutputChunk) {
	l.next.Offset = chunk.Offset + uint64(len(chunk.Text))
	if l.s.JSON {
		l.s.Out.JSONLine(chunk)
		return
	}
	if chunk.Attempt > max(l.attempt, 1) {
		if l.lastByte != 0 && l.lastByte != '\n' {
			l.s.Notes.BlankLine()
		}
		l.s.Note("ruche: attempt %d", chunk.Attempt)
	}
	l.s.Out.Raw(chunk.Text)
	l.attempt, l.lastByte = chunk.Attempt, chunk.Text[len(chunk.Text)-1]
}
