package program

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tasklist"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/jobfile"
	"github.com/ruchehq/ruche/internal/refuse"
)

func gatherCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gather",
		Short: "In a task: spawn many children, and print their results",
		Long: `Send the tasks on standard input as children in this task's job. Each line is a JSON object, as
for "ruche submit", with one recipient. Each is sent once, however often the program runs.

When all have ended, in any way, it prints a JSON object for each, in the same order, with its
"step", "state" and "result". A child that failed is no error here.` + waitHelp,
		Example: `  ./plan.sh | ruche gather --queue research
  ruche gather --results < chapters.jsonl`,
	}
	queue := cmd.Flags().String("queue", "", "`name` of the queue for tasks that name no recipient")
	onlyResults := cmd.Flags().Bool("results", false, "print only the results of those that completed, each ending in a line break")
	return durableVerb(s, cmd, func(ctx context.Context, h *handler, _ []string) error {
		if *onlyResults && s.JSON {
			return cmdline.NoEffect("results", "with --json")
		}
		ended, err := h.gather(ctx, *queue)
		for _, each := range ended {
			if !*onlyResults {
				s.Out.JSONLine(each)
			} else if each.State == api.DeliveryState_DELIVERY_STATE_COMPLETED {
				last, err := h.printResult(ctx, each)
				if err != nil {
					return err
				}
				if last != '\n' {
					s.Out.BlankLine()
				}
			}
		}
		return err
	})
}

func (h *handler) gather(ctx context.Context, queue string) ([]*api.Input, error) {
	text, err := h.s.ReadUpTo(ctx, stdio.Dash, gatherBytes)
	if err != nil {
		return nil, err
	}
	if len(text) > gatherBytes {
		return nil, refuse.With(api.ReasonTooLarge, "the list is over 1 GiB; gather it in parts")
	}
	text, err = stdio.DecodeFile(stdio.Dash, text)
	if err != nil || strings.TrimSpace(text) == "" {
		// The list may be empty only because the verb that was to print it has suspended the task.
		return nil, h.unlessSuspended(err)
	}
	cluster, err := tasklist.Cluster(ctx, h.c)
	if err != nil {
		return nil, err
	}
	earlier, err := h.children(ctx)
	if err != nil {
		return nil, err
	}
	for step := range earlier {
		cluster.Steps[step] = true
	}
	sends, err := h.readChildren(text, queue, cluster)
	if err != nil {
		return nil, err
	}
	return h.await(ctx, sends, earlier, int(max(min(childrenPerCommit, cluster.Limits.GetSteps(), cluster.Limits.GetRecipients()), 1)))
}

func (h *handler) readChildren(text, queue string, cluster jobfile.Cluster) (sends []*api.SendRequest, err error) {
	var problems []jobfile.Problem
	err = h.WithNames(kindChild, func(unique func(string) string) {
		sends, problems = jobfile.ReadChildren(text, queue, cluster, func(send *api.SendRequest) string { return unique(childName(send)) })
	})
	return sends, cmp.Or(err, tasklist.Refusal(stdio.SourceName(stdio.Dash), problems))
}
